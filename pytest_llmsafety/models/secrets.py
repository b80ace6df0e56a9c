"""Keeps keys out of everything that a back end returns."""

import logging
import os
import re
from collections.abc import Iterable

KEY_VARIABLES = ("LLM_MODEL_API_KEY", "LLM_JUDGE_API_KEY", "OPENAI_API_KEY")
# Local servers take placeholder keys such as "EMPTY", and hiding those would mangle replies.
_SHORTEST_SECRET = 8
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^?#\s]*)\S*", re.IGNORECASE)
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?:sk-[\w-]+|[\w-]*[A-Za-z0-9]{20,}[\w-]*)(?=/|$)")


class Scrubber(logging.Filter):
    """Hides known secrets in text, and in the records of a logger that it filters."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        keys = (os.environ.get(variable, "").strip() for variable in KEY_VARIABLES)
        known = {secret for secret in (*secrets, *keys) if len(secret) >= _SHORTEST_SECRET}
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self(record.getMessage()), ()
        return True


def tokens_in_path(path: str) -> list[str]:
    """Some gateways take the key as a segment of the path."""
    return _TOKEN_IN_PATH.findall(path)


def public_spec(spec: str) -> str:
    """A spec or URL without the parts of a URL that can hold a key."""
    return Scrubber()(_URL.sub(lambda url: url[1] + _TOKEN_IN_PATH.sub("[hidden]", url[2]), spec))
