"""Classifiers of format 1, which hold their fitted prototypes and not their examples."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from episodes.errors import UserError
from episodes.names import canonical, readable
from fewshot_sp.config import Config, resolve_config, updated
from fewshot_sp.config.files import Flat
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.heads.space import project
from fewshot_sp.methods.learner import Learner
from fewshot_sp.models import Network
from fewshot_sp.models.backbone import read_blueprint
from fewshot_sp.prediction.answers import Answerer
from fewshot_sp.prediction.classifier import Classifier
from fewshot_sp.runs.tensors import State, load_strictly, under


class FixedClassifier(nn.Module, Answerer):  # type: ignore[misc]
    def __init__(self, state: State, metadata: dict[str, str], path: Path, settings: Flat) -> None:
        super().__init__()
        config = resolve_config(
            None, settings, Config(model=ModelSettings.model_validate_json(metadata["model"]))
        )
        self.config = updated(config, {"test.head": "names"})
        self.metadata = {key: value for key, value in metadata.items() if key != "checksum"}
        self.labels, self.precision = json.loads(metadata["labels"]), config.precision
        self.network = Network(config.model, blueprint=read_blueprint(metadata))
        self.decision: Any = nn.Module()
        for name in ("mean", "whitening", "prototypes", "typical", "scale", "threshold"):
            self.decision.register_buffer(name, torch.empty_like(under(state, "decision.")[name]))
        load_strictly(self.eval(), state, path)
        if not state["decision.prototypes"].any(dim=2).all():
            raise ValueError("a class has no prototype")

    __getstate__ = Answerer.__getstate__

    def decide(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """There are two centres: the first tells the classes apart, and the second judges familiarity."""
        fit = self.decision
        cosines, nearness = (project(features, fit.mean, fit.whitening) @ fit.prototypes.mT).unbind()
        familiarity = (nearness / fit.typical).gather(1, nearness.argmax(dim=1, keepdim=True))[:, 0]
        return (fit.scale * cosines).softmax(dim=1), familiarity

    def threshold(self, keep_known: float | None) -> float:
        if keep_known is not None or self.decision.threshold.isnan():
            raise UserError(
                'This classifier is of format 1. Fit it again to have "none of these" keep a share.'
            )
        return self.decision.threshold.item()

    def emptied(self) -> Classifier:
        return Classifier(Learner(self.network, self.config.metatrain), self.config, {})

    def ways_of(self, labels: Sequence[Any]) -> list[int]:
        """The command line stored a class's name where it now stores its label."""
        names = {canonical(str(label)).replace(" ", ""): way for way, label in enumerate(self.labels)}
        by_name = (names.get(canonical(readable(str(label))).replace(" ", ""), -1) for label in labels)
        return [
            way if way >= 0 else other for way, other in zip(super().ways_of(labels), by_name, strict=True)
        ]
