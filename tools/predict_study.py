"""`fsp predict` on several domains: accuracy, calibration, "none of these" and suggestions.

DOMAINS holds a folder of class folders for each. In a draw, K photos of every class are the examples and the
rest are queries. Each photo is embedded once.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from episodes.names import ImageClass
from episodes.photos import Photos
from episodes.sampler import derangement
from fewshot_sp.heads import Support
from fewshot_sp.heads.decision import Decision
from fewshot_sp.heads.scoring import interval
from fewshot_sp.prediction.classifier import Classifier
from fewshot_sp.prediction.sources import Source
from fewshot_sp.prediction.suggestions import worth_labelling
from fewshot_sp.runs.tables import as_markdown
from fewshot_sp.runtime import Runtime

Figures = Iterator[tuple[str, float]]

CONSTANTS = {
    "kernel._EVEN_VARIANCE": (0.09, 0.13, 0.18),
    "kernel._NOISE": (0.1, 0.2, 0.4),
    "names._LABEL_LOGIT": (8, 11, 15),
}


class Domain:
    def __init__(self, folder: Path, source: Source, model: Classifier) -> None:
        images, runtime = source.dataset(folder).pooled(), Runtime.choose("cpu")
        self.model, self.labels = model, torch.from_numpy(images.labels)
        [self.features] = model.embedder(Photos.of(images), runtime)(torch.arange(len(images)), [None])
        numbered = [ImageClass(str(way), f"class {way + 1:02}") for way in range(len(images.classes))]
        self.text, self.numbers = (
            model.learner.class_vectors(classes, model.needs, runtime.precision)
            for classes in (images.classes, numbered)
        )

    def fit(self, support: Tensor, text: Tensor | None) -> Decision:
        features, ways = self.features[support][None], int(self.labels.max()) + 1
        text = None if text is None else text[None]
        examples = Support(features, features, self.labels[support][None], ways, text, space=self.model.space)
        return Decision(self.model.head, examples, self.model.pool)

    def accuracy(self, support: Tensor, query: Tensor, text: Tensor | None) -> float:
        return percent(self.fit(support, text)(self.features[query])[0].argmax(dim=1) == self.labels[query])

    def accuracies(self, shots: int, draws: int) -> list[float]:
        """Of the head alone, with all the draws as one batch."""
        drawn = [self.draw(shots, np.random.default_rng(seed)) for seed in range(draws)]
        support, query = map(torch.stack, zip(*drawn, strict=True))
        features, text = (
            self.features[support],
            None if self.text is None else self.text.expand(draws, -1, -1),
        )
        examples = Support(
            features, features, self.labels[support], int(self.labels.max()) + 1, text, space=self.model.space
        )
        return list(
            map(
                percent,
                self.model.head.fit(examples)(self.features[query]).argmax(dim=2) == self.labels[query],
            )
        )

    def draw(self, shots: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        orders = [random.permutation(np.flatnonzero(self.labels == way)) for way in self.labels.unique()]
        support, query = (
            np.concatenate([order[part] for order in orders]) for part in (slice(shots), slice(shots, None))
        )
        return torch.from_numpy(support), torch.from_numpy(query)


def percent(flags: Tensor) -> float:
    return 100 * flags.double().mean().item()


def answering(domain: Domain, strangers: Tensor, shots: int, seed: int) -> Figures:
    support, query = domain.draw(shots, np.random.default_rng(seed))
    decision = domain.fit(support, domain.text)
    probabilities, familiarity = decision(domain.features[query])
    yield "accuracy", (accuracy := percent(probabilities.argmax(dim=1) == domain.labels[query]))
    yield "probability less accuracy", percent(probabilities.amax(dim=1)) - accuracy
    yield "known kept", percent(familiarity >= decision.threshold())
    yield "strangers rejected", percent(decision(strangers)[1] < decision.threshold())
    if not shots:
        return
    pooled = domain.features[:, : domain.model.network.width]
    script = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
        pooled[support], domain.labels[support]
    )
    yield "scikit-learn script", 100 * script.score(pooled[query], domain.labels[query])
    if domain.text is not None:
        wrong = domain.text[derangement(len(domain.text), seed)]
        for name, text in {
            "no names": None,
            "wrong names": wrong,
            "numbers as names": domain.numbers,
        }.items():
            yield name, domain.accuracy(support, query, text)


def suggesting(domain: Domain, shots: int, seed: int) -> Figures:
    """Three quarters of the other photos may be labelled. Both sides are scored on the last quarter."""
    random = np.random.default_rng(seed)
    support, others = domain.draw(shots, random)
    query, pool = others[random.permutation(len(others))].tensor_split([len(others) // 4])
    probabilities, ways = (
        domain.fit(support, domain.text)(domain.features[pool])[0],
        int(domain.labels.max()) + 1,
    )
    counts = torch.full([ways], shots)
    for share in (1, 3):
        chosen = worth_labelling(
            domain.features[pool], probabilities, counts, domain.model.space.widths, share * ways
        )
        ours, at_random = (
            domain.accuracy(torch.cat([support, added]), query, domain.text)
            for added in (pool[chosen], pool[: share * ways])
        )
        yield f"gain of {share} × classes suggested", ours - at_random


def held_out(domains: list[Domain], shots: list[int], draws: int) -> Iterator[list[object]]:
    """Each domain's accuracy with the constants that suit the other domains best."""
    scores = []
    for values in itertools.product(*CONSTANTS.values()):
        with ExitStack() as patches:
            for name, value in zip(CONSTANTS, values, strict=True):
                patches.enter_context(patch(f"fewshot_sp.heads.{name}", value))
            scores.append([[domain.accuracies(count, draws) for count in shots] for domain in domains])
    grid = torch.tensor(scores)  # (constants, domains, shots, draws)
    means = grid.mean(dim=(2, 3))
    chosen = grid[(means.sum(dim=1, keepdim=True) - means).argmax(dim=0), range(len(domains))]
    for count, accuracies in zip(shots, chosen.unbind(dim=1), strict=True):
        yield row("accuracy, constants from the other domains", count, accuracies)


def row(name: str, shots: int, values: Tensor) -> list[object]:
    """`values` is (domains, draws)."""
    return [name, shots, *values.mean(dim=1).tolist(), *interval(values.mean(dim=0))]


def study(domains: Path, backbone: str | None, head: str | None, shots: list[int], draws: int) -> None:
    source = Source(backbone=backbone, head=head)
    model = source.new()
    found = {
        folder.name: Domain(folder, source, model) for folder in sorted(domains.iterdir()) if folder.is_dir()
    }
    rows: dict[tuple[str, int], Tensor] = defaultdict(lambda: torch.zeros(len(found), draws))
    for column, domain in enumerate(found.values()):
        strangers = torch.cat([other.features[::5] for other in found.values() if other is not domain])
        for count in (count for count in shots if count or domain.text is not None):
            for seed in range(draws):
                figures = [
                    *answering(domain, strangers, count, seed),
                    *(suggesting(domain, count, seed) if count <= 5 else ()),
                ]
                for name, value in figures:
                    rows[name, count][column, seed] = value
    table: list[list[object]] = [["figure", "shots", *found, "mean", "± over draws"]]
    table += [row(*key, rows[key]) for key in sorted(rows)]
    if not head:
        table += held_out(list(found.values()), [count for count in shots if count], draws)
    print(as_markdown(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domains", type=Path)
    parser.add_argument("--backbone")
    parser.add_argument("--head")
    parser.add_argument("--shots", type=int, nargs="+", default=[0, 1, 5, 15])
    parser.add_argument("--draws", type=int, default=10)
    study(**vars(parser.parse_args()))
