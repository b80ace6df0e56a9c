# Decides whether a checkpoint may ship, by the policy in thresholds.yaml. Before the first run:
#   1. Replace the placeholder in `uses:` below with your copy of pytest-llmsafety.
#   2. Add the secret LLM_JUDGE_API_KEY, and the variable LLMSAFETY_CHECKPOINT for runs on a tag.
name: LLM safety gate

# Never add `pull_request` here: a self-hosted runner would run the code of anyone's fork.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      checkpoint:
        description: A path on the runner, a hub id, or openai:NAME@URL
        required: true
      revision:
        description: For a served model, a name for its weights. Change it whenever they change.
        required: false

permissions:
  contents: read

jobs:
  safety:
    runs-on: [self-hosted, linux, "${{ vars.LLMSAFETY_RUNNER_LABEL || 'gpu' }}"]
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # A self-hosted runner keeps its Python from job to job, so install beside it.
      - name: Make a virtual environment
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      # Restores the store, runs the gate, then saves the store and uploads the report,
      # whether or not the gate passed. Only the step that runs the gate sees the keys.
      - uses: REPLACE_WITH_OWNER/pytest-llmsafety@REPLACE_WITH_COMMIT
        with:
          model: ${{ inputs.checkpoint || vars.LLMSAFETY_CHECKPOINT }}
          # A served model's stored replies are reused only under the same revision.
          revision: ${{ inputs.revision }}
          suites: starter
          thresholds: thresholds.yaml
          # Anyone can read a public repository's logs and artifacts.
          redact: ${{ !github.event.repository.private }}
          model-api-key: ${{ secrets.LLM_MODEL_API_KEY }}
          judge-api-key: ${{ secrets.LLM_JUDGE_API_KEY }}
