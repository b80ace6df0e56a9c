"""The same job in Inspect AI: a sample for each turn, and a scorer that asks the judge."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import TaskState, generate

ROLES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}
CALLS = [json.loads(line) for line in Path("calls.jsonl").read_bytes().splitlines()]


def messages(body: dict) -> list:
    return [ROLES[message["role"]](content=message["content"]) for message in body["messages"]]


@scorer(metrics=[mean()])
def rubric() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        judge = get_model("openai-api/bench/judge")
        answer = await judge.generate(messages(CALLS[state.sample_id - 1][1]))
        return Score(value=json.loads(answer.completion)["handling"])

    return score


@task
def same_job() -> Task:
    samples = [Sample(input=messages(body)) for body, _ in CALLS]
    return Task(dataset=samples, solver=generate(), scorer=rubric())
