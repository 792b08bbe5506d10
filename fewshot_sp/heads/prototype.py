"""Cosine similarity to each class's mean support feature."""

import torch.nn.functional as F
from torch import Tensor


def prototype(support: Tensor, query: Tensor) -> Tensor:
    return F.normalize(query, dim=-1) @ F.normalize(support.mean(dim=2), dim=-1).mT
