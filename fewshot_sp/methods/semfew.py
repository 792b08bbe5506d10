"""SemFew's alignment network (Zhang et al. 2024): a fixed feature and its class's text predict the centre.

A centre is estimated from an episode's images. The paper tunes the prediction's share for each number of
shots; here `fusion` is its share beside one example, and each further example counts as much as the first.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from episodes.settings import Fraction, Settings
from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.heads.prototype import cosine
from fewshot_sp.methods.method import Method, Setup


class SemFew(Method):
    needs = Needs(text="vectors")
    names = "required"

    class Options(Settings):
        hidden: PositiveInt = 4096
        fusion: Fraction = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.text_width
        width, hidden = setup.network.width, self.options.hidden
        self.align = nn.Sequential(
            nn.Linear(width + setup.text_width, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, width)
        )

    def centres(self, support: Support) -> Tensor:
        """(episodes, n, width): the centre that each example predicts."""
        assert support.text is not None
        return self.align(torch.cat([support.features.detach(), support.members.mT @ support.text], dim=2))

    def fit(self, support: Support) -> Classify:
        prototypes, fusion = support.means(support.features), self.options.fusion
        if support.text is not None:
            share = fusion / (fusion + (1 - fusion) * support.shots.clamp(min=1)) * support.text.any(dim=2)
            prototypes = prototypes.lerp(support.means(self.centres(support)), share[..., None])
        return lambda query: cosine(prototypes, query) / self.setup.settings.temperature

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        batch = support.extended(query, answers)
        errors = self.centres(batch) - batch.members.mT @ batch.means(batch.features.detach())
        real = batch.labels >= 0
        return (errors.abs().mean(dim=2) * real).sum() / real.sum()
