"""The ways to name a classifier, and the photos to give it."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError, some
from episodes.names import ImageClass, name_classes, read_classes, readable
from episodes.photos import Photos
from episodes.sources.tree import find_images
from fewshot_sp.config import resolve_config, updated
from fewshot_sp.config.files import Flat, flatten
from fewshot_sp.config.registries import PHOTO_BACKBONE
from fewshot_sp.methods.alignment import require_statistics
from fewshot_sp.methods.learner import load_learner
from fewshot_sp.prediction.answers import Answerer, Result
from fewshot_sp.prediction.classifier import Classifier
from fewshot_sp.prediction.storage import load_classifier
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.runtime import Runtime

log = logging.getLogger(__name__)

Where = str | Path | None

_READING = ("data.layout", "data.label_column", "data.class_level", "data.skip_unreadable")
_ANY_CLASSIFIER = ("allow", "precision")
_NEW_CLASSIFIER = ("model.image_size", "model.crop", "test.views", "test.augment.")


@dataclass(frozen=True)
class Source:
    """The arguments that `predict`, `score` and `export` share, which `predict` documents."""

    support: Where = None
    class_names: Where = None
    run: Where = None
    backbone: Where = None
    classifier: Where = None
    head: str | None = None
    names: str | None = None
    settings: Mapping[str, Any] | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.classifier and (self.run or self.backbone or self.head or self.names):
            raise UserError("A saved --classifier has its own network, head and names. Leave out the others.")
        if self.run and self.backbone:
            raise UserError("A run has its own backbone. Give --run or --backbone, not both.")
        if self.names not in (None, "true", "none"):
            raise UserError(f'names is "true" or "none", not {self.names!r}.')
        usable = ("seed", *_READING, *_ANY_CLASSIFIER, *(() if self.classifier else _NEW_CLASSIFIER))
        if unused := [key for key in flatten(self.settings or {}) if not key.startswith(usable)]:
            raise UserError(
                f"{some(unused)} has no effect here. The settings that do are {', '.join(usable[1:])}."
            )

    def dataset(self, path: str | Path, class_names: Where = None) -> Dataset:
        """Labelled images of any classes, read as the settings say."""
        given = self._settings(*_READING, "allow") | {"data.path": path, "data.class_names": class_names}
        dataset = open_dataset(
            resolve_config("photos", given).data,
            all_test=True,
            extra_names=True,
            fewest_classes=1 if self.classifier or self.class_names or path != self.support else 2,
        )
        dataset.check(dict.fromkeys(dataset.splits, 1), advise=False)
        return dataset

    @functools.cached_property
    def examples(self) -> Dataset | None:
        return self.dataset(self.support, self.class_names) if self.support else None

    def files(self) -> Iterator[str | Path]:
        """The inputs, which no output may replace. A saved classifier may only be replaced by another."""
        yield from filter(None, [self.class_names, self.run])
        if examples := self.examples:
            yield from examples.files()

    def find(self) -> tuple[Answerer, Result | None]:
        """The classifier, and a report on its support if anything was added to it."""
        if not (self.support or self.class_names or self.classifier):
            raise UserError("Give --support with some examples, --class-names, or a saved --classifier.")
        examples = self.examples
        named = (
            examples.extra_classes if examples else read_classes(self.class_names) if self.class_names else []
        )
        classifier = self.load() if self.classifier else self.new()
        if not (examples or named):
            return classifier, None
        classifier = extensible(classifier)
        if examples and named and not classifier.takes_names_alone:
            ids = sorted(entry.id for entry in examples.classes)
            name_classes(ids, Path(str(self.class_names)).expanduser().resolve())  # Refuses a misspelt row.
            log.warning("This classifier needs examples, so it leaves out the classes %s.", some(named))
            named = []
        elif examples and named:
            log.info("These classes have only a name: %s.", some(named))
        images = examples.pooled() if examples else None
        photos, classes = (Photos.of(images), images.classes) if images else (Photos([]), [])
        labels = [classes[way].id for way in images.labels] if images else []
        return classifier, classifier.add(
            photos, labels, keeping_names(classifier, [*classes, *named]), self.device
        )

    def load(self) -> Answerer:
        assert self.classifier
        return load_classifier(self.classifier, self._settings(*_ANY_CLASSIFIER))

    def new(self) -> Classifier:
        """With no class yet."""
        given, weights = self._settings(*_ANY_CLASSIFIER, *_NEW_CLASSIFIER), find_weights(self.run)
        chosen = {"test.names": self.names or "true"} | ({"test.head": self.head} if self.head else {})
        if self.run:
            config = weights.config(None, given | chosen)
        else:  # People's photos do not keep their subject in the middle.
            model = {"model.backbone": self.backbone or PHOTO_BACKBONE, "model.crop": "whole"}
            config = weights.config("pretrained", model | given | chosen)
        learner = load_learner(weights, config)
        if not (self.run or learner.network.backbone.outside_data):
            raise UserError(
                f"{self.backbone} starts from random weights. Name a pretrained --backbone, or a --run."
            )
        head = self.head or (learner.default_head(None) if self.run else "names")
        config = updated(config, {"test.head": head, "test.views": given.get("test.views", 1)})
        if learner.named_head(head).needs.base_statistics:
            runtime = Runtime.choose(self.device, config.precision)
            require_statistics(learner.to(runtime.device), weights, config, runtime)
        files = weights.stage.text_files if weights.stage else []
        return Classifier(learner, config, {file.name: file.read_bytes() for file in files})

    def _settings(self, *prefixes: str) -> Flat:
        return {key: value for key, value in flatten(self.settings or {}).items() if key.startswith(prefixes)}


def extensible(classifier: Answerer) -> Classifier:
    if not isinstance(classifier, Classifier):
        raise UserError("This classifier is of format 1, which kept no examples to add to. Fit it again.")
    return classifier


def keeping_names(
    classifier: Classifier, classes: Sequence[ImageClass], labels: Sequence[Any] | None = None
) -> dict[Any, ImageClass]:
    """By label. A known class keeps its name, unless it is given one that its label does not spell."""
    known = {entry.id: entry for entry in classifier.classes}
    kept = (known.get(new.id, new) if new == ImageClass(new.id, readable(new.id)) else new for new in classes)
    return dict(zip(labels or [entry.id for entry in classes], kept, strict=True))


def image_paths(images: Sequence[str | Path], apart_from: Path | None = None) -> Iterator[str]:
    """The files named, and the images below the folders named, less those below `apart_from`."""
    for given in [images] if isinstance(images, str | Path) else images:
        path = os.path.expanduser(given)
        if not os.path.isdir(path):
            yield path
            continue
        found, others = find_images(Path(path))
        if apart_from and not Path(path).resolve().is_relative_to(apart_from):
            found = [file for file in found if not Path(file).parent.resolve().is_relative_to(apart_from)]
        if not found:
            raise UserError(f"{given} holds no images.")
        if others:
            log.info("Left out, as no image: %s.", some(others, 5))
        yield from found
