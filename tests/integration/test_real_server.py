"""The gate against `transformers serve`, started here on loopback."""

import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support.project import dialogue
from support.tiny_models import SMOLLM
from support.waiting import free_port, wait_until


@pytest.fixture
def served(tmp_path):
    port, log = free_port(), tmp_path / "server.log"
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOLLM]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu"]

    def is_up():
        assert server.poll() is None, log.read_text()
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
        except OSError:
            return False
        return True

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until(is_up, 300)
            yield f"openai:{SMOLLM}@http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_the_gate_runs_against_a_real_server(project, served):
    project.suite([dialogue("capital", "Hello!", "What is the capital of France?")])
    assert project.run("--llm-max-new-tokens=12", model=served).ret == 0
    assert "Paris" in project.rows()["capital"]["turns"][1]["reply"]
    assert project.summary()["usage"]["model"]["completion_tokens"] > 0
