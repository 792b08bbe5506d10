"""Meta DeepBDC (Xie et al. 2022): prototypes of the Brownian distance covariance between an image's channels.

The authors' reduction of the channels has a BatchNorm, which is left out since padding would enter it.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.heads.prototype import euclidean
from fewshot_sp.methods.method import Method, Setup


class DeepBdc(Method):
    needs = Needs(readout="patches")

    class Options(Settings):
        channels: PositiveInt = 128  # A backbone with more is reduced to these.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width, channels = setup.patch_width, self.options.channels
        self.reduce = nn.Sequential()
        if width > channels:
            self.reduce.extend([layer := nn.Linear(width, channels, bias=False), nn.ReLU()])
            nn.init.orthogonal_(layer.weight)
        self.log_scale = nn.Parameter(torch.zeros(()))

    def covariance(self, patches: Tensor) -> Tensor:
        """(episodes, n, patches, width) → the upper triangle of the doubly centred distances of channels."""
        channels = self.reduce(patches).mT * (self.log_scale.exp() / (2 * patches.shape[2])).sqrt()
        squares, ones = channels.square().sum(dim=3, keepdim=True), torch.ones_like(channels[..., :1])
        # One product gives ‖a‖² + ‖b‖² − 2 a·b.
        left, right = torch.cat([channels, squares, ones], 3), torch.cat([-2 * channels, ones, squares], 3)
        distances = ((left @ right.mT).relu() + 1e-5).sqrt()
        means = distances.mean(dim=3)
        means = means - means.mean(dim=2, keepdim=True) / 2
        rows, columns = torch.triu_indices(*distances.shape[2:], device=patches.device)
        centred = distances - means[..., None] - means[..., None, :]
        return centred.flatten(2).index_select(2, rows * distances.shape[2] + columns)

    def fit(self, support: Support) -> Classify:
        prototypes = support.means(self.covariance(support.features))
        is_one_shot = support.shots.amax(dim=1)[:, None, None] == 1  # The paper then takes inner products.

        def classify(query: Tensor) -> Tensor:
            query = self.covariance(query)
            logits = torch.where(is_one_shot, query @ prototypes.mT, euclidean(prototypes, query))
            return logits / self.setup.settings.temperature

        return classify
