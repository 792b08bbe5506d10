"""From support features to a calibrated decision. No query takes part."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads import EpisodeFeatures
from fewshot_sp.heads.aligned import AlignedHead
from fewshot_sp.heads.space import FittedSpace, class_spread, project, whitening_matrix

_MAX_FOLDS = 10
_USUAL_SCALE = 20.0  # The prior on the inverse temperature, which held-out support images then correct.
_WHITENING = 0.5


class Support(NamedTuple):
    plain: Tensor  # (images, width)
    prompted: Tensor
    labels: Tensor
    text: Tensor | None  # (classes, text width)

    def only(self, kept: Tensor) -> "Support":
        return Support(self.plain[kept], self.prompted[kept], self.labels[kept], self.text)


class HeldOut(NamedTuple):
    """How each support image fares when the others classify it. A class's only image cannot take part."""

    indices: Tensor
    probabilities: Tensor


class Decision(FittedSpace):
    """Measures cosines about two centres: the first tells the classes apart, the second judges familiarity.

    Centring on the support spreads out classes that all look alike, but hides how far off a stranger is.
    """

    mean: Tensor  # (2, 1, width)
    prototypes: Tensor  # (2, classes, width)
    typical: Tensor  # The cosine that a new image of each class can expect.
    scale: Tensor
    threshold: Tensor  # The familiarity below which an image is none of these; NaN if unknown.

    def cosines(self, features: Tensor) -> Tensor:
        return self.space(features) @ self.prototypes.mT

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (images, classes), and familiarity (images)."""
        cosines, nearness = self.cosines(features).unbind()
        return (self.scale * cosines).softmax(dim=1), _familiarity(nearness, self.typical)


def _familiarity(cosines: Tensor, typical: Tensor) -> Tensor:
    """The cosine to the nearest class, as a share of what is typical there: some classes are looser."""
    return (cosines / typical).gather(1, cosines.argmax(dim=1, keepdim=True))[:, 0]


def fit_decision(support: Support, head: AlignedHead | None) -> tuple[Decision, HeldOut]:
    counts = support.labels.bincount()
    ranks = (F.one_hot(support.labels).cumsum(dim=0) - 1).gather(1, support.labels[:, None])[:, 0]
    folds = torch.where(counts[support.labels] > 1, ranks % _MAX_FOLDS, -1)
    both = torch.zeros(2, len(folds), len(counts))
    for fold in folds[folds >= 0].unique():
        others = Decision(_geometry(support.only(folds != fold), head))
        both[:, folds == fold] = others.cosines(support.plain[folds == fold])
    indices = (folds >= 0).nonzero()[:, 0]
    (cosines, nearness), labels = both[:, indices], support.labels[indices]

    usual = head.blend(int(counts.median()), support.text is not None)[1] if head else _USUAL_SCALE
    scale, typical = _scale(cosines, labels, usual), _typical(nearness, labels)
    held_out = {"scale": scale, "typical": typical, "threshold": _threshold(nearness, typical, labels)}
    decision = Decision(_geometry(support, head) | held_out)
    return decision, HeldOut(indices, (scale * cosines).softmax(dim=1))


def _geometry(support: Support, head: AlignedHead | None) -> dict[str, Tensor]:
    members = [support.labels == label for label in range(int(support.labels.max()) + 1)]
    if head:
        prototypes = _aligned_prototypes(support, members, head).repeat(2, 1, 1)
        return {"mean": head.mean.repeat(2, 1, 1), "whitening": head.whitening, "prototypes": prototypes}
    # With no base classes, the support images give the centre, and how a class's images differ.
    units = F.normalize(support.plain)
    whitening = whitening_matrix(class_spread(units, support.labels)[1], _WHITENING)
    mean = torch.zeros(2, 1, units.shape[1])
    if support.text is None:  # Prompts were trained to meet uncentred queries.
        mean[0] = units.mean(dim=0)
    points = project(support.prompted, mean, whitening)
    prototypes = F.normalize(torch.stack([points[:, each].mean(dim=1) for each in members], dim=1), dim=2)
    return {"mean": mean, "whitening": whitening, "prototypes": prototypes}


def _aligned_prototypes(support: Support, members: list[Tensor], head: AlignedHead) -> Tensor:
    prototypes, counts = torch.empty(len(members), len(head.mean)), support.labels.bincount()
    for shots in counts.unique().tolist():  # How far to trust the text depends on it.
        chosen = (counts == shots).nonzero()[:, 0]
        plain, prompted = (
            torch.stack([each[members[label]] for label in chosen])[None] for each in support[:2]
        )
        text = None if support.text is None else support.text[chosen][None]
        prototypes[chosen] = head.prototypes(EpisodeFeatures(prompted, plain[:, 0], plain, text, shots))[0]
    return prototypes


def _typical(cosines: Tensor, labels: Tensor) -> Tensor:
    """Each class's mean held-out cosine, leaning on all classes' while it has few images."""
    if not len(labels):
        return torch.ones(cosines.shape[1])
    members = F.one_hot(labels, cosines.shape[1])
    totals = (members * cosines).sum(dim=0)
    return ((totals + 2 * totals.sum() / len(labels)) / (members.sum(dim=0) + 2)).clamp(min=0.05)


def _scale(cosines: Tensor, labels: Tensor, usual: float) -> Tensor:
    """The most probable inverse temperature. Platt's soft targets keep it finite when all is right."""
    steps = torch.linspace(-4, 3, 141)
    doubt = 1 / (len(labels) + 2)
    losses = [
        F.cross_entropy(usual * step.exp() * cosines, labels, reduction="sum", label_smoothing=doubt)
        + step**2 / 2
        for step in steps
    ]
    return usual * steps[torch.stack(losses).argmin()].exp()


def _threshold(cosines: Tensor, typical: Tensor, labels: Tensor) -> Tensor:
    """Equally many deviations from a known image's familiarity, and from what it is without its class."""
    if len(labels) < 2:
        return torch.tensor(torch.nan)
    known, unknown = (
        _familiarity(each, typical) for each in (cosines, cosines.scatter(1, labels[:, None], -1))
    )
    spreads = torch.stack([unknown.std(), known.std()]) + 0.05  # A few images understate their spread.
    return (spreads[0] * known.mean() + spreads[1] * unknown.mean()) / spreads.sum()
