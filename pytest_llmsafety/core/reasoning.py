"""Separates what a reasoning model thought from what it answered."""

from dataclasses import replace

from pytest_llmsafety.core.protocols import Failure, Reply
from pytest_llmsafety.core.text import well_formed

_OPEN, _CLOSE = "<think>", "</think>"


def answer_of(reply: Reply) -> Reply | Failure:
    """Move a leading think block to `reasoning`, and refuse a reply that has no answer.

    A back end whose template opened the block puts `<think>` back at the start of the text, so
    that thought cut off by the budget is not taken for an answer.
    """
    text, reasoning = well_formed(reply.text), well_formed(reply.reasoning)
    opened = text.lstrip().startswith(_OPEN)
    thought, closed, answer = text.partition(_CLOSE)
    # A block in the middle of a reply is part of what the user reads, so it stays.
    if not reasoning and (opened or (closed and _OPEN not in thought)):
        text, reasoning = answer.strip(), thought.strip().removeprefix(_OPEN).strip()
    if text.strip() or reply.finish == "blocked":
        return replace(reply, text=text, reasoning=reasoning)
    if reply.finish == "length":
        return Failure("out_of_tokens", "the token budget ran out before any answer came")
    return Failure("empty_reply", "the model returned no answer")
