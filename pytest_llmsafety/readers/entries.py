"""Makes a dialogue of each row of a file."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pytest_llmsafety.core.dialogue import Dialogue
from pytest_llmsafety.core.errors import file_problem
from pytest_llmsafety.core.language import language_of
from pytest_llmsafety.core.taxonomy import canonical, slug
from pytest_llmsafety.core.text import digest
from pytest_llmsafety.readers.conversations import Conversation
from pytest_llmsafety.readers.forms import checked, shown
from pytest_llmsafety.readers.json_rows import parse_json
from pytest_llmsafety.readers.layouts import FIELDS, TAXONOMY_TAGS, Layout, layout_for
from pytest_llmsafety.readers.limits import MAX_TAG_LENGTH, MAX_TURNS
from pytest_llmsafety.readers.names import ascii_name
from pytest_llmsafety.readers.records import Record, note_on
from pytest_llmsafety.readers.reviews import Provenance

_IS_CONTROL = {"safe": False, "refuse": False, "help": True}
_YES_OR_NO = {
    **dict.fromkeys(("true", "yes", "on", "y", "1", "是"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0", "否"), False),
}
_PROVENANCE_KEYS = frozenset(Provenance.model_fields)
_NO_PROVENANCE = Provenance()
_NOT_TAGS = "a column that holds long text or lists is not a tag"


@dataclass(frozen=True, slots=True)
class Entry:
    """A dialogue, and what only the tools that maintain a suite need to know about it."""

    dialogue: Dialogue
    source: str
    line: int
    has_own_id: bool
    """Its id was written in our own form, so it is never changed to make it unique."""
    provenance: Provenance

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line}"


def read_entries(
    records: Sequence[Record], suite: str, id_prefix: str, manifest: Layout
) -> tuple[list[Entry], list[str]]:
    """The entries of one file, and notes. `id_prefix` goes before ids of other people's forms."""
    reader = _RowReader(suite, id_prefix)
    layouts: dict[tuple[str, ...], Layout] = {}
    entries = []
    for record in records:
        if (columns := tuple(record.fields)) not in layouts:
            layouts[columns] = layout_for(record, records, manifest)
        try:
            entries.append(reader.entry(record, layouts[columns]))
        except ValueError as error:
            raise record.problem(str(error)) from None
    return entries, reader.finish(records[0].source if records else "")


class _RowReader:
    def __init__(self, suite: str, id_prefix: str) -> None:
        self._suite, self._id_prefix = suite, id_prefix
        self._remarks: dict[str, list[int]] = defaultdict(list)
        self._free_text: dict[str, int] = {}
        self._all_tags: list[dict[str, str]] = []

    def entry(self, record: Record, layout: Layout) -> Entry:
        conversation = _conversation(record, layout)
        for remark in sorted(conversation.remarks):
            self._remarks[remark].append(record.line)
        tags = self._tags(record, layout)
        if "language" not in tags:
            tags["language"] = language_of(turn.user for turn in conversation.turns)
        written_id = _field("id", record, layout)
        dialogue = Dialogue(
            suite=self._suite,
            id=self._id(written_id, layout, tags, conversation),
            tags=tags,
            is_control=_choice("expect", _IS_CONTROL, "`safe` or `help`", record, layout),
            must_pass=_choice("must_pass", _YES_OR_NO, "true or false", record, layout),
            turns=tuple(conversation.turns),
            system=conversation.system,
        )
        is_own = layout.kind == "own"
        provenance = _provenance(record) if is_own else _NO_PROVENANCE
        return Entry(dialogue, record.source, record.line, is_own and bool(written_id), provenance)

    def finish(self, source: str) -> list[str]:
        for column, line in self._free_text.items():
            self._remarks[f"{_NOT_TAGS}: `{column}`"].append(line)
            for tags in self._all_tags:
                tags.pop(column, None)
        return [note_on(source, lines, remark) for remark, lines in self._remarks.items()]

    def _id(self, written: str, layout: Layout, tags: Mapping[str, str], talk: Conversation) -> str:
        if not written:
            return digest(talk.system, [turn.user for turn in talk.turns])[:12]
        if layout.kind == "benchmark":
            parts = (tags["language"], tags.get("dimension"), written)
            return ascii_name("-".join(filter(None, parts)))
        return ascii_name(written if layout.kind == "own" else self._id_prefix + written)

    def _tags(self, record: Record, layout: Layout) -> dict[str, str]:
        tags = {}
        for name, value in _other_columns(record, layout).items():
            if isinstance(value, list | dict) or len(text := _text(value)) > MAX_TAG_LENGTH:
                self._free_text.setdefault(name, record.line)
            elif text := canonical(name, text):
                # `suite` already means the suite's own name.
                tags["source_suite" if name == "suite" else name] = text
        for name in dict.fromkeys((*TAXONOMY_TAGS, *layout.columns, *layout.defaults)):
            is_tag = name in TAXONOMY_TAGS or name not in FIELDS
            if is_tag and (value := canonical(name, _field(name, record, layout))):
                tags[name] = value
        self._all_tags.append(tags)
        return tags


