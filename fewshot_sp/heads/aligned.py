"""The aligned head: a prototype blended from the support images and from what their class's text predicts."""

import torch
from torch import Tensor

from fewshot_sp.heads.interface import Classify, Needs, Support
from fewshot_sp.heads.prototype import Prototype, Transform


class Aligned(Prototype):
    needs = Needs(plain_views=True, base_statistics=True, examples=False)
    usual_scale = 1

    def points(self, support: Support) -> tuple[Tensor, Transform]:
        """Each example stands at its class's prototype."""
        base = support.base
        return support.members.mT @ base.prototypes(support), base.place

    def fit(self, support: Support) -> Classify:
        base = support.base
        counts, places = support.shots.median(dim=1).values.clamp(min=1).unique(return_inverse=True)
        scales = torch.tensor([base.blend(shots, support.text is not None)[1] for shots in counts.tolist()])
        weights = scales.to(places.device)[places, None, None] * base.prototypes(support).mT
        return lambda query: base.place(query) @ weights
