"""The graph encoder, one KGCN layer, and the feature-tier loss on its output."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_DISTORTION = 0.01


class Subgraphs(NamedTuple):
    """One-hop subgraphs. Attention sees only an edge's type, so a type's neighbours can be averaged first."""

    query: Tensor  # (classes, width): the class's name
    entity: Tensor  # (classes, width)
    neighbours: Tensor  # (classes, relation types, width): each type's mean
    counts: Tensor  # (classes, relation types)


class GraphEncoder(nn.Module):
    def __init__(self, relation_types: int, width: int, token_width: int) -> None:
        super().__init__()
        self.relations = nn.Parameter(torch.randn(relation_types + 1, width))  # The last is the null one.
        self.output = nn.Linear(width, token_width, bias=False)

    def neighbourhood(self, graphs: Subgraphs, kept: Tensor) -> Tensor:
        """(classes, width). Edges of a type that is not `kept` become self-loops of the null relation."""
        counts = graphs.counts * kept
        loops = (graphs.counts - counts).sum(dim=1, keepdim=True) + (graphs.counts == 0).all(
            dim=1, keepdim=True
        )
        scores = graphs.query @ self.relations.T / graphs.query.shape[1] ** 0.5
        attention = (scores + torch.cat([counts, loops], dim=1).log()).softmax(dim=1)
        return (attention[:, None] @ torch.cat([graphs.neighbours, graphs.entity[:, None]], dim=1))[:, 0]

    def forward(self, entity: Tensor, neighbourhood: Tensor) -> Tensor:
        """(classes, token width)"""
        return self.output(entity + neighbourhood).tanh()

    def feature_tier_loss(self, entity: Tensor, neighbourhood: Tensor, uniform: Tensor) -> Tensor:
        """The mean squared correlation between different features of two views. `uniform` is the noise."""
        distorted = neighbourhood + _DISTORTION * neighbourhood.sign() * F.normalize(uniform)
        return off_diagonal(correlation(self(entity, neighbourhood), self(entity, distorted))).square().mean()


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """(features, features): the cosine, over classes, of each pair of features."""
    return F.normalize(first, dim=0).T @ F.normalize(second, dim=0)


def off_diagonal(matrix: Tensor) -> Tensor:
    size = len(matrix)
    return matrix.flatten()[1:].view(size - 1, size + 1)[:, :-1]
