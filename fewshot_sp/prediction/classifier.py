"""A learner, a head, some classes and the features of their examples: all that labelling an image takes."""

import functools
import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, some
from episodes.names import ImageClass, canonical
from episodes.photos import Photos
from fewshot_sp.config import Config
from fewshot_sp.features import prompts_for
from fewshot_sp.heads import Support
from fewshot_sp.heads.decision import Decision
from fewshot_sp.methods.learner import Learner
from fewshot_sp.prediction.answers import Answerer, Result
from fewshot_sp.prediction.scoring import confusion
from fewshot_sp.runs.seen import ROLES
from fewshot_sp.runtime import Runtime

log = logging.getLogger(__name__)

_SUSPECT = 0.1  # A support image whose own label is less likely than this, and not the likeliest.
_MOST_SUSPECTS = 20


class Examples(NamedTuple):
    """In order of class and then of pixels, so that it does not matter in which order they were added."""

    features: Tensor  # (prompts, images, views, *feature); the first prompt is none
    ways: Tensor  # (images)
    digests: Tensor  # (images), of their pixels


class Classifier(Answerer):
    """It starts with no class. `config.test` names its head, and says whether names are used."""

    def __init__(self, learner: Learner, config: Config, text_files: dict[str, bytes]) -> None:
        self.learner, self.config, self.text_files = learner.eval().requires_grad_(False), config, text_files
        self.network, self.precision = learner.network, config.precision
        assert config.test.head
        self.head = learner.named_head(config.test.head)
        self.needs = learner.needs(self.head, config.test.views)
        self.space = learner.space(self.needs)
        self.labels, self.classes = [], list[ImageClass]()
        self.text: Tensor | None = None  # (classes, text width)
        self.examples: Examples | None = None

    @property
    def uses_names(self) -> bool:
        return self.config.test.names != "none" and self.learner.has_text(self.needs)

    @property
    def takes_names_alone(self) -> bool:
        """Whether it can have a class with no example beside those that have some."""
        return self.uses_names and self.needs.text == "shared"

    @property
    def support_digests(self) -> np.ndarray:
        return self.examples.digests.numpy().view(np.uint64) if self.examples else super().support_digests

    @property
    def seen_digests(self) -> np.ndarray:
        return np.union1d(self.support_digests, self.learner.seen.digests(ROLES))

    @property
    def example_counts(self) -> Tensor:
        return self.support().shots[0].cpu()

    def example_vectors(self) -> Tensor:
        return self.pool(self.support().plain[0]).cpu()

    def emptied(self) -> "Classifier":
        return Classifier(self.learner, self.config, self.text_files)

    def add(
        self, photos: Photos, labels: Sequence[Any], classes: dict[Any, ImageClass], device: str = "auto"
    ) -> Result:
        """Adds examples and classes, and returns a report on the support. An error leaves it as it was.

        Args:
            photos, labels: The examples. One that it already has takes the newer label.
            classes: By label: those of `labels`, and any that have only a name.
        """
        before = dict(vars(self))
        try:
            self._add(photos, labels, classes, Runtime.choose(device, self.precision))
            return self._report(photos)
        except BaseException:
            self.__dict__ = before
            raise

    def support(self) -> Support:
        device = next(self.network.parameters()).device
        width = sum(self.network.widths(self.needs.readout))
        nothing = Examples(torch.empty(1, 0, self.needs.views, width), *torch.empty(2, 0, dtype=torch.int64))
        features, ways, _ = (part.to(device) for part in self.examples or nothing)
        plain, prompted = (features[prompt].flatten(0, 1)[None] for prompt in (0, -1))
        labels, text = ways.repeat_interleave(self.needs.views)[None], self.text
        text = None if text is None else text.to(device)[None]
        return Support(prompted, plain, labels, len(self.labels), text, self.needs.views, self.space)

    @functools.cached_property
    def decision(self) -> Decision:
        return Decision(self.head, self.support(), self.pool)

    def decide(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.decision(features)

    def threshold(self, keep_known: float | None) -> float:
        return self.decision.threshold(keep_known)

    def to(self, device: torch.device) -> None:
        before = next(self.network.parameters()).device
        if next(self.learner.to(device).parameters()).device != before:
            vars(self).pop("decision", None)

    def _add(
        self, photos: Photos, labels: Sequence[Any], given: dict[Any, ImageClass], runtime: Runtime
    ) -> None:
        old_labels = self.labels
        self._add_classes(given, runtime)
        self.sample_range = self.sample_range or photos.measured().sample_range
        photos, ways = photos.scaled(self.sample_range), torch.tensor(self.ways_of(labels), dtype=torch.int64)
        parts = []
        if self.examples:
            kept = torch.from_numpy(~np.isin(self.support_digests, photos.digests))
            features, old_ways, digests = self.examples
            parts.append(
                Examples(
                    features[:, kept], torch.tensor(self.ways_of(old_labels))[old_ways[kept]], digests[kept]
                )
            )
        if len(photos):
            parts.append(self._embedded(photos, ways, runtime))
        if parts:
            features, ways, digests = (
                torch.cat(part, dim) for part, dim in zip(zip(*parts, strict=True), (1, 0, 0), strict=True)
            )
            order = np.lexsort((digests.numpy().view(np.uint64), ways.numpy()))
            self.examples = Examples(features[:, order], ways[order], digests[order])
        vars(self).pop("decision", None)
        self._check_classes()

    def _add_classes(self, given: dict[Any, ImageClass], runtime: Runtime) -> None:
        known = {entry.id: (label, entry) for label, entry in zip(self.labels, self.classes, strict=True)}
        vectors = {} if self.text is None else dict(zip(self.classes, self.text, strict=True))
        for label, entry in given.items():
            label, earlier = known.get(entry.id, (label, entry))
            if earlier != entry and self.needs.text == "prompt" and self.uses_names:
                raise UserError(
                    f'The examples of "{label}" were prompted with its name, so that cannot change.'
                )
            known[entry.id] = label, entry
        ordered = [known[id] for id in sorted(known, key=lambda id: (canonical(id), id))]
        self.labels, self.classes = [label for label, _ in ordered], [entry for _, entry in ordered]
        if self.uses_names and (new := [entry for entry in self.classes if entry not in vectors]):
            found = self.learner.class_vectors(new, self.needs, runtime.precision)
            assert found is not None
            vectors |= dict(zip(new, found.cpu(), strict=True))
        self.text = torch.stack([vectors[entry] for entry in self.classes]) if vectors else None

    def _embedded(self, photos: Photos, ways: Tensor, runtime: Runtime) -> Examples:
        test, indices = self.config.test, _distinct(photos, ways)
        embed = self.embedder(photos, runtime, augmentation=test.augment, seed=test.seed, photo_labels=ways)
        is_prompted = self.text is not None and self.needs.text == "prompt"
        prompts = prompts_for(self.text.to(runtime.device) if self.text is not None and is_prompted else None)
        views = [embed(indices, prompts, view).cpu() for view in range(self.needs.views)]
        digests = torch.from_numpy(photos.digests.view(np.int64))
        return Examples(torch.stack(views, dim=2), ways[indices], digests[indices])

    def _check_classes(self) -> None:
        if len(self.labels) < 2:
            raise UserError("A classifier needs at least two classes.")
        empty = [way for way, count in enumerate(self.example_counts.tolist()) if not count]
        if empty and (self.text is None or self.head.needs.examples):
            raise UserError(
                f"These classes have no example: {some(self.labels[way] for way in empty)}. "
                "A name alone needs a vision-language --backbone, such as the default, "
                "with its own head and with names in use."
            )
        if nameless := [self.labels[way] for way in empty if not self.classes[way].name]:
            raise UserError(f"These classes have neither an example nor a name: {some(nameless)}.")

    def _report(self, photos: Photos) -> Result:
        """Suspects are among `photos`, since the earlier examples' files are not recorded."""
        decision, counts = self.decision, self.example_counts
        rows = decision.is_held_out.nonzero()[:, 0].cpu()
        given = self.examples.ways[rows] if self.examples else rows
        probabilities = decision.held_out.cpu()[rows]
        guessed = probabilities.argmax(dim=1)
        paths = {
            digest: photos.origin(index)
            for index, digest in reversed(list(enumerate(photos.digests.tolist())))
        }
        suspects = [
            {
                "path": paths[digest],
                "label": self.labels[own],
                "looks_like": self.labels[guess],
                "probability": row[guess].item(),
            }
            for digest, own, guess, row in zip(
                self.support_digests[rows.numpy()].tolist(), given, guessed, probabilities, strict=True
            )
            if own != guess and row[own] < _SUSPECT and digest in paths
        ]
        return {
            "classes": len(self.labels),
            "images": int(counts.sum()),
            "name_only": [label for label, count in zip(self.labels, counts, strict=True) if not count],
            "leave_one_out_accuracy": 100 * (given == guessed).double().mean().item() if len(rows) else None,
            "confusion": confusion(
                [self.labels[way] for way in given], [self.labels[way] for way in guessed]
            ),
            "suspects": sorted(suspects, key=lambda suspect: -suspect["probability"])[:_MOST_SUSPECTS],
            "suspect_count": len(suspects),
        }


def _distinct(photos: Photos, ways: Tensor) -> Tensor:
    """One index for each image. As in a dataset, one that has two labels is left out."""
    copies = defaultdict(list)
    for index, digest in enumerate(photos.digests.tolist()):
        if not digest:
            photos.image(index)  # Which says why it is unreadable.
        copies[digest].append(index)
    if disputed := [group for group in copies.values() if len(ways[group].unique()) > 1]:
        log.warning(
            "These images have two labels, and are left out: %s.",
            some(photos.origin(group[0]) for group in disputed),
        )
    if repeats := len(photos) - len(copies):
        log.info("Copies of an image count once, which leaves out %d.", repeats)
    if len(disputed) == len(copies):
        raise UserError("Every example has two different labels.")
    return torch.tensor([group[0] for group in copies.values() if group not in disputed])
