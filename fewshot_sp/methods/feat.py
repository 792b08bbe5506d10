"""FEAT (Ye et al. 2020): one layer of self-attention adapts an episode's prototypes to each other."""

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from episodes.settings import Fraction, Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import METRICS
from fewshot_sp.methods.method import Method, Setup


class Feat(Method):
    class Options(Settings):
        balance: NonNegativeFloat = 0.1  # The weight of the contrastive loss.
        dropout: Fraction = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = setup.network.width
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.dropout, self.norm = nn.Dropout(self.options.dropout), nn.LayerNorm(width)
        for weight in self.out.parameters():  # So training starts from the pre-trained prototypes.
            nn.init.zeros_(weight)

    def adapt(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        """`vectors` (episodes, n, width) attend to each other, where `mask` (episodes, n, n) allows."""
        query, key, value = self.qkv(vectors).chunk(3, dim=2)
        mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout_p=0.1 * self.training)
        return self.norm(vectors + self.dropout(self.out(mixed)))

    def fit(self, support: Support) -> Classify:
        prototypes = self.adapt(support.means(support.features))
        return lambda query: self._logits(prototypes, query)

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        """Each image must also be nearest to the centre of its class's images, adapted among themselves."""
        batch = support.extended(query, answers)
        centres = batch.means(self.adapt(batch.features, batch.labels[:, None] == batch.labels[..., None]))
        contrast = F.cross_entropy(self._logits(centres, batch.features).mT, batch.labels, ignore_index=-1)
        return super().loss(support, query, answers) + self.options.balance * contrast

    def _logits(self, centres: Tensor, query: Tensor) -> Tensor:
        return METRICS[self.setup.settings.metric](centres, query) / self.setup.settings.temperature
