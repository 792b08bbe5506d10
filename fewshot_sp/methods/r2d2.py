"""R2-D2 (Bertinetto et al. 2019): ridge regression on the support, with a learnt penalty and scale.

The paper's learnt offset is the same for every class, so a softmax cancels it.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import nn

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.methods.method import Method, Setup


class R2D2(Method):
    class Options(Settings):
        penalty: PositiveFloat = 50  # At the start.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.log_penalty = nn.Parameter(torch.tensor(math.log(self.options.penalty)))
        self.log_scale = nn.Parameter(torch.tensor(-math.log(setup.settings.temperature)))

    def fit(self, support: Support) -> Classify:
        # The column of ones gives a bias. Woodbury's identity leaves a system of the support's size.
        examples = F.pad(support.features, (0, 1), value=1) * (support.labels >= 0)[..., None]
        penalty = self.log_penalty.exp() * torch.eye(examples.shape[1], device=examples.device)
        mixtures, _ = torch.linalg.solve_ex(examples @ examples.mT + penalty, support.members.mT)
        weights = self.log_scale.exp() * examples.mT @ mixtures
        return lambda query: query @ weights[:, :-1] + weights[:, -1:]
