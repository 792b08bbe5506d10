"""A backbone, a decision and class labels: all that labelling an image takes."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from episodes.decoding import ImageLike
from episodes.errors import UserError, first_line
from episodes.loader import centre_crop, normalised
from episodes.names import ImageClass
from episodes.progress import progress
from episodes.store import decoding_threads
from fewshot_sp.config import ModelSettings
from fewshot_sp.evaluation.features import prompts_for, tail_features
from fewshot_sp.learner import Learner
from fewshot_sp.models import Network
from fewshot_sp.models.backbone import read_blueprint
from fewshot_sp.models.weights import (
    load_strictly,
    read_metadata,
    read_weights,
    save_weights,
    snapshot,
    under,
)
from fewshot_sp.prediction.decision import Decision, HeldOut, Support, fit_decision
from fewshot_sp.recipes import resolve_config
from fewshot_sp.runs import find_stage
from fewshot_sp.runtime import Runtime

FORMAT = 1

Answer = tuple[Tensor, float] | UserError  # Probabilities and familiarity, or why the image is unreadable.


def load_learner(run: str | Path | None, backbone: str | None) -> Learner:
    if run and backbone:
        raise UserError("A run has its own backbone. Give --run or --backbone, not both.")
    if run:
        return Learner.load(find_stage(run, latest=True))
    # People's photos do not keep their subject in the middle.
    settings = {"model.crop": "whole"} | ({"model.backbone": backbone} if backbone else {})
    learner = Learner(resolve_config("pretrained", settings)).eval()
    if learner.network.backbone.blueprint is None:
        raise UserError(f"{backbone} starts from random weights. Name a pretrained --backbone, or a --run.")
    return learner


class Classifier(nn.Module):
    def __init__(self, network: Network, decision: Decision, labels: Sequence[Any]) -> None:
        super().__init__()
        self.network, self.decision, self.labels = network, decision, list(labels)
        self.eval()

    @classmethod
    @torch.no_grad()
    def fit(
        cls,
        learner: Learner,
        images: Iterable[ImageLike],
        targets: Tensor,
        classes: Sequence[ImageClass],
        labels: Sequence[Any],
        runtime: Runtime,
    ) -> tuple["Classifier", HeldOut]:
        """`targets` index `classes`, whose names steer the prompt, and `labels`, which are the answers."""
        if len(classes) < 2:
            raise UserError("A classifier needs examples of at least two classes.")
        text, network = learner.class_vectors(classes), learner.network.to(runtime.device)

        def tokens() -> Iterator[Tensor]:
            for crops in _batches(images, network, runtime, "Reading the support images", len(targets)):
                if fault := next((each for each in crops if isinstance(each, UserError)), None):
                    raise fault
                with runtime.autocast():
                    batch = network.trunk(_stacked(crops, network, runtime))
                yield batch

        prompts = prompts_for(None if text is None else text.to(runtime.device))
        features = tail_features(network, runtime, tokens(), targets, prompts).cpu()
        support = Support(features[0], features[-1], targets, text)
        decision, held_out = fit_decision(support, learner.head)
        network.prompt = network.support_tail = None  # Their work is in the prototypes now.
        return cls(network, decision, labels), held_out

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Resized images (images, size, size, 3) in uint8 → probabilities and familiarity."""
        return self.decision(self.network(normalised(pixels, self.network.preprocessing)))

    @torch.no_grad()
    def answers(
        self, images: Iterable[ImageLike], runtime: Runtime, count: int | None = None
    ) -> Iterator[Answer]:
        """One batch of images is in memory at a time."""
        self.to(runtime.device)
        for crops in _batches(images, self.network, runtime, "Predicting", count):
            results: Iterator[tuple[Tensor, float]] = iter(())
            if readable := [each for each in crops if not isinstance(each, UserError)]:
                with runtime.autocast():
                    features = self.network(_stacked(readable, self.network, runtime))
                probabilities, familiarity = self.decision(features)
                results = zip(probabilities.cpu(), familiarity.tolist(), strict=True)
            yield from (each if isinstance(each, UserError) else next(results) for each in crops)

    def rejection_threshold(self) -> float:
        if self.decision.threshold.isnan():
            raise UserError('Answering "none of these" needs two or more support images of some class.')
        return self.decision.threshold.item()

    def save(self, path: str | Path) -> None:
        own = {"classifier_format": FORMAT, "model": self.network.model.model_dump(), "labels": self.labels}
        metadata = {key: json.dumps(value) for key, value in own.items()} | self.network.backbone.metadata()
        save_weights(snapshot(self), Path(path), metadata)

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        metadata = read_metadata(Path(path))
        if (found := metadata.get("classifier_format")) != str(FORMAT):
            problem = f"has format {found}; upgrade fewshot-sp" if found else "is not a saved classifier"
            raise UserError(f"{os.fspath(path)} {problem}.")
        try:
            model, labels = (
                ModelSettings.model_validate_json(metadata["model"]),
                json.loads(metadata["labels"]),
            )
            network = Network(model, blueprint=read_blueprint(metadata))
        except (KeyError, ValueError, RuntimeError) as error:
            raise UserError(f"{os.fspath(path)} is damaged: {first_line(error)}.") from None
        state = read_weights(Path(path))
        classifier = cls(network, Decision(under(state, "decision.")), labels)
        load_strictly(classifier, state, path)
        return classifier


def _batches(
    images: Iterable[ImageLike], network: Network, runtime: Runtime, description: str, count: int | None
) -> Iterator[list[Tensor | UserError]]:
    def crop(image: ImageLike) -> Tensor | UserError:
        try:
            return centre_crop(image, network.preprocessing)
        except UserError as error:
            return error

    remaining = iter(progress(images, description, total=count, unit="image"))
    while batch := list(itertools.islice(remaining, runtime.batch_size(network.preprocessing.size))):
        yield list(decoding_threads().map(crop, batch))


def _stacked(crops: Sequence[Any], network: Network, runtime: Runtime) -> Tensor:
    return normalised(torch.stack(list(crops)).to(runtime.device), network.preprocessing)
