"""Baseline++ (Chen et al. 2019): a cosine classifier of the base classes, and a new one for each support.

Episodes serve only as its batches. A new classifier starts at the class means, so that no answer is random.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import cosine
from fewshot_sp.methods.method import Method, Setup


class BaselinePlusPlus(Method):
    has_base_class_weights = True

    class Options(Settings):
        steps: NonNegativeInt = 100
        lr: PositiveFloat = 1e-3

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Only their directions count, and short rows turn quickly.
        self.classifier = nn.Parameter(1e-3 * torch.randn(setup.base_classes, setup.network.width))

    def fit(self, support: Support) -> Classify:
        examples, temperature = support.features.detach(), self.setup.settings.temperature
        weights, units = support.means(examples).requires_grad_(), F.normalize(examples, dim=2)
        shares = support.members / support.members.sum(dim=(1, 2), keepdim=True)
        optimizer = torch.optim.Adam([weights], self.options.lr, fused=True)
        for _ in range(self.options.steps):
            logits = weights @ units.mT / (temperature * weights.norm(dim=2, keepdim=True))
            [weights.grad] = torch.autograd.grad(-(logits.log_softmax(dim=1) * shares).sum(), weights)
            optimizer.step()
        return lambda query: cosine(weights.detach(), query) / temperature

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        assert support.base_classes is not None
        batch = support.extended(query, answers)
        classes = support.base_classes.gather(1, batch.labels.clamp(min=0)).masked_fill(batch.labels < 0, -1)
        logits = cosine(self.classifier, batch.features) / self.setup.settings.temperature
        return F.cross_entropy(logits.mT, classes, ignore_index=-1)
