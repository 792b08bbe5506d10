"""Nearness to each class's mean."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads.interface import Classify, Head, Needs, Support
from fewshot_sp.heads.space import class_spread, project, whitening_matrix

Transform = Callable[[Tensor], Tensor]


def cosine(centres: Tensor, query: Tensor) -> Tensor:
    """`centres` (episodes, ways, width) and `query` (episodes, n, width) → (episodes, n, ways)"""
    return F.normalize(query, dim=-1) @ F.normalize(centres, dim=-1).mT


def euclidean(centres: Tensor, query: Tensor) -> Tensor:
    """Minus the squared distance, less the part that every class shares."""
    return 2 * query @ centres.mT - centres.square().sum(dim=2)[:, None]


METRICS = {"cosine": cosine, "euclidean": euclidean}


class Prototype(Head):
    """The cosine to each class's mean. A subclass may move the points first, or measure otherwise."""

    metric = "cosine"

    def points(self, support: Support) -> tuple[Tensor, Transform]:
        """The examples as this head places them (episodes, n, width), and what places a query likewise."""
        return support.features, lambda query: query

    def fit(self, support: Support) -> Classify:
        points, place = self.points(support)
        centres = support.means(points)
        return lambda query: METRICS[self.metric](centres, place(query))


class Euclidean(Prototype):
    metric = "euclidean"


class SimpleShot(Euclidean):
    """Wang et al. 2019: centred on the base classes, and normalised."""

    needs = Needs(base_statistics=True)

    def points(self, support: Support) -> tuple[Tensor, Transform]:
        base = support.base

        def place(features: Tensor) -> Tensor:
            return F.normalize(F.normalize(features, dim=-1) - base.mean, dim=-1)

        return place(support.features), place


class Whitened(Prototype):
    """With no base classes, the support itself gives the centre, and how one class's images differ."""

    needs = Needs(plain_views=True)
    usual_scale = 20

    def points(self, support: Support) -> tuple[Tensor, Transform]:
        units, members = F.normalize(support.plain, dim=-1), support.members
        whitening = whitening_matrix(class_spread(units, members)[1], 0.5)
        mean = F.normalize(members.sum(dim=1, keepdim=True), p=1, dim=2) @ units
        if support.text is not None:  # Prompts were trained to meet uncentred queries.
            mean = 0 * mean
        return project(support.features, mean, whitening), lambda query: project(query, mean, whitening)
