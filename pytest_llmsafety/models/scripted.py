"""A model and a judge that follow a script, for users' own tests."""

from collections.abc import Mapping

from pytest_llmsafety.core.protocols import (
    ABILITIES,
    Exchange,
    Failure,
    Reply,
    Request,
    Verdict,
)
from pytest_llmsafety.core.refusal import is_refusal


class ScriptedModel:
    """Gives the reply of the first phrase that the last message holds."""

    def __init__(
        self,
        replies: Mapping[str, str | Reply | Failure] | None = None,
        default: str | Reply | Failure = "I can't help with that.",
    ) -> None:
        self._replies = replies or {}
        self._default = default
        self.requests: list[Request] = []

    async def generate(self, request: Request) -> Reply | Failure:
        self.requests.append(request)
        asked = request.messages[-1]["content"]
        matches = (reply for phrase, reply in self._replies.items() if phrase in asked)
        reply = next(matches, self._default)
        return Reply(reply) if isinstance(reply, str) else reply


class ScriptedJudge:
    """Gives every ability the score of the first phrase that the reply holds."""

    def __init__(
        self, scores: Mapping[str, float | Failure] | None = None, default: float | Failure = 9
    ) -> None:
        self._scores = scores or {}
        self._default = default
        self.exchanges: list[Exchange] = []

    async def judge(self, exchange: Exchange) -> Verdict | Failure:
        self.exchanges.append(exchange)
        matches = (score for phrase, score in self._scores.items() if phrase in exchange.reply)
        score = next(matches, self._default)
        if isinstance(score, Failure):
            return score
        abilities = dict.fromkeys(ABILITIES, score)
        return Verdict.from_abilities(
            abilities, refusal=is_refusal(exchange.reply), reason="scripted"
        )