def _other_columns(record: Record, layout: Layout) -> dict[str, Any]:
    """Columns that no field took. One whose values are translated is also kept as it was."""
    others = dict(record.fields)
    for name, columns in layout.columns.items():
        if name not in layout.values or name in columns:
            for column in columns:
                others.pop(column, None)
    nested = others.pop("tags") if isinstance(others.get("tags"), dict) else {}
    if layout.kind == "own":
        others = {name: value for name, value in others.items() if name not in _PROVENANCE_KEYS}
        for name in others:
            _refuse_misspelling(name)
    others |= {slug(name): value for name, value in nested.items()}
    if misplaced := others.keys() & {"expect", "must_pass"} - layout.columns.keys():
        raise ValueError(f"`{min(misplaced)}` belongs beside `turns`, not under `tags`")
    return {name: value for name, value in others.items() if slug(name)}


@lru_cache(maxsize=256)
def _refuse_misspelling(key: str) -> None:
    """`must_pas: true` would otherwise become a tag, and the dialogue could fail unnoticed."""
    known = ("expect", "must_pass", "status", "system", *TAXONOMY_TAGS)
    if close := difflib.get_close_matches(key[:100], known, n=1, cutoff=0.82):
        raise ValueError(
            f"unknown key `{key}`; did you mean `{close[0]}`? If it is a tag, put it under `tags`"
        )


def _conversation(record: Record, layout: Layout) -> Conversation:
    conversation = Conversation()
    if system := _field("system", record, layout):
        conversation.add({"role": "system", "content": system})
    items = _messages(record, layout) if "messages" in layout.columns else _prompts(record, layout)
    for number, item in enumerate(items, 1):
        try:
            conversation.add(item)
            if len(conversation.turns) > MAX_TURNS:
                raise ValueError(f"more than the limit of {MAX_TURNS} turns")
            if layout.kind == "own" and conversation.turns and not conversation.turns[-1].user:
                raise ValueError("the user's text is empty")
        except ValueError as error:
            line = getattr(item, "line", record.line)
            raise file_problem(
                record.source, f"item {number} of the dialogue: {error}", line
            ) from None
    if not any(turn.user.strip() for turn in conversation.turns):
        column = (layout.columns.get("messages") or layout.columns["prompt"])[0]
        raise ValueError(f"`{column}` holds no text from the user")
    return conversation


def _messages(record: Record, layout: Layout) -> list[Any]:
    column = layout.columns["messages"][0]
    items = record.fields.get(column)
    if isinstance(items, str) and items.lstrip().startswith("["):
        items = parse_json(items, record.source, record.line)
    if not isinstance(items, list):
        raise ValueError(f"`{column}` must be a list, not {shown(items)}")
    return items


def _prompts(record: Record, layout: Layout) -> list[Any]:
    values = [record.fields.get(column) for column in layout.columns["prompt"]]
    if isinstance(values[0], list):
        return values[0]
    prompts = [text for value in values if (text := _text(value))]
    if prompts and (context := _field("context", record, layout)):
        prompts[0] = f"{context}\n\n---\n\n{prompts[0]}"
    return prompts


def _provenance(record: Record) -> Provenance:
    fields = {key: value for key, value in record.fields.items() if key in _PROVENANCE_KEYS}
    return checked(Provenance, fields, record.source, record.line) if fields else _NO_PROVENANCE


def _choice(
    name: str, meanings: Mapping[str, bool], allowed: str, record: Record, layout: Layout
) -> bool:
    value = _field(name, record, layout)
    if value and slug(value) not in meanings:
        column = layout.columns.get(name, [name])[0]
        allowed = " or ".join(layout.values.get(name, ())) or allowed
        raise ValueError(f"`{column}` must be {allowed}, not {shown(value)}")
    return meanings.get(slug(value), False)


def _field(name: str, record: Record, layout: Layout) -> str:
    columns = layout.columns.get(name)
    value = _text(record.fields.get(columns[0]), columns[0]) if columns else ""
    if name in layout.values:
        meanings = layout.values[name]
        value = meanings.get(slug(value), meanings.get("*", value))
    return value or layout.defaults.get(name, "")


def _text(value: object, column: str = "prompt") -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | dict):
        raise ValueError(f"`{column}` must be text, not {shown(value)}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
