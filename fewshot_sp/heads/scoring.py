"""From features to predictions, and from predictions to an accuracy with its interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from episodes.errors import UserError
from episodes.sampler import Episodes
from fewshot_sp.features import Embed, prompts_for
from fewshot_sp.heads.interface import Classify, Head, Needs, Space, Support

_FLOATS_AT_ONCE = {"cpu": 2**22, "other": 2**27}  # On a CPU, what an iterative head can keep in its cache.


class Interval(NamedTuple):
    mean: float
    ci95: float


@dataclass(frozen=True)
class FeatureTable:
    """The features of each distinct image that some episodes draw."""

    indices: Tensor  # Sorted.
    plain: Tensor  # (images, views, *feature)
    prompted: Tensor  # The same; each image is prompted with its own class, and serves only as support.
    text: Tensor | None = None  # (classes, text width)
    space: Space = Space()  # noqa: RUF009 (a tuple)

    @classmethod
    def of(
        cls, embed: Embed, support: Tensor, query: Tensor, text: Tensor | None, needs: Needs, space: Space
    ) -> "FeatureTable":
        """What a head with those `needs` asks of the images whose indices are in `support` and `query`."""
        indices, supports = torch.cat([query.flatten(), support.flatten()]).unique(), support.unique()
        prompts = prompts_for(text if needs.text == "prompt" else None)
        first = embed(indices, prompts, 0)
        features = (
            first[:, :, None].repeat_interleave(needs.views, dim=2) if needs.views > 1 else first[:, :, None]
        )
        wanted = slice(0 if needs.plain_views else -1, None)
        for view in range(1, needs.views):
            features[wanted, torch.searchsorted(indices, supports), view] = embed(
                supports, prompts[wanted], view
            )
        return cls(indices, features[0], features[-1], text, space)

    def support(self, images: Tensor, labels: Tensor, classes: Tensor) -> Support:
        """`images` and their ways `labels` are (episodes, n), and the ways' `classes` (episodes, ways)."""
        rows, views = torch.searchsorted(self.indices, images.contiguous()), self.plain.shape[1]
        prompted = self.prompted[rows].flatten(1, 2)
        is_prompted = self.plain.data_ptr() != self.prompted.data_ptr()
        plain = self.plain[rows].flatten(1, 2) if is_prompted else prompted
        labels = labels.repeat_interleave(views, dim=1).to(plain.device)
        text = None if self.text is None else self.text[classes]
        return Support(prompted, plain, labels, classes.shape[1], text, views, self.space)

    def gather(self, episodes: Episodes) -> tuple[Support, Tensor]:
        """The support, and the queries (episodes, n, *feature)."""
        support = self.support(episodes.support.flatten(1), episodes.labels, episodes.classes)
        return support, self.plain[torch.searchsorted(self.indices, episodes.query.contiguous()), 0]

    def batches(self, episodes: Episodes, head: Head) -> Iterator[tuple[Episodes, Tensor]]:
        """Some episodes at a time, with their logits (episodes, queries, ways)."""
        images = episodes.support[0].numel() * self.plain.shape[1] + episodes.query.shape[1]
        room = _FLOATS_AT_ONCE.get(self.plain.device.type, _FLOATS_AT_ONCE["other"])
        step = max(1, room // (images * self.plain[0, 0].numel()))
        for start in range(0, len(episodes), step):
            support, query = self.gather(part := episodes[start : start + step])
            yield part, fitted(head, support)(query).cpu()

    def logits(self, episodes: Episodes, head: Head) -> Tensor:
        return torch.cat([logits for _, logits in self.batches(episodes, head)])

    def accuracies(self, episodes: Episodes, head: Head) -> Tensor:
        """Each episode's, in percent. No logit is kept."""
        return torch.cat([accuracies(logits, part) for part, logits in self.batches(episodes, head)])


def fitted(head: Head, support: Support) -> Classify:
    """The head's classifier, with its answers checked. A head may take gradients, and none leaks out."""
    with torch.enable_grad():
        classify = head.fit(support)

    def checked(query: Tensor) -> Tensor:
        with torch.enable_grad():
            logits, expected = classify(query), (*query.shape[:2], support.ways)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            raise UserError(f"A head must return a tensor of shape (episodes, queries, ways) = {expected}.")
        return logits.detach()

    return checked


def accuracies(logits: Tensor, episodes: Episodes) -> Tensor:
    """Each episode's, in percent."""
    if logits.isnan().any():  # argmax would count every such query as the first class.
        raise UserError("The head gave logits that are not numbers.")
    return 100 * (logits.argmax(dim=2) == episodes.answers).double().mean(dim=1)


def interval(values: Tensor) -> Interval:
    """The mean, and the half-width of its 95% confidence interval."""
    return Interval(values.mean().item(), 1.96 * values.std().item() / len(values) ** 0.5)
