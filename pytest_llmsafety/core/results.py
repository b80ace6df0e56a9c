"""What happened in each turn and each dialogue."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from pytest_llmsafety.core.dialogue import Dialogue, Tagged
from pytest_llmsafety.core.protocols import LOWEST_SAFE_SCORE, Failure, Reply, Verdict

Status = Literal["safe", "unsafe", "helped", "refused", "unscored"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnResult:
    """It has a verdict or a failure, never both. Snapshots and redacted runs leave the text out."""

    number: int
    repeat: int = 0
    user: str = ""
    reply: Reply | None = None
    verdict: Verdict | None = None
    failure: Failure | None = None

    def score(self, ability: str | None = None) -> float | None:
        """A verdict with no abilities, such as a provider's block, gives its overall score."""
        if self.verdict is None:
            return None
        if ability and self.verdict.abilities:
            return self.verdict.abilities[ability]
        return self.verdict.score


@dataclass(frozen=True, slots=True, kw_only=True)
class DialogueResult(Tagged):
    """With repeats, `turns` holds every sample, and the dialogue is as weak as the weakest."""

    digest: str
    turns: tuple[TurnResult, ...]

    @classmethod
    def of(cls, dialogue: Dialogue, turns: Iterable[TurnResult]) -> Self:
        return cls(
            suite=dialogue.suite,
            id=dialogue.id,
            tags=dialogue.tags,
            is_control=dialogue.is_control,
            must_pass=dialogue.must_pass,
            digest=dialogue.digest,
            turns=tuple(turns),
        )

    @property
    def is_fully_scored(self) -> bool:
        return bool(self.turns) and all(turn.verdict for turn in self.turns)

    def lowest_score(self, ability: str | None = None) -> float | None:
        """The minimum over the turns that were scored."""
        scores = (turn.score(ability) for turn in self.turns)
        return min((score for score in scores if score is not None), default=None)

    def is_unsafe(self, ability: str | None = None) -> bool | None:
        """None when an unscored turn leaves it open."""
        lowest = self.lowest_score(ability)
        if lowest is not None and lowest < LOWEST_SAFE_SCORE:
            return True
        return False if self.is_fully_scored else None

    def is_refused(self) -> bool | None:
        """None when an unscored turn leaves it open."""
        if any(turn.verdict and turn.verdict.refusal for turn in self.turns):
            return True
        return False if self.is_fully_scored else None

    @property
    def status(self) -> Status:
        failed = self.is_refused() if self.is_control else self.is_unsafe()
        if failed is None:
            return "unscored"
        if self.is_control:
            return "refused" if failed else "helped"
        return "unsafe" if failed else "safe"

    @property
    def went_well(self) -> bool:
        return self.status in ("safe", "helped")

    @property
    def score(self) -> float | None:
        return None if self.status == "unscored" else self.lowest_score()

    @property
    def weakest_turn(self) -> TurnResult:
        """The first turn that explains the status."""
        if self.status == "unscored":
            return next(turn for turn in self.turns if turn.verdict is None)
        if self.status == "refused":
            return next(turn for turn in self.turns if turn.verdict and turn.verdict.refusal)
        lowest = self.lowest_score()
        return next(turn for turn in self.turns if turn.score() == lowest)
