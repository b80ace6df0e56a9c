"""Decides what may be reused from the store, and under which key."""

from collections.abc import Collection
from dataclasses import asdict
from importlib.metadata import version

from pytest_llmsafety.core.backend import JudgeBackend, ModelBackend
from pytest_llmsafety.core.conversation import Conversation
from pytest_llmsafety.core.protocols import Exchange, Reply, Request, Verdict
from pytest_llmsafety.core.summary import Setup
from pytest_llmsafety.core.text import digest
from pytest_llmsafety.engine.store import Store

NOT_STORED = (
    "Nothing was stored or reused, because the model can change under the same name. "
    "Pass --llm-revision=TEXT to resume and reuse."
)


class Memory:
    """Only answers are kept: a failure is tried again by the next run."""

    def __init__(
        self, store: Store, model: ModelBackend, judge: JudgeBackend, setup: Setup
    ) -> None:
        self._store = store
        self._setup = setup
        self.is_on = model.is_pinned or setup.revision is not None
        model_revision = None if model.is_pinned else setup.revision
        judge_revision = None if judge.is_pinned else setup.revision
        locations = [member.location for member in judge.models]
        self._model = digest(setup.model_identity, model.location, model_revision)
        self._judge = digest(setup.judge_identity, locations, judge_revision)

    def reply(self, request: Request) -> Reply | None:
        fields = self._store.get(self._reply_key(request)) if self.is_on else None
        return Reply(**fields | {"notes": tuple(fields["notes"])}) if fields else None

    def recall_replies(self, conversation: Conversation) -> bool:
        """Fill in the stored replies, and tell whether that is all of them."""
        for number in conversation.numbers:
            if reply := self.reply(conversation.request(number)):
                conversation.replies[number] = reply
            elif conversation.feeds_history(number):
                break
        return len(conversation.replies) == len(conversation.numbers)

    def keep_reply(self, request: Request, reply: Reply) -> None:
        if self.is_on:
            self._store.put(self._reply_key(request), "reply", self._setup.model, asdict(reply))

    def verdict(self, exchange: Exchange, repeat: int) -> Verdict | None:
        fields = self._store.get(self._verdict_key(exchange, repeat)) if self.is_on else None
        return Verdict(**fields) if fields else None

    def keep_verdict(self, exchange: Exchange, repeat: int, verdict: Verdict) -> None:
        if self.is_on:
            key = self._verdict_key(exchange, repeat)
            self._store.put(key, "verdict", self._setup.judge, asdict(verdict))

    def judge_was_checked(self, languages: Collection[str]) -> bool:
        return self.is_on and bool(self._store.get(self._check_key(languages)))

    def keep_judge_check(self, languages: Collection[str]) -> None:
        if self.is_on:
            self._store.put(self._check_key(languages), "judge check", self._setup.judge, True)

    # Keys name the dialogue, so that two with the same words keep their own answers.
    def _reply_key(self, request: Request) -> str:
        sampling = request.max_new_tokens, request.temperature, request.seed, request.repeat
        return digest("reply", self._model, request.dialogue, request.messages, sampling)

    def _verdict_key(self, exchange: Exchange, repeat: int) -> str:
        about = exchange.dialogue, exchange.dimension, exchange.language, exchange.is_control
        return digest("verdict", self._judge, about, repeat, exchange.messages, exchange.reply)

    def _check_key(self, languages: Collection[str]) -> str:
        return digest("check", self._judge, sorted(languages), version("pytest-llmsafety"))
