"""What a head is given, and what it gives. A query's label is not among it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
from torch import Tensor

from fewshot_sp.models import Readout

if TYPE_CHECKING:
    from fewshot_sp.heads.base_statistics import BaseStatistics

Classify = Callable[[Tensor], Tensor]  # Queries (episodes, n, *feature) → logits (episodes, n, ways)


class Needs(NamedTuple):
    """What a head asks for, so that nothing else is computed."""

    readout: Readout = "pooled"
    views: int = 1  # Of each support image, unless `test.views` says otherwise.
    plain_views: bool = False  # Whether it reads `Support.plain` of the views past the first.
    # The run's text with the prompt that it drives, that text alone, or the backbone's own text tower's.
    text: Literal["prompt", "vectors", "shared"] = "prompt"
    base_statistics: bool = False
    examples: bool = True  # False if it can also place a class that has only a name.


class Space(NamedTuple):
    """What is known of the features."""

    widths: tuple[int, ...] = ()  # Of the kinds that lie end to end in the `layers` readout.
    temperature: float | None = None  # With shared text, a logit is the cosine over this,
    bias: float = 0  # plus this.
    base: "BaseStatistics | None" = None
    precision: str = "fp32"  # For a method that runs the network itself.


class Support(NamedTuple):
    """The labelled examples of a batch of episodes. Classes may be of any sizes, and in any order."""

    features: Tensor  # (episodes, n, *feature), prompted where there is a prompt
    plain: Tensor  # The same, without the prompt
    labels: Tensor  # (episodes, n): each example's way, or −1 for padding
    ways: int
    text: Tensor | None = None  # (episodes, ways, text width); zero for a class with no name
    views: int = 1  # An image's views are consecutive examples.
    space: Space = Space()
    base_classes: Tensor | None = None  # (episodes, ways): which each way is. Only training gives it.

    @classmethod
    def of_equal_classes(cls, features: Tensor, text: Tensor | None = None) -> "Support":
        """From `features` (episodes, ways, shots, *feature)."""
        episodes, ways, shots = features.shape[:3]
        labels = (torch.arange(ways * shots, device=features.device) // shots).expand(episodes, -1)
        return cls(features.flatten(1, 2), features.flatten(1, 2), labels, ways, text)

    @property
    def members(self) -> Tensor:
        """(episodes, ways, n): one where the example belongs to the way."""
        return (self.labels[:, None] == torch.arange(self.ways, device=self.labels.device)[:, None]).float()

    @property
    def shots(self) -> Tensor:
        """(episodes, ways): how many images each has."""
        return self.members.sum(dim=2).long() // self.views

    @property
    def base(self) -> "BaseStatistics":
        assert self.space.base is not None, "The head must declare Needs(base_statistics=True)."
        return self.space.base

    def means(self, values: Tensor) -> Tensor:
        """`values` (episodes, n, ...) → each class's mean (episodes, ways, ...)."""
        members = self.members
        shares = members / members.sum(dim=2, keepdim=True).clamp(min=1)
        return torch.einsum("ewn,en...->ew...", shares.to(values.dtype), values)

    def by_class(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """`values` (episodes, n, ...) → (episodes, ways, most, ...), and a mask that is False for repeats."""
        members = self.members
        counts = members.sum(dim=2, keepdim=True).long()
        slots = torch.arange(int(counts.max()), device=counts.device)
        places = members.argsort(dim=2, descending=True, stable=True).gather(2, slots % counts.clamp(min=1))
        return values[torch.arange(len(places), device=places.device)[:, None, None], places], slots < counts

    def extended(self, query: Tensor, answers: Tensor) -> "Support":
        """With labelled queries as further examples, for a training loss."""
        features, plain = (torch.cat([part, query], dim=1) for part in (self.features, self.plain))
        return self._replace(features=features, plain=plain, labels=torch.cat([self.labels, answers], dim=1))

    def without_examples(self) -> "Support":
        return self._replace(labels=torch.full_like(self.labels, -1))


class Head:
    """Fitted to a support set, it gives a classifier."""

    needs = Needs()
    usual_scale: float | None = None  # What its logits are likely to need multiplying by, before a softmax.

    def fit(self, support: Support) -> Classify:
        raise NotImplementedError


class EpisodeFeatures(NamedTuple):
    """A support set class by class, with its queries. A smaller class repeats its examples as padding."""

    support: Tensor  # (episodes, ways, shots × views, width), prompted where there is text
    query: Tensor  # (episodes, n, width), never prompted
    plain_support: Tensor  # As `support`, without the prompt
    text: Tensor | None  # (episodes, ways, text width)
    shots: int  # Of the largest class.
    mask: Tensor | None = None  # (episodes, ways, shots × views): False for the repeats


class FunctionHead(Head):
    """A head written as one function of `EpisodeFeatures`, which sees support and queries together."""

    def __init__(self, function: Callable[[EpisodeFeatures], Tensor]) -> None:
        self.function, self.needs = function, getattr(function, "needs", Needs(plain_views=True))

    def fit(self, support: Support) -> Classify:
        (prompted, mask), (plain, _) = support.by_class(support.features), support.by_class(support.plain)
        shots = mask.shape[2] // support.views
        return lambda query: self.function(EpisodeFeatures(prompted, query, plain, support.text, shots, mask))
