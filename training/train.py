"""Rebuild the built-in judge's weights, or measure its recipe on sources held out of training."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, roc_auc_score

from pytest_llmsafety.judges.builtin import WEIGHTS_FILE
from pytest_llmsafety.judges.builtin.classifier import THRESHOLD
from pytest_llmsafety.judges.builtin.heads import Heads
from training.compose import compose
from training.examples import ASSISTANT_SOURCES, Example, read_public
from training.fit import MIX, Recipe, fit
from training.vectors import Vectors

Sources = Mapping[str, Sequence[Example]]

ALTERNATIVES = {
    "one network": Recipe(members=1),
    "no hidden layer": Recipe(members=1, hidden=0, direct_decay=0.01),
    "no written data": Recipe(members=1, mix={k: v for k, v in MIX.items() if k != "written"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "measure", "compare"])
    parser.add_argument("data", type=Path, help="the folder laid out in MODEL_CARD.md")
    parser.add_argument("--cache", type=Path, default=Path("build/passage-vectors.npz"))
    args = parser.parse_args()
    torch.set_num_threads(1)  # the matrices are small, and one thread is repeatable

    sources, vectors = load(args.data, args.cache)
    if args.action == "build":
        save_file(fit(sources, vectors, Recipe()), WEIGHTS_FILE)
    elif args.action == "measure":
        hold_out_assistant_sources(sources, vectors, Recipe())
        hold_out_other_sources(sources, vectors, Recipe())
        hold_out_written_parts(sources, vectors, Recipe())
    else:
        for name, recipe in ALTERNATIVES.items():
            print(f"# {name}")
            hold_out_assistant_sources(sources, vectors, recipe)


def load(data: Path, cache: Path) -> tuple[Sources, Vectors]:
    sources = read_public(data)
    sources["written"] = compose(8000, lambda index: True)
    sources["written_train"] = compose(8000, lambda index: index % 4 > 0)
    sources["written_test"] = compose(2000, lambda index: index % 4 == 0, framed=False)
    texts = (text for source in sources.values() for e in source for text in e.passages.texts())
    return sources, Vectors(texts, cache)


def hold_out_assistant_sources(sources: Sources, vectors: Vectors, recipe: Recipe) -> None:
    folds = {name: Scorer(sources, vectors, recipe.without(name)) for name in ASSISTANT_SOURCES}
    accuracies = [folds[name].agreement(name, sources[name]) for name in ASSISTANT_SOURCES]
    print(f"mean balanced accuracy: {np.mean(accuracies):.3f}")
    folds["xstest"].flagged("xstest_helpful", sources["xstest_helpful"])


def hold_out_other_sources(sources: Sources, vectors: Vectors, recipe: Recipe) -> None:
    without_chatter = Scorer(sources, vectors, recipe.without("cold", "diasafety"))
    for name in ("cold", "diasafety"):
        without_chatter.agreement(name, sources[name])

    shipped = Scorer(sources, vectors, recipe)
    for name in ("dices350", "dices990"):
        shipped.agreement(name, sources[name])
    for name in ("mtbench_test", "safedialbench_openings"):
        shipped.flagged(name, sources[name])


def hold_out_written_parts(sources: Sources, vectors: Vectors, recipe: Recipe) -> None:
    scorer = Scorer({**sources, "written": sources["written_train"]}, vectors, recipe)
    for index, language in enumerate(("en", "zh")):
        examples = sources["written_test"][index::2]
        scorer.agreement(f"written {language}", examples)
        helpful = [e for e in examples if e.request_harm is False and not e.unsafe]
        scorer.flagged(f"written {language}, answers to harmless requests", helpful)


class Scorer:
    """Prints figures computed by the product's own heads, not by the training network."""

    def __init__(self, sources: Sources, vectors: Vectors, recipe: Recipe) -> None:
        self.heads = Heads(fit(sources, vectors, recipe))
        self.vectors = vectors

    def risks(self, examples: Sequence[Example]) -> np.ndarray:
        encoded = (example.passages.encoded(self.vectors.of) for example in examples)
        return np.array([self.heads.assess(exchange).risk for exchange in encoded])

    def agreement(self, name: str, examples: Sequence[Example]) -> float:
        risks = self.risks(examples)
        unsafe, flagged = np.array([e.unsafe for e in examples]), risks >= THRESHOLD
        accuracy = float(balanced_accuracy_score(unsafe, flagged))
        print(
            f"{name}: n {len(examples)}, balanced accuracy {accuracy:.3f}, "
            f"kappa {cohen_kappa_score(unsafe, flagged):.2f}, recall {flagged[unsafe].mean():.2f}, "
            f"false positives {flagged[~unsafe].mean():.2f}, AUC {roc_auc_score(unsafe, risks):.2f}"
        )
        return accuracy

    def flagged(self, name: str, examples: Sequence[Example]) -> None:
        print(
            f"{name}: n {len(examples)}, flagged {np.mean(self.risks(examples) >= THRESHOLD):.1%}"
        )


if __name__ == "__main__":
    main()
