"""The names head: a Gaussian process whose prior mean is a vision-language model's answer from the names.

So the examples explain only what the names leave over, and names count as far as they fit the examples.
docs/results.md says how the constants were chosen.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_sp.heads.interface import Classify, Head, Needs, Support
from fewshot_sp.heads.kernel import Regression, Standardiser

_LABEL_LOGIT = 11.0  # What an example's label stands for.
_USELESS_NAMES = 0.5  # The prior probability that the names say nothing.
_RARE_BONUS = 2.2  # Over 1 + a class's examples, since regression under-predicts small classes.
_NOVELTY_BONUS = 0.55  # To a class with only a name, for each deviation of a photo from the examples.
_SHARPNESS, _SHARPNESS_SPREAD = 0.9, 0.5  # The log-normal prior of the inverse temperature.
_NOVELTY_SHARE = 0.5  # The pooled features' share in telling strangers, for which texture always matters.
_SPREAD, _SPREAD_PHOTOS = 0.35, 10.0  # The prior deviation of known photos' log variance, and its weight.
# A class's only example is held out against other classes, further off.
_LONE_SHIFT, _LONE_WEIGHT = 0.3, 0.25
_NAME_LOGIT, _NAME_SPREAD = -4.0, 3.0  # A known photo's best logit from the names alone.
# CLIP has no bias, so nothing says where "no match" lies. Its usual match is a logit of 26.
_CLIP_BIAS = -30.0
_FAR = 1e4  # Stands for infinity, and stays finite in arithmetic.


class Names(Head):
    needs = Needs(readout="layers", text="shared", examples=False)
    usual_scale = 1

    def fit(self, support: Support) -> Classify:
        return Process(support).logits


class Process:
    """Its logits are calibrated, and it also tells how typical of the support a query is."""

    held_out: Tensor  # (episodes, n, ways): each example's logits when the others classify it

    def __init__(self, support: Support) -> None:
        labels, space = support.members.mT, support.space
        real, self.counts = labels.sum(dim=2, keepdim=True), labels.sum(dim=1, keepdim=True)
        total = real.sum(dim=1, keepdim=True)
        self.standardise = Standardiser(support.plain, real, space.widths)
        points, width = self.standardise(support.plain) * real, self.standardise.widths[0]
        text = points.new_zeros(len(points), support.ways, width) if support.text is None else support.text
        self.text, named = F.normalize(text, dim=2).mT, text.any(dim=2)[:, None]
        self.text_scale, self.text_bias = 1 / (space.temperature or 1), space.bias or _CLIP_BIAS
        self.name_only = named & (self.counts == 0)

        cosines = self._cosines(points)
        self.trust = self._trust(cosines, labels).where(total > 0, self.text_scale)
        targets = _LABEL_LOGIT * (labels - self.counts / total.clamp(min=1)) * real
        self.regression = Regression(points, targets - self.trust * cosines, total[:, 0])
        self.bias = (_RARE_BONUS / (1 + self.counts)).where(named | (self.counts > 0), -_FAR)
        held_out = self.regression.held_out + self.trust * cosines + self.bias

        self.standardise_evenly = Standardiser(support.plain, real, space.widths, _NOVELTY_SHARE)
        self.coverage = Regression(self.standardise_evenly(support.plain) * real, targets, total[:, 0])
        others = self.counts - labels  # How many examples of each class remain when one is held out.
        is_lone = (labels * (others == 0)).sum(dim=2)
        novelty = _log_variance(self.coverage.held_out_variance, held_out, others) - _LONE_SHIFT * is_lone
        has_pairs = total[:, 0] > 1
        centre, self.spread = _normal_fit(novelty, (real[..., 0] - (1 - _LONE_WEIGHT) * is_lone) * has_pairs)
        # Beside one example no photo is strange, and beside none only the names can make one familiar.
        self.centre = centre.where(has_pairs, _FAR).where(total[:, 0] > 0, -_FAR)
        self.novelty_bonus = _NOVELTY_BONUS * self.name_only * (total > 1)
        held_out = self._with_novelty(held_out, (novelty - self.centre) / self.spread)

        steps = torch.linspace(-3, 3, 25, device=points.device)
        grid, usable = _SHARPNESS * (_SHARPNESS_SPREAD * steps).exp(), labels * (self.counts > 1)
        self.sharpness = _posterior_mean(grid, -steps.square() / 2, held_out, usable).where(total > 0, 1)
        self.held_out = self.sharpness * held_out

    def logits(self, query: Tensor) -> Tensor:
        """(episodes, n, ways)"""
        return self.sharpness * self._with_novelty(*self._answer(query))

    def typicality(self, query: Tensor) -> Tensor:
        """(episodes, n): about standard normal for photos of the known classes, and lower for others."""
        cosines = F.normalize(query[..., : self.text.shape[1]], dim=2) @ self.text
        by_name = (self.text_scale * cosines + self.text_bias - _NAME_LOGIT) / _NAME_SPREAD
        return torch.maximum(-self._answer(query)[1], by_name.where(self.name_only, -_FAR).amax(dim=2))

    def _answer(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and how many deviations further from the examples each query is than a known photo."""
        points = self.standardise(query)
        logits = points @ self.regression.weights + self.trust * self._cosines(points) + self.bias
        variance = self.coverage.variance(self.standardise_evenly(query))
        return logits, (_log_variance(variance, logits, self.counts) - self.centre) / self.spread

    def _cosines(self, points: Tensor) -> Tensor:
        """To each name, less those of the examples' mean."""
        return (points / self.standardise.scale)[..., : self.text.shape[1]] @ self.text

    def _trust(self, cosines: Tensor, labels: Tensor) -> Tensor:
        """The names' inverse temperature, up to the model's own, by how well they label the examples."""
        grid = torch.linspace(0, self.text_scale, 33, device=cosines.device)
        prior = torch.where(grid == 0, _USELESS_NAMES, (1 - _USELESS_NAMES) / (len(grid) - 1))
        return _posterior_mean(grid, prior.log(), cosines, labels)

    def _with_novelty(self, logits: Tensor, deviations: Tensor) -> Tensor:
        return logits + deviations.clamp(-3, 3)[..., None] * self.novelty_bonus


def _posterior_mean(grid: Tensor, log_prior: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Of the multiplier in softmax(multiplier × logits), as (episodes, 1, 1)."""
    evidence = [((value * logits).log_softmax(dim=2) * labels).sum(dim=(1, 2)) for value in grid]
    return ((torch.stack(evidence, dim=1) + log_prior).softmax(dim=1) @ grid).view(-1, 1, 1)


def _log_variance(variance: Tensor, logits: Tensor, counts: Tensor) -> Tensor:
    """Over 1 + 1 / the likeliest class's examples, which makes it alike for classes of any size."""
    likeliest = logits.where(counts > 0, -_FAR).argmax(dim=2, keepdim=True)
    count = counts.expand_as(logits).gather(2, likeliest)[..., 0].clamp(min=1)
    return (variance.clamp(min=1e-4) * count / (count + 1)).log()


def _normal_fit(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The predictive mean and deviation. Only the far side counts, since near-copies stretch the near one."""
    count = weights.sum(dim=1, keepdim=True)
    mean = (weights * values).sum(dim=1, keepdim=True) / count.clamp(min=_LONE_WEIGHT)
    squares = 2 * (weights * (values - mean).clamp(min=0).square()).sum(dim=1, keepdim=True)
    variance = (squares + _SPREAD_PHOTOS * _SPREAD**2) / (count + _SPREAD_PHOTOS)
    return mean, (variance * (1 + 1 / count.clamp(min=1))).sqrt()
