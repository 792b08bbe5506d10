"""ANIL (Raghu et al. 2020): MAML whose inner loop adapts only the linear classifier.

The classifier starts from zero, as in Meta-Dataset's MAML (Triantafillou et al. 2020), so that it suits any
number of classes in any order. `learn_classifier` meta-learns a row for each training way, as the papers do.
"""

import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from episodes.errors import UserError
from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.methods.method import Method, Setup


class Anil(Method):
    class Options(Settings):
        steps: PositiveInt = 5
        test_steps: PositiveInt | None = None
        lr: PositiveFloat = 0.1
        first_order: bool = False
        learn_classifier: bool = False
        lr_per_way: bool = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.options.learn_classifier:  # The last column is the bias.
            self.classifier = nn.Linear(setup.network.width + 1, setup.settings.ways, bias=False).weight

    @property
    def steps(self) -> int:
        return self.options.steps if self.training else self.options.test_steps or self.options.steps

    def fit(self, support: Support) -> Classify:
        classifier = self.fit_classifier(support, support.features, self.steps)
        return lambda query: linear(query, classifier)

    def fit_classifier(self, support: Support, features: Tensor, steps: int) -> Tensor:
        """(episodes, ways, width + 1), after that many steps on `features` (episodes, n, width)."""
        classifier, shares = self.first_classifier(support), targets(support)
        features = F.pad(features, (0, 1), value=1)
        weights = shares.sum(dim=2, keepdim=True)
        for _ in range(steps):
            # The cross-entropy's gradient, which written out takes a fraction of the time.
            gradient = ((features @ classifier.mT).softmax(dim=2) * weights - shares).mT @ features
            classifier = self.stepped(classifier, self.way_ratio(support) * gradient)
        return classifier

    def way_ratio(self, support: Support) -> float:
        """A row's gradient is a mean over all classes, so among fewer than in training it would overshoot."""
        return support.ways / self.setup.settings.ways if self.options.lr_per_way else 1

    def first_classifier(self, support: Support) -> Tensor:
        if not self.options.learn_classifier:
            return support.features.new_zeros(len(support.labels), support.ways, self.setup.network.width + 1)
        if support.ways > len(self.classifier):
            raise UserError(f"With learn_classifier, this run takes at most {len(self.classifier)} classes.")
        return self.classifier[: support.ways].expand(len(support.labels), -1, -1)

    def stepped(self, weight: Tensor, gradient: Tensor) -> Tensor:
        keeps_graph = self.training and not self.options.first_order
        return weight.sub(gradient if keeps_graph else gradient.detach(), alpha=self.options.lr)


def linear(features: Tensor, classifier: Tensor) -> Tensor:
    return features @ classifier[..., :-1].mT + classifier[..., None, :, -1]


def targets(support: Support) -> Tensor:
    """(episodes, n, ways): one-hot labels over the number of examples, and zero for padding."""
    members = support.members.mT.to(support.features.dtype)
    return members / members.sum(dim=(1, 2), keepdim=True)
