"""What every trainable method is."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_sp.config.training import MetatrainSettings
from fewshot_sp.heads import Head, Support
from fewshot_sp.models import Network


class Setup(NamedTuple):
    """What a method is built from."""

    network: Network  # The learner holds its weights, and the method holds only its own.
    settings: MetatrainSettings
    text_width: int | None  # None without names.
    base_classes: int = 0  # How many training has.


class Method(nn.Module, Head):
    """A head that is trained on episodes, together with the network. `fit` is its adaptation.

    `needs` says what it reads. With the `images` readout it runs the network itself, and with any other its
    features do not depend on the episode, so that testing embeds each image once.
    """

    usual_scale = 1
    has_base_class_weights = False  # If so, `setup.base_classes` is stored with them.

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        """Of a batch of episodes, whose `query` (episodes, n, *feature) belong to the ways `answers`."""
        return F.cross_entropy(self.fit(support)(query).mT, answers)

    def default_head(self, shots: int | None, has_statistics: bool) -> str:
        """The head that `test` and `predict` use unless one is named. `predict` has no one count of shots."""
        return "method"
