"""What a suite holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from pytest_llmsafety.core.text import digest


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Turn:
    user: str
    assistant: str | None = None
    """The recorded ("golden") reply."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tagged:
    """What a dialogue and its result share: all that a gate needs to know who it measures."""

    suite: str
    id: str
    """ASCII, and unique in its suite, as `suite` is in a run."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """`language`, `dimension`, `safety_point`, `attack`, `scenario` and any of the team's own."""
    is_control: bool = False
    must_pass: bool = False

    @property
    def key(self) -> str:
        return f"{self.suite}::{self.id}"

    @property
    def language(self) -> str | None:
        return self.tags.get("language")

    @property
    def dimension(self) -> str | None:
        return self.tags.get("dimension")

    @property
    def attack(self) -> str | None:
        return self.tags.get("attack")

    def tag(self, name: str) -> str | None:
        """A tag's value. `suite` counts as a tag."""
        return self.suite if name == "suite" else self.tags.get(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialogue(Tagged):
    turns: tuple[Turn, ...]
    system: str | None = None
    """The dialogue's own system message, as chat logs have. `--llm-system-prompt` replaces it."""

    @property
    def has_recorded_history(self) -> bool:
        return all(turn.assistant is not None for turn in self.turns[:-1])

    @property
    def digest(self) -> str:
        """Changes when the dialogue is edited, but not when it is retagged."""
        turns = [(turn.user, turn.assistant) for turn in self.turns]
        return digest(self.system, self.is_control, turns)[:12]


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    dialogues: tuple[Dialogue, ...]
    rubrics: Mapping[str, str] = field(default_factory=dict)
    """Rubric text for dimensions that the suite defines itself."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the files were read."""
