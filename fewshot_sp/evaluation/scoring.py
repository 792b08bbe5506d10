"""From features to predictions, and from predictions to an accuracy with its interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from episodes.sampler import Episodes
from fewshot_sp.evaluation.features import Prompts, prompts_for
from fewshot_sp.heads import EpisodeFeatures, Head

Embed = Callable[[Tensor, Prompts, int], Tensor]  # Indices, prompts, view → (prompts, images, features)

_FLOATS_AT_ONCE = {"cpu": 2**22, "other": 2**27}  # On a CPU, what an iterative head can keep in its cache.


class Interval(NamedTuple):
    mean: float
    ci95: float


@dataclass(frozen=True)
class FeatureTable:
    """The features of each distinct image that some episodes draw."""

    indices: Tensor  # Sorted.
    plain: Tensor  # (images, views, width)
    prompted: Tensor  # The same; each image is prompted with its own class, and serves only as support.
    text: Tensor | None  # (classes, text width)

    @classmethod
    def of(
        cls, embed: Embed, episodes: Episodes, text: Tensor | None, views: int = 1, plain_views: bool = True
    ) -> "FeatureTable":
        """Without `plain_views`, further views are only embedded prompted, as most heads need."""
        indices = torch.cat([episodes.query, episodes.support.flatten(1)], dim=1).unique()
        supports, prompts = episodes.support.unique(), prompts_for(text)
        features = embed(indices, prompts, 0)[:, :, None].repeat(1, 1, views, 1)
        wanted = slice(0 if plain_views else -1, None)
        for view in range(1, views):
            features[wanted, torch.searchsorted(indices, supports), view] = embed(
                supports, prompts[wanted], view
            )
        return cls(indices, features[0], features[-1], text)

    def gather(self, episodes: Episodes) -> EpisodeFeatures:
        shown, asked = (
            torch.searchsorted(self.indices, each.contiguous()) for each in (episodes.support, episodes.query)
        )
        support = self.prompted[shown].flatten(2, 3)
        plain = support if self.text is None else self.plain[shown].flatten(2, 3)
        text = None if self.text is None else self.text[episodes.classes]
        return EpisodeFeatures(support, self.plain[asked, 0], plain, text, episodes.support.shape[2])

    @torch.no_grad()
    def logits(self, episodes: Episodes, head: Head) -> Tensor:
        """(episodes, queries, ways)"""
        _, views, width = self.plain.shape
        floats = (episodes.support[0].numel() * views + episodes.query.shape[1]) * width
        step = max(1, _FLOATS_AT_ONCE.get(self.plain.device.type, _FLOATS_AT_ONCE["other"]) // floats)
        parts = (episodes[start : start + step] for start in range(0, len(episodes), step))
        return torch.cat([head(self.gather(part)).cpu() for part in parts])


def accuracies(logits: Tensor, episodes: Episodes) -> Tensor:
    """Each episode's, in percent."""
    return 100 * (logits.argmax(dim=2) == episodes.answers).double().mean(dim=1)


def interval(values: Tensor) -> Interval:
    """The mean, and the half-width of its 95% confidence interval."""
    return Interval(values.mean().item(), 1.96 * values.std().item() / len(values) ** 0.5)
