"""From features to predictions, and from predictions to an accuracy with its interval."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from episodes.sampler import Episodes
from fewshot_sp.evaluation.features import Prompts
from fewshot_sp.heads import Head

Embed = Callable[[Tensor, Prompts, int], Tensor]  # Indices, prompts, view → (prompts, images, features)

_FLOATS_AT_ONCE = {"cpu": 2**21, "other": 2**27}  # On a CPU, what an iterative head can keep in its cache.


class Interval(NamedTuple):
    mean: float
    ci95: float


def episode_logits(
    embed: Embed, episodes: Episodes, text: Tensor | None, head: Head, views: int = 1
) -> Tensor:
    """(episodes, queries, ways). Queries get the plain network's features; only support images meet text."""
    drawn, places = torch.cat([episodes.query, episodes.support.flatten(1)], dim=1).unique(
        return_inverse=True
    )
    supports, support_places = episodes.support.unique(return_inverse=True)
    features = embed(drawn, [None] if text is None else [None, text], 0)
    plain, first_view = features[0], features[-1][torch.searchsorted(drawn, supports)]
    support = torch.stack(
        [first_view, *(embed(supports, [text], view)[0] for view in range(1, views))], dim=1
    )

    query_places = places[:, : episodes.query.shape[1]]
    floats = (support_places[0].numel() * views + query_places.shape[1]) * plain.shape[1]
    at_once = max(1, _FLOATS_AT_ONCE.get(plain.device.type, _FLOATS_AT_ONCE["other"]) // floats)
    parts = zip(support_places.split(at_once), query_places.split(at_once), strict=True)
    return torch.cat([head(support[shown].flatten(2, 3), plain[asked]).cpu() for shown, asked in parts])


def accuracies(logits: Tensor, episodes: Episodes) -> Tensor:
    """Each episode's, in percent."""
    return 100 * (logits.argmax(dim=2) == episodes.answers).double().mean(dim=1)


def interval(values: Tensor) -> Interval:
    """The mean, and the half-width of its 95% confidence interval."""
    return Interval(values.mean().item(), 1.96 * values.std().item() / len(values) ** 0.5)
