"""Nearness to each class's mean.

`support` is (episodes, ways, examples, width) and `query` (episodes, n, width).
"""

import torch.nn.functional as F
from torch import Tensor


def prototype(support: Tensor, query: Tensor) -> Tensor:
    return F.normalize(query, dim=-1) @ F.normalize(support.mean(dim=2), dim=-1).mT


def euclidean(support: Tensor, query: Tensor) -> Tensor:
    """Minus the squared distance, less the part that every class shares."""
    centres = support.mean(dim=2)
    return 2 * query @ centres.mT - centres.square().sum(dim=2)[:, None]


METRICS = {"cosine": prototype, "euclidean": euclidean}
