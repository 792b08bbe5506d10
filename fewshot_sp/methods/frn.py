"""FRN (Wertheimer et al. 2021): how well ridge regression on a class's patches reconstructs a query's."""

import math

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.methods.method import Method, Setup


class Frn(Method):
    needs = Needs(readout="patches")

    class Options(Settings):
        orthogonality: NonNegativeFloat = 0.03  # The weight of the loss on the patches of different classes.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.alpha, self.beta = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.log_scale = nn.Parameter(torch.tensor(-math.log(setup.settings.temperature)))

    def fit(self, support: Support) -> Classify:
        grouped, real = support.by_class(support.features)
        patches, width = grouped.shape[3:]
        pool = (grouped * real[..., None, None]).flatten(2, 3) / width**0.5  # (episodes, ways, rows, width)
        penalty = real.sum(dim=2)[..., None, None] * patches / width * self.alpha.exp() + 1e-6
        is_short = pool.shape[2] < width  # Then the system among its rows is the smaller.
        gram = pool @ pool.mT if is_short else pool.mT @ pool
        inverse, _ = torch.linalg.inv_ex(gram + penalty * torch.eye(gram.shape[2], device=gram.device))
        # ‖q‖² − ‖ρ q H − q‖² is a quadratic form in q, so no reconstruction need be made.
        rho, hat = self.beta.exp(), inverse @ gram
        form = (2 * rho * (inverse if is_short else hat)) - rho**2 * hat @ (inverse if is_short else hat)

        def classify(query: Tensor) -> Tensor:
            rows = query.flatten(1, 2)[:, None] / width**0.5
            projected = rows @ pool.mT if is_short else rows
            errors = rows.square().sum(dim=3) - (projected @ form * projected).sum(dim=3)
            return -self.log_scale.exp() * errors.unflatten(2, query.shape[1:3]).mean(dim=3).mT

        return classify

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        units = F.normalize(support.features, dim=3).flatten(1, 2)
        labels = support.labels[..., None].expand(support.features.shape[:3]).flatten(1)
        pairs = (labels[..., None] > labels[:, None]) & (labels[:, None] >= 0)
        overlap = ((units @ units.mT).square() * pairs).sum(dim=(1, 2)).mean()
        return super().loss(support, query, answers) + self.options.orthogonality * overlap
