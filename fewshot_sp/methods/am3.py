"""AM3 (Xing et al. 2019): a prototype mixes a class's mean with its name, in a share that the name sets."""

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from episodes.settings import Fraction, Settings
from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.heads.prototype import METRICS
from fewshot_sp.methods.method import Method, Setup


class Am3(Method):
    needs = Needs(text="vectors")
    names = "required"

    class Options(Settings):
        hidden: PositiveInt = 300
        dropout: Fraction = 0.7
        name_loss: NonNegativeFloat = 1  # The weight of a loss on the names' places alone.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.text_width
        self.place, self.gate = (
            self._mlp(setup.text_width, setup.network.width),
            self._mlp(setup.network.width, 1),
        )

    def fit(self, support: Support) -> Classify:
        settings, prototypes = self.setup.settings, support.means(support.features)
        if support.text is not None:
            named = self.place(support.text)
            share = (1 - self.gate(named).sigmoid()) * support.text.any(dim=2, keepdim=True)
            prototypes = prototypes.lerp(named, share)
        return lambda query: METRICS[settings.metric](prototypes, query) / settings.temperature

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        """Beside pre-trained features the gate soon shuts, and without this the names then never learn."""
        loss, settings = super().loss(support, query, answers), self.setup.settings
        logits = METRICS[settings.metric](self.place(support.text), query) / settings.temperature
        return loss + self.options.name_loss * F.cross_entropy(logits.mT, answers)

    def _mlp(self, inputs: int, outputs: int) -> nn.Module:
        hidden, dropout = self.options.hidden, self.options.dropout
        return nn.Sequential(
            nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs)
        )
