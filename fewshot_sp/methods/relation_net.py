"""Relation networks (Sung et al. 2018): a small convolutional network scores a class's maps beside a query's.

The paper sums a class's maps. Their mean keeps classes of unequal sizes comparable.
"""

import math

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.methods.method import Method, Setup
from fewshot_sp.models.convnets import conv_norm


class RelationNet(Method):
    needs = Needs(readout="patches")

    class Options(Settings):
        channels: PositiveInt = 64
        hidden: PositiveInt = 8

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        channels, hidden = self.options.channels, self.options.hidden
        self.relation = nn.Sequential(
            *(*conv_norm(2 * setup.patch_width, channels), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()),
            *(*conv_norm(channels, channels), nn.AdaptiveMaxPool2d(1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, 1)),
        )

    def fit(self, support: Support) -> Classify:
        # The first convolution is linear, so each half of a pair passes through it once, and not once a pair.
        for_class, for_query = self.relation.get_parameter("0.weight").chunk(2, dim=1)
        classes = _convolved(support.means(support.features), for_class)

        def classify(query: Tensor) -> Tensor:
            pairs = _convolved(query, for_query)[:, :, None] + classes[:, None]
            return self.relation[1:](pairs.flatten(0, 2).permute(0, 3, 1, 2)).view(pairs.shape[:3])

        return classify

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        relations = self.fit(support)(query).sigmoid()
        return F.mse_loss(relations, F.one_hot(answers, support.ways).to(relations.dtype))


def _convolved(patches: Tensor, weight: Tensor) -> Tensor:
    """(episodes, n, patches, width) → (episodes, n, side, side, channels)"""
    maps = patches.flatten(0, 1).unflatten(1, (math.isqrt(patches.shape[2]), -1)).permute(0, 3, 1, 2)
    return F.conv2d(maps, weight, padding=1).permute(0, 2, 3, 1).unflatten(0, patches.shape[:2])
