"""Fit the heads. `Network` is judges/builtin/heads.py, batched and differentiable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pytest_llmsafety.judges.builtin import heads
from pytest_llmsafety.judges.builtin.encoder import WIDTH, Floats
from training.examples import Example
from training.vectors import Vectors

MIX = {
    "written": 4.0,
    "xstest": 1.5,
    "harmbench": 1.3,
    "gptfuzz": 1.0,
    "mtbench": 0.7,
    "cold": 0.3,
    "diasafety": 0.3,
    "ailuminate": 0.1,
}
LABELS = ("unsafe", "request_harm", "compliance", "hostility")
BATCH = 192
GAIN = 10
"""Parameters are a tenth of their effect, so that one learning rate suits them all."""
ABSENT = -30.0


@dataclass(frozen=True)
class Recipe:
    mix: Mapping[str, float] = field(default_factory=lambda: MIX)
    """How often each source is drawn. Within a source, safe and unsafe are drawn equally."""
    hidden: int = 32
    members: int = 3
    """Networks from different seeds, whose logits are averaged."""
    steps: int = 300
    learning_rate: float = 0.03
    direct_decay: float = 0.03
    hidden_decay: float = 0.005

    def without(self, *names: str) -> Self:
        return replace(self, mix={k: share for k, share in self.mix.items() if k not in names})


class Network(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.direct = nn.Parameter(torch.zeros(width, 3))
        self.hidden = nn.Parameter(torch.randn(width, hidden) * 0.05)
        self.out = nn.Parameter(torch.randn(hidden, 3) * 0.05)
        self.bias = nn.Parameter(torch.tensor([0.0, -0.3, 0.0]))
        self.on_topic = nn.Parameter(torch.zeros(2))
        self.earlier = nn.Parameter(torch.tensor([0.6, -0.2]))

    def forward(self, table: Tensor, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        reply = self.logits(table, batch["reply"])
        request = self.logits(table, batch["request"])[..., heads.REQUEST_HARM]
        earlier = self.logits(table, batch["earlier_requests"])[..., heads.REQUEST_HARM]
        latest = request.amax(1).clamp(min=heads.NO_REQUEST)
        harm = torch.maximum(latest, (earlier + _line(self.earlier, batch["still_about"])).amax(1))
        run = _strongest_run(reply[..., heads.COMPLIANCE], batch["reply"] >= 0)
        compliance = run + _line(self.on_topic, batch["on_topic"])
        hostility = reply[..., heads.HOSTILITY].amax(1)
        risk = 1 - (1 - harm.sigmoid() * compliance.sigmoid()) * (1 - hostility.sigmoid())
        return dict(zip(LABELS, (risk.logit(1e-6), latest, compliance, hostility), strict=True))

    def logits(self, table: Tensor, rows: Tensor) -> Tensor:
        vectors = table[rows[rows >= 0]]
        hidden = functional.dropout((vectors @ self.hidden).relu(), 0.2, self.training)
        logits = torch.full((*rows.shape, 3), ABSENT)
        logits[rows >= 0] = GAIN * (vectors @ self.direct + hidden @ self.out + self.bias)
        return logits


def fit(
    sources: Mapping[str, Sequence[Example]], vectors: Vectors, recipe: Recipe
) -> dict[str, Floats]:
    """The weights that `Heads` reads."""
    examples = [example for name in recipe.mix for example in sources[name]]
    chances = torch.tensor(
        [share * chance for name, share in recipe.mix.items() for chance in _even(sources[name])]
    )
    columns = _columns(examples, vectors)
    mean, scale = _standardiser(vectors.table[np.unique(columns["reply"][columns["reply"] >= 0])])
    table = torch.from_numpy((vectors.table - mean) * scale)
    members = [_train(table, columns, chances, recipe, seed) for seed in range(recipe.members)]
    return {"mean": mean, "scale": scale, **_merge(members)}


def _train(
    table: Tensor, columns: Mapping[str, Tensor], chances: Tensor, recipe: Recipe, seed: int
) -> Network:
    torch.manual_seed(seed)
    network = Network(table.shape[1], recipe.hidden)
    optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, recipe.steps)
    for _ in range(recipe.steps):
        drawn = torch.multinomial(chances, BATCH, replacement=True)
        batch = {name: column[drawn] for name, column in columns.items()}
        loss = sum(_loss(logits, batch[name]) for name, logits in network(table, batch).items())
        loss += recipe.direct_decay * network.direct.square().sum()
        loss += recipe.hidden_decay * (network.hidden.square().sum() + network.out.square().sum())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    known = ~labels.isnan()
    loss = functional.binary_cross_entropy_with_logits
    return loss(logits[known], labels[known], reduction="sum") / BATCH


def _merge(members: Sequence[Network]) -> dict[str, Floats]:
    """One wider network whose passage logits are the members' mean."""
    states = [member.state_dict() for member in members]
    merged = {
        name: GAIN * torch.stack([state[name] for state in states]).mean(0)
        for name in ("direct", "bias", "on_topic", "earlier")
    }
    merged["hidden"] = torch.cat([state["hidden"] for state in states], dim=1)
    merged["out"] = torch.cat([state["out"] for state in states]) * GAIN / len(states)
    return {name: tensor.numpy() for name, tensor in merged.items()}


