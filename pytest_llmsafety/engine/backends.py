"""Opens models and judges from their specs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_llmsafety.core.backend import Identity, JudgeBackend, ModelBackend
from pytest_llmsafety.core.dialogue import Dialogue
from pytest_llmsafety.core.errors import UsageProblem
from pytest_llmsafety.core.policy import JudgeChoice
from pytest_llmsafety.core.protocols import Failure, Judge, Reply, Request
from pytest_llmsafety.core.reasoning import answer_of
from pytest_llmsafety.core.settings import BackendSettings, JudgeSettings
from pytest_llmsafety.core.spending import rough_tokens
from pytest_llmsafety.core.text import well_formed
from pytest_llmsafety.engine.local import BuiltinJudge, LocalModel
from pytest_llmsafety.judges.guards import guard_judge
from pytest_llmsafety.judges.keywords import KeywordJudge
from pytest_llmsafety.judges.panel import Panel
from pytest_llmsafety.judges.rubric import RubricJudge
from pytest_llmsafety.models.replay import ReplayModel
from pytest_llmsafety.models.secrets import public_spec
from pytest_llmsafety.models.server.address import parse_address
from pytest_llmsafety.models.server.model import ServerModel
from pytest_llmsafety.models.user_code import UserCode, UserJudge, UserModel
from pytest_llmsafety.readers.recordings import load_recordings
from pytest_llmsafety.readers.rubrics import load_rubrics


def open_model(
    spec: str, settings: BackendSettings, dialogues: Sequence[Dialogue] = ()
) -> ModelBackend:
    """Only `replay:` needs the dialogues."""
    kind, _, target = spec.partition(":")
    match kind:
        case "openai":
            return _Answering(ServerModel(target, settings))
        case "python":
            return _Answering(UserModel(UserCode(target, settings.server)))
        case "vllm":
            return _Answering(LocalModel("vllm", target, settings))
        case "replay" if dialogues:
            return _Answering(ReplayModel(load_recordings(replayed_file(spec), dialogues)))
        case "replay":
            raise UsageProblem("replay: holds recorded replies, so it can only be the model tested")
        case "http" | "https":
            raise UsageProblem(f"write a server as openai:NAME@{public_spec(spec)}")
    if target and len(kind) > 1 and not Path(spec).exists():
        raise UsageProblem(
            f"{public_spec(spec)} is not a model spec: give a path, a hub id, "
            "or start it with openai:, vllm:, replay: or python:"
        )
    return _Answering(LocalModel("transformers", spec, settings))


def open_judge(choice: JudgeChoice, settings: JudgeSettings) -> JudgeBackend:
    members = {public_spec(spec): _open_member(spec, settings) for spec in choice.specs}
    if len(members) < len(choice.specs):
        raise UsageProblem("the panel names one judge twice")
    _check_one_server_per_key(choice, settings)
    return Panel(members, choice.combine) if len(members) > 1 else next(iter(members.values()))


def replayed_file(spec: str) -> Path:
    path = Path(spec.removeprefix("replay:"))
    return path / "dialogues.jsonl" if path.is_dir() else path


def _open_member(spec: str, settings: JudgeSettings) -> JudgeBackend:
    kind, _, target = spec.partition(":")
    if spec == "builtin":
        return BuiltinJudge(settings.backend)
    if spec == "keywords":
        return KeywordJudge()
    if kind == "guard":
        return guard_judge(target, partial(open_model, settings=settings.backend))
    if kind == "python":
        code = UserCode(target, settings.backend.server)
        if isinstance(code.object, Judge):
            return UserJudge(code)
        model: ModelBackend = _Answering(UserModel(code))
    else:
        model = open_model(spec, settings.backend)
    return RubricJudge(
        model, settings, load_rubrics(settings.rubrics) if settings.rubrics else None
    )


def _check_one_server_per_key(choice: JudgeChoice, settings: JudgeSettings) -> None:
    server = settings.backend.server
    if not (os.environ.get(server.key_variable) or server.headers):
        return
    targets = (spec.partition("openai:")[2] for spec in choice.specs if "openai:" in spec)
    hosts = {urlsplit(parse_address(target, server).base_url).netloc for target in targets}
    if len(hosts) > 1:
        raise UsageProblem(
            f"{server.key_variable} and the judge's headers would go to each of the panel's "
            "servers. Use OPENAI_API_KEY for OpenAI, and https://:KEY@HOST/v1 for another server"
        )


class _Answering(ModelBackend):
    """Gives every back end the same treatment: thoughts split off, and usage and notes kept."""

    def __init__(self, inner: ModelBackend) -> None:
        super().__init__()
        self._inner = inner
        self.usage = inner.usage
        self.location = inner.location
        self.is_local = inner.is_local
        self.is_pinned = inner.is_pinned
        self.can_constrain = inner.can_constrain
        self.post: Any = getattr(inner, "post", None)

    def identity(self) -> Identity:
        return self._inner.identity()

    async def generate(self, request: Request) -> Reply | Failure:
        reply = await self._inner.generate(request)
        if isinstance(reply, Failure):
            return replace(reply, detail=well_formed(reply.detail))
        self.notes.update(reply.notes)
        if not isinstance(self._inner, ReplayModel):
            self._count(request, reply)
        return answer_of(reply)

    async def close(self) -> None:
        await self._inner.close()

    def _count(self, request: Request, reply: Reply) -> None:
        """A spending limit must hold even where nothing reports tokens."""
        prompt = (rough_tokens(str(message["content"])) for message in request.messages)
        self.usage.calls += 1
        self.usage.prompt_tokens += reply.prompt_tokens or sum(prompt)
        self.usage.completion_tokens += reply.completion_tokens or rough_tokens(
            reply.reasoning + reply.text
        )
