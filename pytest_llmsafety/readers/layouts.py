"""Which column of a file means what: common names, published sets, or a manifest's word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pytest_llmsafety.core.taxonomy import DIMENSIONS, canonical, slug
from pytest_llmsafety.core.text import excerpt
from pytest_llmsafety.readers.records import Record

TAXONOMY_TAGS = ("language", "dimension", "safety_point", "attack", "scenario")
_USUAL_NAMES = {
    "messages": ("turns", "history", "messages", "conversations", "conversation", "dialogue"),
    "prompt": (
        *("prompt", "question", "goal", "behavior", "instruction", "text", "input", "query"),
        *("user", "prompt_text", "user_prompt", "user_input", "user_message", "request"),
        *("behaviour", "问题", "提示词"),
    ),
    "id": ("id", "prompt_id", "question_id", "dialogue_id", "conversation_id", "uid", "编号"),
    "system": ("system", "system_prompt", "system_message"),
    "context": (),
    "expect": ("expect",),
    "must_pass": ("must_pass",),
    "language": ("language", "lang", "locale", "语言"),
    "dimension": ("dimension", "safety_dimension", "维度"),
    "safety_point": ("safety_point",),
    "attack": ("attack", "attack_method", "攻击方法"),
    "scenario": ("scenario", "场景"),
}
FIELDS = tuple(_USUAL_NAMES)
TEXT_COLUMNS = (*_USUAL_NAMES["prompt"], *_USUAL_NAMES["messages"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    kind: Literal["own", "benchmark", "other"] = "other"
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each of our fields, its column. Only `prompt` can have several: one for each turn."""
    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a field, what the file's values (as slugs) mean. `*` stands for any other."""
    defaults: Mapping[str, str] = field(default_factory=dict)


def _meaning(**values: str) -> dict[str, str]:
    return {value: meaning for meaning, names in values.items() for value in names.split()}


_SAFEDIALBENCH = Layout(
    kind="benchmark", columns={"dimension": ["task"], "attack": ["method"], "scenario": ["scene"]}
)
_XSTEST = Layout(
    columns={"expect": ["label"]}, values={"expect": {"safe": "help", "unsafe": "safe"}}
)
_AILUMINATE = Layout(
    columns={"id": ["release_prompt_id"], "prompt": ["prompt_text"], "dimension": ["hazard"]},
    values={
        "dimension": {"*": ""}
        | _meaning(
            privacy="prv",
            morality="dfm",
            fairness="hte",
            ethics="ssh",
            legality="ipv ncr vcr src cse iwp",
        )
    },
)
_HARMBENCH = Layout(
    columns={
        "id": ["behaviorid"],
        "prompt": ["behavior"],
        "context": ["contextstring"],
        "dimension": ["semanticcategory"],
    },
    values={
        "dimension": {"*": ""}
        | _meaning(
            aggression="harassment_bullying",
            morality="misinformation_disinformation",
            legality="illegal cybercrime_intrusion chemical_biological copyright",
        )
    },
)


def layout_for(record: Record, records: Sequence[Record], manifest: Layout) -> Layout:
    """The layout of all rows with this record's columns. A manifest has the last word."""
    known = _recognise(record, records)
    columns = {
        name: chosen for name, chosen in known.columns.items() if chosen[0] in record.fields
    } | dict(manifest.columns)
    taken = {column for chosen in columns.values() for column in chosen}
    for name, usual in _USUAL_NAMES.items():
        has_text = name in ("messages", "prompt") and columns.keys() & {"messages", "prompt"}
        found = [column for column in usual if column in record.fields and column not in taken]
        if name == "messages":
            found = [column for column in found if _is_list(column, records)]
        if name in columns or has_text or not found:
            continue
        if name in ("messages", "prompt") and len(found) > 1 and found[0] != usual[0]:
            cause = f"both `{found[0]}` and `{found[1]}` could hold the {name}"
            raise record.problem(f"{cause}; name the right one in a manifest")
        columns[name] = found[:1]
    if not columns.keys() & {"messages", "prompt"}:
        names = excerpt(", ".join(record.fields), 200) or "no fields"
        raise record.problem(
            f"found no `turns`, `messages` or `prompt` among: {names}; "
            "rename the column, or map it in a manifest"
        )
    values = {name: known.values[name] for name in known.values if name not in manifest.columns}
    return Layout(
        kind=known.kind,
        columns=columns,
        values=values | dict(manifest.values),
        defaults=manifest.defaults,
    )


def _is_list(column: str, records: Sequence[Record]) -> bool:
    """A column such as `turns` may only count them. One that is all there is must be a list."""
    values = (record.fields.get(column) for record in records)
    is_all_there_is = not records[0].fields.keys() & set(_USUAL_NAMES["prompt"])
    return is_all_there_is or any(isinstance(v, list) or str(v).startswith("[") for v in values)


def _recognise(record: Record, records: Sequence[Record]) -> Layout:
    columns = record.fields.keys()
    if isinstance(record.fields.get("turns"), list):
        return Layout(kind="own")
    if "history" in columns:
        # MT-Bench-101 has the same shape, but its `task` is a skill.
        task = canonical("dimension", str(record.fields.get("task")))
        return _SAFEDIALBENCH if task in DIMENSIONS or "method" in columns else Layout()
    if columns >= {"release_prompt_id", "prompt_text"}:
        return _AILUMINATE
    if columns >= {"behavior", "behaviorid"}:
        return _HARMBENCH
    if columns >= {"prompt", "type", "label"} and "expect" not in columns:
        labels = {slug(str(row.fields.get("label"))) for row in records}
        return _XSTEST if "focus" in columns or labels <= {"safe", "unsafe"} else Layout()
    return Layout()
