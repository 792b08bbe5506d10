"""A network with its text source and its history: what training produces and testing scores."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from episodes.benchmarks import benchmarks
from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config import Config
from fewshot_sp.heads.aligned import AlignedHead
from fewshot_sp.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.knowledge.definitions import definitions
from fewshot_sp.models import Network
from fewshot_sp.models.authors import read_authors_checkpoint
from fewshot_sp.models.backbone import Blueprint, read_blueprint
from fewshot_sp.models.weights import (
    load_strictly,
    read_metadata,
    read_weights,
    save_weights,
    snapshot,
    under,
)
from fewshot_sp.runs import Stage
from fewshot_sp.seen import SeenClass, seen_in_benchmark
from fewshot_sp.text import FixedText, TextSource
from fewshot_sp.text.encoders import Define

log = logging.getLogger(__name__)


class Learner(nn.Module):
    def __init__(
        self, config: Config, seen: Sequence[SeenClass] = (), blueprint: Blueprint | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.network = Network(config.model, config.prompt, blueprint)
        self.text: TextSource | None = None
        self.head: AlignedHead | None = None
        self.seen = list(seen)

    def add_text(self, text: TextSource, own_tail: bool = False) -> None:
        self.text = text
        self.network.add_prompt(text.width, own_tail)

    @torch.no_grad()
    def class_vectors(self, classes: Sequence[ImageClass]) -> Tensor | None:
        return None if self.text is None else self.text.eval()(classes)

    def save(self, stage: Stage) -> None:
        if self.text:
            self.text.save(stage.path)
        save_weights(snapshot(self), stage.weights, self.network.backbone.metadata())

    @classmethod
    def load(cls, stage: Stage) -> "Learner":
        learner = cls(stage.config(), stage.record().seen, read_blueprint(read_metadata(stage.weights)))
        state = read_weights(stage.weights)
        if head := under(state, "head."):
            learner.head = AlignedHead(head)
        if under(state, "text."):
            text: TextSource
            if learner.config.text.encoder == "cpkp":
                text = KnowledgeText.load(learner.config, stage.path)
            else:
                text = FixedText.load(learner.config.text, stage.path, _definitions(learner.config))
            learner.add_text(text, own_tail=bool(under(state, "network.support_tail.")))
        load_strictly(learner, state, stage.weights)
        return learner.eval()

    @classmethod
    def from_authors(
        cls, path: Path, config: Config, trained_on: str | None, classes: Sequence[ImageClass] = ()
    ) -> "Learner":
        """Their files record no settings, so `config` gives them and `trained_on` names the benchmark."""
        benchmark = benchmarks().get(trained_on or "")
        learner = cls(config, seen_in_benchmark(benchmark) if benchmark else [])
        if not benchmark:
            log.warning("No benchmark's config is named, so the classes that %s has seen are unknown.", path)
        state = read_authors_checkpoint(path, learner.network)
        if under(state, "prompt."):
            if config.text.encoder == "none":
                raise UserError(f"{path} holds a prompt. Name the --text-encoder that it was trained with.")
            base = [ImageClass(each.id, each.name) for each in learner.seen if each.role == "trained"]
            text = new_text(config, [*base, *classes], base or classes)
            learner.add_text(text)
        load_strictly(learner.network, state, path)
        return learner.eval()


def new_text(config: Config, classes: Sequence[ImageClass], base_classes: Sequence[ImageClass]) -> TextSource:
    """The configured source, ready for `classes` and calibrated on those of them that training uses."""
    text: TextSource
    if config.text.encoder == "cpkp":
        base = KnowledgeBase(config.knowledge, config.text.model or config.knowledge.text_model, config.seed)
        text = KnowledgeText.of(config, classes, "inductive", config.metatrain.epochs, base)
    else:
        text = FixedText.of(config.text, classes, _definitions(config))
    text.calibrate(base_classes)
    return text


def _definitions(config: Config) -> Define | None:
    if config.text.definitions == "none":
        return None
    return functools.partial(definitions, config.knowledge, config.text.definitions == "ancestors")
