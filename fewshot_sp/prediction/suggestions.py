"""Which photos are most worth labelling next."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads.kernel import Standardiser
from fewshot_sp.prediction.answers import Answerer, Answers

_DOUBT_POWER = 0.5
_ROUNDS = 10
_SAME = 0.999  # The cosine above which a photo is a copy of an example.


def suggestions(classifier: Answerer, answers: Answers, count: int) -> list[int]:
    """The indices of at most `count` photos. Copies and the classifier's examples are left out."""
    readable = np.array(answers.readable, int)
    pool = torch.from_numpy(np.sort(readable[np.unique(answers.photos.keys[readable], return_index=True)[1]]))
    if len(known := classifier.example_vectors()) and len(pool):
        pool = pool[(F.normalize(answers.features[pool]) @ F.normalize(known).T).amax(dim=1) < _SAME]
    if count < 1 or not len(pool):
        return []
    features, probabilities, counts = (
        answers.features[pool],
        answers.probabilities[pool],
        classifier.example_counts,
    )
    return pool[worth_labelling(features, probabilities, counts, classifier.space.widths, count)].tolist()


def worth_labelling(
    features: Tensor, probabilities: Tensor, examples: Tensor, widths: Sequence[int], count: int
) -> list[int]:
    """The most typical photo of each of `count` clusters. `examples` counts each class's.

    Doubtful photos weigh more as far as the classes have examples, since names alone are sure when wrong.
    """
    [points] = Standardiser(features[None], torch.ones(1, len(features), 1), widths)(features[None])
    first, second = probabilities.topk(2).values.T
    weights = (1.001 - first + second) ** (_DOUBT_POWER * (examples > 0).float().mean())
    return _medoids(F.normalize(points), weights, min(count, len(points)))


def _medoids(points: Tensor, weights: Tensor, count: int) -> list[int]:
    """Weighted spherical k-means from farthest-first seeds, and then the point nearest each centre."""
    seeds, distances = [(points @ (weights @ points)).argmax()], torch.full_like(weights, 2)
    while len(seeds) < count:
        distances = torch.minimum(distances, 1 - points @ points[seeds[-1]])
        seeds.append((distances * weights).argmax())
    centres, weighted = points[torch.stack(seeds)], points * weights[:, None]
    for _ in range(_ROUNDS):
        centres = F.normalize(
            torch.zeros_like(centres).index_add(0, (points @ centres.T).argmax(dim=1), weighted)
        )
    similarities, chosen = centres @ points.T, []
    for row in similarities:
        chosen.append(int(row.argmax()))
        similarities[:, chosen[-1]] = -torch.inf
    return chosen
