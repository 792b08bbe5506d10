"""Any head, fitted to one support set, with probabilities and "none of these". No query takes part."""

from collections.abc import Callable
from statistics import NormalDist

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError
from fewshot_sp.heads.interface import Classify, Head, Support
from fewshot_sp.heads.names import Names, Process
from fewshot_sp.heads.scoring import fitted

KEEP_KNOWN = 0.95
_MAX_FOLDS = 10


class Decision:
    """The support's images are held out in turn, which gives the temperature and what a known photo is like.

    Args:
        support: A batch of one episode.
        pool: Turns features (images, *feature) into vectors, if they are not.
    """

    classify: Classify
    held_out: Tensor  # (images, ways): each support image's probabilities when the others classify it
    is_held_out: Tensor  # (images): a class's only image cannot take part

    def __init__(self, head: Head, support: Support, pool: Callable[[Tensor], Tensor]) -> None:
        images = slice(None, None, support.views)
        self.pool, self.scale, labels = pool, 1.0, support.labels[0, images]
        self.is_held_out = support.shots[0, labels] > 1
        if type(head) is Names and support.views == 1:  # It has both in closed form.
            self.process = Process(support)
            self.classify, logits = self.process.logits, self.process.held_out[0]
        else:
            plain = pool(support.plain[0, images])[None]
            self.process = Process(Support(plain, plain, labels[None], support.ways, space=support.space))
            self.classify, logits = fitted(head, support), _held_out(head, support, self.is_held_out)
            usual = head.usual_scale or _unit_scale(self.classify(support.plain[:, images])[0])
            self.scale = _scale(logits[self.is_held_out], labels[self.is_held_out], usual)
        self.held_out = (self.scale * logits).softmax(dim=1)

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (images, classes), and familiarity (images), from 0 to about 1 when typical."""
        probabilities = (self.scale * self.classify(features[None])[0]).softmax(dim=1)
        return probabilities, _familiarity(self.process.typicality(self.pool(features)[None])[0])

    def threshold(self, keep_known: float | None = None) -> float:
        """The familiarity that about this share of known photos reach."""
        share = KEEP_KNOWN if keep_known is None else keep_known
        if not 0 < share < 1:
            raise UserError(
                f"--keep-known takes a share between 0 and 1, such as {KEEP_KNOWN}, not {share:g}."
            )
        return _familiarity(torch.tensor(NormalDist().inv_cdf(1 - share))).item()


def _familiarity(deviations: Tensor) -> Tensor:
    return 2 * (deviations / 2).sigmoid()


def _held_out(head: Head, support: Support, can_leave: Tensor) -> Tensor:
    """Logits (images, ways). One image of each class is left out at a time, or a tenth of a larger class."""
    labels, plain = support.labels[0, :: support.views], support.plain[:, :: support.views]
    ranks = (support.members[0, :, :: support.views].cumsum(dim=1) - 1).gather(0, labels[None])[0]
    folds = torch.where(can_leave, ranks.long() % _MAX_FOLDS, -1)
    logits = plain.new_zeros(len(labels), support.ways)
    for fold in folds[can_leave].unique():
        kept = (folds != fold).repeat_interleave(support.views)
        others = support._replace(
            features=support.features[:, kept], plain=support.plain[:, kept], labels=support.labels[:, kept]
        )
        logits[folds == fold] = fitted(head, others)(plain[:, folds == fold])[0].float()
    return logits


def _unit_scale(logits: Tensor) -> float:
    """For a head that does not say: what gives its logits on the support a deviation of 3."""
    return 3 / max(logits.std(dim=1).mean().item(), 1e-12) if len(logits) else 1


def _scale(logits: Tensor, labels: Tensor, usual: float) -> float:
    """The most probable inverse temperature. Platt's soft targets keep it finite when all is right."""
    steps = torch.linspace(-4, 3, 141, device=logits.device)
    doubt = 1 / (len(labels) + 2)
    losses = [
        F.cross_entropy(usual * step.exp() * logits, labels, reduction="sum", label_smoothing=doubt)
        + step**2 / 2
        for step in steps
    ]
    return usual * steps[torch.stack(losses).argmin()].exp().item()
