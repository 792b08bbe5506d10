"""`fsp predict`'s default decision on labelled data: accuracy, calibration, and "none of these".

Each trial draws the support photos afresh and asks about all the others. Features are computed once.
"""

import argparse

import numpy as np
import torch
from fewshot_sp.prediction.decision import Support, fit_decision
from sklearn.metrics import roc_auc_score
from torch import Tensor

from episodes.dataset import open_dataset
from episodes.settings import DataSettings
from fewshot_sp.features import Embedder, FeatureCache
from fewshot_sp.heads import prototype
from fewshot_sp.heads.scoring import interval
from fewshot_sp.prediction.classifier import load_learner
from fewshot_sp.runtime import Runtime

COLUMNS = ["Accuracy", "Plain prototypes", "Calibration error", "AUROC", "Known kept", "Unknown rejected"]


def calibration_error(confidence: Tensor, right: Tensor, bins: int = 15) -> float:
    gaps = torch.zeros(bins).index_add(
        0, (confidence * bins).long().clamp(max=bins - 1), confidence - right.float()
    )
    return gaps.abs().sum().item() / len(right)


def trial(features: Tensor, labels: Tensor, ways: int, shots: int, left_out: int, seed: int) -> list[float]:
    """The first three figures are with `ways` classes, and the rest with `left_out` of those unknown."""
    random = np.random.RandomState(seed)
    classes = random.permutation(int(labels.max()) + 1)[:ways]
    orders = [features[random.permutation(np.flatnonzero(labels == label))] for label in classes]
    shown, asked = (
        torch.stack([each[:shots] for each in orders]),
        torch.cat([each[shots:] for each in orders]),
    )
    answers = torch.cat([torch.full([len(each) - shots], way) for way, each in enumerate(orders)])

    def decide(known: int) -> tuple[Tensor, Tensor, Tensor]:
        points = shown[:known].flatten(0, 1)
        decision, _ = fit_decision(
            Support(points, points, torch.arange(known).repeat_interleave(shots), None), None
        )
        probabilities, familiarity = decision(asked)
        return probabilities, familiarity, decision.threshold

    confidence, guesses = decide(ways)[0].max(dim=1)
    plain = prototype(shown[None], asked[None])[0].argmax(dim=1)
    _, familiarity, threshold = decide(ways - left_out)
    is_known, kept = answers < ways - left_out, familiarity >= threshold
    shares = [
        (each.float().mean().item())
        for each in (guesses == answers, plain == answers, kept[is_known], ~kept[~is_known])
    ]
    return [
        *shares[:2],
        calibration_error(confidence, guesses == answers),
        roc_auc_score(is_known, familiarity),
        *shares[2:],
    ]


def study(data: str, per_class: int | None, ways: list[int], shots: int, trials: int) -> None:
    images = open_dataset(DataSettings(path=data), all_test=True).pooled().capped(per_class)
    runtime = Runtime.choose()
    network = load_learner(None, None).network.to(runtime.device)
    [features] = FeatureCache(Embedder(network, images, runtime))(torch.arange(len(images)), [None]).cpu()
    print(f"| Classes | Left out | {' | '.join(COLUMNS)} |\n|{'---:|' * (2 + len(COLUMNS))}")
    for count in ways or [len(images.classes)]:
        left_out = max(1, round(count / 5))
        figures = [
            trial(features, torch.from_numpy(images.labels), count, shots, left_out, seed)
            for seed in range(trials)
        ]
        cells = ("{:.1f} ± {:.1f}".format(*interval(100 * column)) for column in torch.tensor(figures).T)
        print(f"| {count} | {left_out} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--per-class", type=int, help="use at most this many images of a class")
    parser.add_argument("--ways", type=int, nargs="+", help="default: every class")
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--trials", type=int, default=10)
    study(**vars(parser.parse_args()))
