"""A Gaussian process with a linear kernel, over several kinds of feature, for a batch of episodes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# Where the photos' pooled features vary little, the model has few words for them, and texture matters more.
_EVEN_VARIANCE = 0.13  # At this variance they get half the kernel, and the middle layers share the rest.
_POOLED_SHARES = (0.25, 0.85)
_NOISE = 0.2  # On the labels, beside a kernel whose mean variance is 1.


class Standardiser:
    """Normalises each kind of feature, centres it on some examples, and gives it its share of the variance.

    `features` is (episodes, n, sum of `widths`), and `real` (episodes, n, 1) is zero for padding.
    By default the examples decide the `pooled_share`.
    """

    def __init__(
        self, features: Tensor, real: Tensor, widths: Sequence[int], pooled_share: float | None = None
    ) -> None:
        self.widths = list(widths) if len(widths) > 1 else [features.shape[-1]]
        self.mean = F.normalize(real, p=1, dim=1).mT @ self.unit(features)
        means, count = self.mean.split(self.widths, dim=2), real.sum(dim=1, keepdim=True)
        variances = [1 - mean.square().sum(dim=2, keepdim=True) for mean in means]  # Of unit vectors.
        odds = (variances[0] * count / (count - 1).clamp(min=1) / _EVEN_VARIANCE).square()
        pooled, others = pooled_share or (odds / (1 + odds)).clamp(*_POOLED_SHARES), len(means) - 1
        shares = [pooled, *[(1 - pooled) / others] * others] if others else [1]
        kinds = zip(means, shares, variances, strict=True)
        scales = [
            (share / spread.where(spread > 1e-5, 1)).sqrt().expand_as(mean) for mean, share, spread in kinds
        ]
        self.scale = torch.cat(scales, dim=2)

    def unit(self, features: Tensor) -> Tensor:
        return torch.cat([F.normalize(kind, dim=-1) for kind in features.split(self.widths, dim=-1)], dim=-1)

    def __call__(self, features: Tensor) -> Tensor:
        return (self.unit(features) - self.mean) * self.scale


class Regression:
    """Of `targets` (episodes, n, ways) on centred `points` (episodes, n, width), `count` of them real."""

    weights: Tensor  # (episodes, width, ways)
    held_out: Tensor  # (episodes, n, ways): each point's prediction from the others
    held_out_variance: Tensor  # (episodes, n)

    def __init__(self, points: Tensor, targets: Tensor, count: Tensor) -> None:
        is_dual = points.shape[1] <= points.shape[2]  # The smaller of the two systems is solved.
        gram = points @ points.mT if is_dual else points.mT @ points
        identity = torch.eye(gram.shape[1], device=gram.device)
        root = torch.linalg.solve_triangular(
            torch.linalg.cholesky(gram + _NOISE * identity), identity, upper=False
        )
        if is_dual:
            self._basis = root @ points
            self.weights = self._basis.mT @ (root @ targets)
            leverage = 1 - _NOISE * root.square().sum(dim=1)
        else:
            whitened = points @ root.mT
            self._basis = torch.linalg.cholesky((1 + 1e-5) * identity - _NOISE * root.mT @ root).mT
            self.weights = root.mT @ (whitened.mT @ targets)
            leverage = whitened.square().sum(dim=2)
        slack = (1 - leverage - 1 / count.clamp(min=1)).clamp(min=1e-6)  # The centring has leverage too.
        self.held_out = targets - (targets - points @ self.weights) / slack[..., None]
        self.held_out_variance = _NOISE / slack - _NOISE

    def variance(self, points: Tensor) -> Tensor:
        """(episodes, n): what of each point the examples leave unexplained."""
        return points.square().sum(dim=2) - (points @ self._basis.mT).square().sum(dim=2)
