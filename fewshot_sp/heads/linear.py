"""Logistic and ridge regression on unit-length features, each solved for all episodes at once."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads.interface import Classify, Head, Needs, Support

_TOLERANCE = 3e-4
_MAX_ITERATIONS = 2000


class Logistic(Head):
    """scikit-learn's objective: C × summed cross-entropy + ½‖W‖², and a free intercept."""

    needs = Needs(views=10)  # As published.

    def __init__(self, c: float = 1) -> None:
        self.scale = c**0.5  # Scaling the features by √C has the effect of C.

    def fit(self, support: Support) -> Classify:
        features, centre = _centred(support)
        weights, intercepts = fit_logistic(self.scale * features, support.members)
        return lambda query: self.scale * (F.normalize(query, dim=-1) - centre) @ weights.mT + intercepts.mT


class Ridge(Head):
    """Least squares on one-hot targets with a penalty of ‖W‖², solved in the examples' space."""

    def fit(self, support: Support) -> Classify:
        (features, centre), members = _centred(support), support.members
        shares = F.normalize(members.sum(dim=2), p=1)[:, None]
        gram = features @ features.mT + torch.eye(features.shape[1], device=features.device)
        weights = features.mT @ torch.linalg.solve(gram, members.mT - shares)
        return lambda query: (F.normalize(query, dim=-1) - centre) @ weights + shares - 1 / support.ways


def _centred(support: Support) -> tuple[Tensor, Tensor]:
    """The unit examples less their mean, with padding at zero, and that mean."""
    features, real = F.normalize(support.features, dim=-1), (support.labels >= 0).float()
    # The intercept absorbs any centre, and removing it takes away by far the steepest direction.
    centre = F.normalize(real, p=1)[:, None] @ features
    return (features - centre) * real[..., None], centre


def fit_logistic(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Nesterov's method, for centred `features` (episodes, n, width) and `targets` (episodes, ways, n).

    The weights are a mixture of the examples, and it is the mixture that is sought.
    """
    episodes, count, width = features.shape
    real = targets.sum(dim=1, keepdim=True)
    gram = features @ features.mT if 2 * count <= width else None

    def scores(mixtures: Tensor) -> Tensor:
        return mixtures @ features @ features.mT if gram is None else mixtures @ gram

    first = features.take_along_dim(real.argmax(dim=2, keepdim=True), dim=1)
    # Softmax's curvature is at most ½, and the penalty's is 1.
    steepest = 1 + _largest_eigenvalue(scores, first @ features.mT) / 2
    steps = torch.cat([1 / steepest.expand(-1, -1, count), torch.full_like(steepest, 2 / count)], dim=2)
    momentum = (steepest.sqrt() - 1) / (steepest.sqrt() + 1)

    current = ahead = features.new_zeros(episodes, targets.shape[1], count + 1)  # The last is the intercept.
    for iteration in range(_MAX_ITERATIONS):
        mixtures, intercepts = ahead.split(count, dim=2)
        errors = (scores(mixtures) + intercepts).softmax(dim=1) * real - targets
        slope = torch.cat([mixtures + errors, errors.sum(dim=2, keepdim=True)], dim=2)
        previous, current = current, torch.addcmul(ahead, steps, slope, value=-1)
        ahead = torch.lerp(current, previous, -momentum)
        if iteration % 2 and slope.abs().max() < _TOLERANCE * max(1, count / 100):
            break
    return current[..., :count] @ features, current[..., count:]


def _largest_eigenvalue(multiply: Callable[[Tensor], Tensor], vector: Tensor) -> Tensor:
    """As (episodes, 1, 1), by power iteration with a margin for what it has yet to converge."""
    for _ in range(8):
        vector = multiply(F.normalize(vector, dim=2))
    return 1.2 * vector.norm(dim=2, keepdim=True)
