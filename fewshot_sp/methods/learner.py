"""A network with its text source and its method: what training produces, and what every command uses."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config import Config
from fewshot_sp.config.registries import METHODS
from fewshot_sp.config.training import MetatrainSettings
from fewshot_sp.heads import Head, Needs, Space
from fewshot_sp.heads.base_statistics import BaseStatistics
from fewshot_sp.heads.choice import named_head
from fewshot_sp.methods.method import Method, Setup
from fewshot_sp.methods.semantic_prompt import SemanticPrompt
from fewshot_sp.models import Network
from fewshot_sp.models.authors import read_authors_checkpoint
from fewshot_sp.models.backbone import Blueprint, read_blueprint
from fewshot_sp.runs import Stage
from fewshot_sp.runs.seen import Seen
from fewshot_sp.runs.tensors import (
    State,
    load_strictly,
    read_metadata,
    read_weights,
    save_weights,
    snapshot,
    under,
)
from fewshot_sp.runs.weights import Weights
from fewshot_sp.text import TextRecipe, TextSource, text_source
from fewshot_sp.text.shared import shared_vectors


class Learner(nn.Module):
    """Until `add_method`, it is a pre-trained network that compares plain prototypes."""

    def __init__(self, network: Network, settings: MetatrainSettings) -> None:
        super().__init__()
        self.network, self.seen = network, Seen()
        self.text: TextSource | None = None
        self.head: BaseStatistics | None = None  # What the aligned head has learnt.
        self.method: Method = SemanticPrompt(
            Setup(network, settings.model_copy(update={"options": {}}), None)
        )
        self.method_name: str | None = None

    def add_method(self, settings: MetatrainSettings, text: TextSource | None, base_classes: int = 0) -> None:
        """With new weights for the method, and for the prompt if its names enter there."""
        kind = METHODS.subclass(settings.method, Method)
        self.text, self.method_name = text, settings.method
        if kind.has_base_class_weights:
            self.register_buffer("base_classes", torch.tensor(base_classes))
        self.method = kind(Setup(self.network, settings, text.width if text else None, base_classes))
        if text and self.method.needs.text == "prompt":
            self.network.add_prompt(text.width, own_tail=settings.tune == "support-tail")

    def named_head(self, name: str) -> Head:
        """`method` is this learner's own."""
        return self.method if name == "method" else named_head(name)

    def default_head(self, shots: int | None) -> str:
        return self.method.default_head(shots, self.head is not None)

    def needs(self, head: Head, views: int | None = None) -> Needs:
        """The head's, as far as this network can meet them."""
        needs = head.needs._replace(views=views or head.needs.views)
        is_unprompted = needs.text == "prompt" and self.network.prompt is None
        return needs._replace(text="vectors") if is_unprompted else needs

    def space(self, needs: Needs, precision: str = "fp32") -> Space:
        blueprint = self.network.backbone.blueprint
        temperature, bias = (blueprint.temperature, blueprint.bias) if blueprint else (None, 0)
        return Space(self.network.widths(needs.readout), temperature, bias, self.head, precision)

    def has_text(self, needs: Needs) -> bool:
        return bool(self.space(needs).temperature if needs.text == "shared" else self.text)

    @torch.no_grad()
    def class_vectors(
        self, classes: Sequence[ImageClass], needs: Needs | None = None, precision: str = "fp32"
    ) -> Tensor | None:
        """(classes, text width), of the text that a head with those `needs` reads, if there is any."""
        if needs is None or needs.text != "shared":
            return self.text.eval()(classes) if self.text else None
        if not self.has_text(needs):
            return None
        vectors = shared_vectors(self.network.model.backbone, classes, self.network.width, precision)
        return vectors.to(next(self.parameters()).device)

    def save(self, stage: Stage) -> None:
        if self.text:
            self.text.save(stage.path)
        save_weights(snapshot(self), stage.weights, self.network.backbone.metadata())


def new_learner(config: Config, blueprint: Blueprint | None = None) -> Learner:
    return Learner(Network(config.model, config.prompt, blueprint), config.metatrain)


def new_text(config: Config, splits: Sequence[Sequence[ImageClass]]) -> TextSource | None:
    """The configured source, ready for every split's classes and calibrated on the first split's."""
    if config.text.encoder == "none":
        return None
    text = text_source(config.text.encoder).create(_text_recipe(config), splits)
    text.calibrate(splits[0])
    return text


def load_learner(weights: Weights, config: Config, classes: Sequence[ImageClass] = ()) -> Learner:
    """The one way from weights to a model.

    Args:
        weights: As `find_weights` gave them.
        config: What they were trained with.
        classes: Those that an authors' checkpoint will be asked about, since it holds no text.
    """
    if stage := weights.stage:
        has_method = stage.path.name == "metatrain"
        learner = restore_learner(config, read_weights(stage.weights), stage.weights, stage.path, has_method)
    else:
        learner = new_learner(config)
    learner.seen = weights.seen()
    if weights.checkpoint:
        _load_checkpoint(learner, weights.checkpoint, config, classes)
    return learner.eval()


def restore_learner(config: Config, state: State, file: Path, folder: Path, has_method: bool) -> Learner:
    """From the `state` that was read from `file`, and what its text source saved in `folder`."""
    learner = new_learner(config, read_blueprint(read_metadata(file)))
    if statistics := under(state, "head."):
        learner.head = BaseStatistics(statistics)
    if has_method:
        has_text = config.text.encoder != "none"
        text = text_source(config.text.encoder).load(_text_recipe(config), folder) if has_text else None
        learner.add_method(config.metatrain, text, int(state.get("base_classes", 0)))
    load_strictly(learner, state, file)
    return learner


def _load_checkpoint(learner: Learner, path: Path, config: Config, classes: Sequence[ImageClass]) -> None:
    state: State = read_authors_checkpoint(path, learner.network)
    if under(state, "prompt."):
        base = [ImageClass(known.id, known.name) for known in learner.seen.classes if known.role == "trained"]
        if (text := new_text(config, [base, classes])) is None:
            raise UserError(f"{path} holds a prompt. Name the --text-encoder that it was trained with.")
        learner.add_method(
            config.metatrain.model_copy(update={"method": "semantic-prompt", "tune": "backbone"}), text
        )
    load_strictly(learner.network, state, path)


def _text_recipe(config: Config) -> TextRecipe:
    return TextRecipe(config.text, config.knowledge, config.seed, config.metatrain.epochs)
