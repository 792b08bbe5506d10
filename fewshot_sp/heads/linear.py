"""Logistic and ridge regression on unit-length features, each solved for all episodes at once."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_TOLERANCE = 3e-4
_MAX_ITERATIONS = 2000


def logistic(support: Tensor, query: Tensor) -> Tensor:
    """scikit-learn's objective with C = 1: summed cross-entropy + ½‖W‖², and a free intercept."""
    features, targets, asked = _centred(support, query)
    weights, intercepts = fit_logistic(features, targets)
    return asked @ weights.mT + intercepts.mT


def ridge(support: Tensor, query: Tensor) -> Tensor:
    """Least squares on one-hot targets with a penalty of ‖W‖², solved in the examples' space."""
    features, targets, asked = _centred(support, query)
    gram = features @ features.mT + torch.eye(features.shape[1], device=features.device)
    return asked @ (
        features.mT @ torch.linalg.solve(gram, (targets.T - targets.mean()).expand(len(gram), -1, -1))
    )


def _centred(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The examples, their one-hot targets (ways, n), and the queries."""
    _, ways, examples, _ = support.shape
    features = F.normalize(support, dim=-1).flatten(1, 2)
    # The intercept absorbs any centre, and removing it takes away by far the steepest direction.
    centre = features.mean(dim=1, keepdim=True)
    targets = torch.eye(ways, device=support.device).repeat_interleave(examples, dim=1)
    return features - centre, targets, F.normalize(query, dim=-1) - centre


def fit_logistic(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Nesterov's method, for centred `features` (episodes, n, width) and one-hot `targets` (ways, n).

    The weights are a mixture of the examples, and it is the mixture that is sought.
    """
    episodes, count, width = features.shape
    gram = features @ features.mT if 2 * count <= width else None

    def scores(mixtures: Tensor) -> Tensor:
        return mixtures @ features @ features.mT if gram is None else mixtures @ gram

    # Softmax's curvature is at most ½, and the penalty's is 1.
    steepest = 1 + _largest_eigenvalue(scores, features[:, :1] @ features.mT) / 2
    steps = torch.cat([1 / steepest.expand(-1, -1, count), torch.full_like(steepest, 2 / count)], dim=2)
    momentum = (steepest.sqrt() - 1) / (steepest.sqrt() + 1)

    current = ahead = features.new_zeros(episodes, len(targets), count + 1)  # The last is the intercept.
    for iteration in range(_MAX_ITERATIONS):
        mixtures, intercepts = ahead.split(count, dim=2)
        errors = (scores(mixtures) + intercepts).softmax(dim=1) - targets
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