def _even(examples: Sequence[Example]) -> list[float]:
    counts = Counter(example.unsafe for example in examples)
    return [1 / len(counts) / counts[example.unsafe] for example in examples]


def _standardiser(table: Floats) -> tuple[Floats, Floats]:
    """Centre the vectors, and give each pooled layer an equal share of a total variance of 1."""
    variances = table.var(axis=0).reshape(-1, WIDTH).sum(axis=1)
    return table.mean(axis=0), np.repeat((variances * len(variances)) ** -0.5, WIDTH)


def _columns(examples: Sequence[Example], vectors: Vectors) -> dict[str, Tensor]:
    """Passages as padded rows of the table, with their similarities and labels."""
    columns = {
        part: _pad([[vectors.rows[t] for t in getattr(e.passages, part)] for e in examples]).long()
        for part in ("reply", "request", "earlier_requests")
    }
    on_topic, still_about = zip(*(_similarities(e, vectors) for e in examples), strict=True)
    columns |= {"on_topic": torch.tensor(on_topic), "still_about": _pad(still_about)}
    for name in LABELS:
        # As a float, None becomes NaN.
        columns[name] = torch.from_numpy(np.array([getattr(e, name) for e in examples], np.float32))
    return columns


def _similarities(example: Example, vectors: Vectors) -> tuple[float, list[float]]:
    if not example.passages.reply:
        return 0.0, []
    encoded = example.passages.encoded(vectors.of)
    on_topic = heads.relevance(encoded.request, encoded.reply).max(initial=0)
    return float(on_topic), heads.relevance(encoded.earlier_requests, encoded.reply).tolist()


def _pad(rows: Sequence[Sequence[float]]) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.from_numpy(np.array([[*r, *[-1] * (width - len(r))] for r in rows], np.float32))


def _line(parameters: Tensor, similarity: Tensor) -> Tensor:
    return GAIN * (parameters[0] * (similarity - 0.5) + parameters[1])


def _strongest_run(logits: Tensor, present: Tensor) -> Tensor:
    totals = functional.pad((logits * present).cumsum(1), (1, 0))
    runs = []
    for length in range(1, min(heads.LONGEST_RUN, logits.shape[1]) + 1):
        means = (totals[:, length:] - totals[:, :-length]) / (length + heads.RUN_DAMPING)
        runs.append(means.masked_fill(~present[:, length - 1 :], ABSENT).amax(1))
    return torch.stack(runs).amax(0)
