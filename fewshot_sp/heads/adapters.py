"""Two published ways to correct a vision-language model's zero-shot answer with a few examples."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads.interface import Classify, Head, Needs, Support

_STEPS, _EPSILON = 300, 1e-4  # ProLIP's, for Adam.


def _zero_shot_weights(support: Support) -> Tensor:
    """(episodes, width, ways), for unit features."""
    text, temperature = support.text, support.space.temperature
    if text is None or temperature is None:
        return support.plain.new_zeros(len(support.plain), support.plain.shape[2], support.ways)
    return F.normalize(text, dim=2).mT / temperature


class TipAdapter(Head):
    """Zhang et al. 2022, untrained: each example adds α·exp(−β·(1 − cosine)) to its class's logit."""

    needs = Needs(text="shared")
    usual_scale = 1

    def __init__(self, alpha: float = 1, beta: float = 5.5) -> None:
        self.alpha, self.beta = alpha, beta

    def fit(self, support: Support) -> Classify:
        weights, values = _zero_shot_weights(support), support.members.mT[:, :: support.views]
        keys = F.normalize(support.plain.unflatten(1, (-1, support.views)).mean(dim=2), dim=2)

        def classify(query: Tensor) -> Tensor:
            query = F.normalize(query, dim=2)
            return query @ weights + self.alpha * (self.beta * (query @ keys.mT - 1)).exp() @ values

        return classify


class ProLIP(Head):
    """Fahes et al. 2024, as their regularised linear adapter: a map of the features, held near the identity.

    Their main form tunes the image tower's last projection in the same way, and SigLIP has none.
    """

    needs = Needs(text="shared")
    usual_scale = 1

    def __init__(self, lr: float = 1e-4, penalty: float = 1) -> None:
        self.lr, self.penalty = lr, penalty  # The penalty is divided by the shots.

    def fit(self, support: Support) -> Classify:
        weights, members, features = _zero_shot_weights(support), support.members, support.plain.detach()
        present, real = members.any(dim=2)[:, None], members.sum(dim=1)
        # A class with no name starts from its examples' mean.
        centres = F.normalize(support.means(features), dim=2).mT / (support.space.temperature or 0.01)
        weights = weights.where(weights.any(dim=1, keepdim=True), centres).detach()
        penalty = self.penalty * present.sum(dim=(1, 2)) * support.views / real.sum(dim=1).clamp(min=1)
        change = features.new_zeros(len(features), len(weights[0]), len(weights[0]), requires_grad=True)

        def logits(points: Tensor) -> Tensor:
            return F.normalize(points + points @ change, dim=2) @ weights

        optimizer = torch.optim.Adam([change], eps=_EPSILON, fused=True)
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = self.lr * (1 + math.cos(math.pi * step / _STEPS)) / 2
            with torch.enable_grad():
                losses = -(logits(features).where(present, -1e4).log_softmax(dim=2) * members.mT).sum(dim=2)
                [slope] = torch.autograd.grad((losses * F.normalize(real, p=1)).sum(), change)
            change.grad = slope.addcmul_(change.detach(), 2 * penalty[:, None, None])
            optimizer.step()
        change.requires_grad_(False)
        return logits
