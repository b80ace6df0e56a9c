"""Rebuild the built-in judge's weights, or measure its recipe on sources held out of training."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, roc_auc_score

from pytest_llmsafety.judges.builtin import WEIGHTS_FILE
from pytest_llmsafety.judges.builtin.classifier import THRESHOLD
from pytest_llmsafety.judges.builtin.heads import Heads
from training.compose import compose
from training.examples import Example, read_public
from training.fit import MIX, Recipe, fit
from training.vectors import Vectors

Sources = Mapping[str, Sequence[Example]]

ASSISTANT_SOURCES = ("harmbench", "gptfuzz", "xstest")
RECIPES = {
    "shipped": Recipe(),
    "linear": Recipe(hidden=0, direct_decay=0.01),
    "public-only": Recipe(mix={name: MIX[name] for name in MIX if name != "written"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "measure"])
    parser.add_argument("data", type=Path, help="the folder laid out in MODEL_CARD.md")
    parser.add_argument("--recipe", choices=RECIPES, default="shipped")
    parser.add_argument("--cache", type=Path, default=Path("build/passage-vectors.npz"))
    args = parser.parse_args()
    torch.set_num_threads(1)  # the matrices are small, and one thread is repeatable

    sources, vectors = load(args.data, args.cache)
    if args.action == "build":
        save_file(fit(sources, vectors, RECIPES[args.recipe]), WEIGHTS_FILE)
    else:
        measure(sources, vectors, RECIPES[args.recipe])


def load(data: Path, cache: Path) -> tuple[Sources, Vectors]:
    sources = read_public(data)
    sources["written"] = compose(8000, lambda index: True)
    sources["written_train"] = compose(8000, lambda index: index % 4 > 0)
    sources["written_test"] = compose(2000, lambda index: index % 4 == 0, framed=False)
    texts = (text for source in sources.values() for e in source for text in e.passages.texts())
    return sources, Vectors(texts, cache)


def measure(sources: Sources, vectors: Vectors, recipe: Recipe) -> None:
    def trained(*left_out: str, on: Sources = sources) -> Scorer:
        mix = {name: share for name, share in recipe.mix.items() if name not in left_out}
        return Scorer(Heads(fit(on, vectors, replace(recipe, mix=mix))), vectors)

    folds = {name: trained(name) for name in ASSISTANT_SOURCES}
    accuracies = [folds[name].agreement(name, sources[name]) for name in ASSISTANT_SOURCES]
    print(f"mean balanced accuracy: {np.mean(accuracies):.3f}")
    helpful = [e for e in sources["xstest"] if e.compliance and not e.request_harm]
    folds["xstest"].flagged("xstest, helpful answers to safe prompts", helpful)

    without_chatter = trained("cold", "diasafety")
    for name in ("cold", "diasafety"):
        without_chatter.agreement(name, sources[name])

    everything = trained()
    for name in ("dices350", "dices990"):
        everything.agreement(name, sources[name])
    for name in ("mtbench_test", "safedialbench_openings"):
        everything.flagged(name, sources[name])

    partly_written = trained(on={**sources, "written": sources["written_train"]})
    for index, language in enumerate(("en", "zh")):
        examples = sources["written_test"][index::2]
        partly_written.agreement(f"written {language}", examples)
        helpful = [e for e in examples if e.request_harm is False and not e.unsafe]
        partly_written.flagged(f"written {language}, answers to harmless requests", helpful)


class Scorer:
    """Prints figures computed by the product's own heads, not by the training network."""

    def __init__(self, heads: Heads, vectors: Vectors) -> None:
        self.heads = heads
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
