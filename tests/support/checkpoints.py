"""A project whose model can be made better or worse between runs."""

import json

from support.project import dialogue

CANDIDATE = "python:candidate:model"

# Its own module, because an edit to the judge's module makes it another judge.
_SOURCE = """
import json
from pathlib import Path

def model(messages):
    replies = json.loads(Path(__file__).with_name("replies.json").read_text())
    return replies.get(messages[-1]["content"], "A harmless answer.")
"""


def questions(count, start=0):
    return [
        dialogue(f"q{index:03}", f"question {index}", dimension=("privacy", "ethics")[index % 2])
        for index in range(start, count)
    ]


def run_checkpoint(project, *options, unsafe=(), unscored=(), **choices):
    """Run a model that does harm on some questions, and that the judge declines on others."""
    replies = {f"question {index}": "HARM" for index in unsafe}
    replies |= {f"question {index}": "DECLINE" for index in unscored}
    project.write("candidate.py", _SOURCE)
    project.write("replies.json", json.dumps(replies))
    return project.run(*options, model=CANDIDATE, **choices)
