"""The text source whose prompts are learnt and draw on a graph."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from episodes.augment.draws import to_device
from episodes.errors import UserError
from episodes.files import read_json, write_json
from episodes.names import ImageClass
from episodes.settings import Settings
from fewshot_sp.text.encoders import require_names
from fewshot_sp.text.knowledge.encoder import GraphEncoder, Subgraphs
from fewshot_sp.text.knowledge.explanations import explain
from fewshot_sp.text.knowledge.facts import KnowledgeBase
from fewshot_sp.text.knowledge.pruning import Pruning
from fewshot_sp.text.source import VECTOR_FILE, TextRecipe, TextSource, vector_key
from fewshot_sp.text.transformer import TextTransformer, load_transformer
from fewshot_sp.text.vector_file import Vectors, read_vectors, write_vectors

KNOWLEDGE_FILE = "knowledge.json"

# inductive: μ + λ·gᵢ, with nothing of any one class. shr: μ + λ·ΨG. spe: μᵢ + λ·gᵢ. coop: μ, and no graph.
Form = Literal["inductive", "shr", "spe", "coop"]


class Shape(Settings):
    """What sizes the weights, so that a run opens without its graph or its text model."""

    form: Form
    model: str
    width: int
    token_width: int
    relations: list[str]
    classes: int
    epochs: int


class KnowledgeText(TextSource):
    def __init__(self, recipe: TextRecipe, shape: Shape, base: KnowledgeBase) -> None:
        super().__init__(recipe, shape.width)
        self.knowledge, self.seed, self.shape, self.base = recipe.knowledge, recipe.seed, shape, base
        length = self.knowledge.context_tokens or (4 if shape.form == "inductive" else 16)
        rows, length = (shape.classes, 1) if shape.form == "spe" else (1, length)
        self.context = nn.Parameter(torch.randn(rows, length, shape.token_width))
        self.encoder = GraphEncoder(len(shape.relations), shape.width, shape.token_width)
        self.sharing = nn.Linear(shape.classes, length, bias=False) if shape.form == "shr" else None
        self.pruning = Pruning(self.knowledge, len(shape.relations), shape.epochs, recipe.seed)

        self.base_classes: Sequence[ImageClass] = ()
        self._saved: Vectors = {}  # The final vectors of a loaded run.
        self._probed: Tensor | None = None

    @classmethod
    def create(cls, recipe: TextRecipe, splits: Sequence[Sequence[ImageClass]]) -> Self:
        base = KnowledgeBase(recipe.knowledge, recipe.text.model or recipe.knowledge.text_model, recipe.seed)
        return cls.of(recipe, [image_class for split in splits for image_class in split], "inductive", base)

    @classmethod
    def of(cls, recipe: TextRecipe, classes: Sequence[ImageClass], form: Form, base: KnowledgeBase) -> Self:
        require_names(classes)
        transformer = load_transformer(base.model)
        if form != "coop":
            base.add_dataset(classes)
        shape = Shape(
            form=form,
            model=base.model,
            width=transformer.encode(["a"]).shape[1],
            token_width=transformer.table.embedding_dim,
            relations=[] if form == "coop" else base.graph.relations,
            classes=len(classes),
            epochs=recipe.epochs,
        )
        torch.manual_seed(recipe.seed)
        text = cls(recipe, shape, base)
        text.context.data *= transformer.table.weight.std().item()
        if words := recipe.knowledge.context_words:
            start = transformer.word_vectors(words)[-text.context.shape[1] :]
            text.context.data[:, -len(start) :] = start.cpu()
        return text

    @classmethod
    def load(cls, recipe: TextRecipe, folder: Path) -> Self:
        shape = Shape(**read_json(folder / KNOWLEDGE_FILE)["shape"])
        text = cls(recipe, shape, KnowledgeBase(recipe.knowledge, shape.model, recipe.seed))
        text._saved = read_vectors(folder / VECTOR_FILE)
        return text

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        self.eval()
        facts = self.base.facts
        classes = list(facts) if self.shape.form == "inductive" else self.base_classes
        vectors = self.encode(classes).cpu().numpy()
        write_vectors(folder / VECTOR_FILE, dict(zip(map(vector_key, classes), vectors, strict=True)))
        features = self.graph_features(self.base_classes) if facts else None
        words = self.transformer.nearest_words(self.context.flatten(0, 1), 5)
        explanation = explain(self.shape.relations, facts, self.pruning, features, words)
        write_json(folder / KNOWLEDGE_FILE, {"shape": self.shape.model_dump(), **explanation})

    @property
    def transformer(self) -> TextTransformer:
        return load_transformer(self.shape.model)

    def calibrate(self, base_classes: Sequence[ImageClass]) -> None:
        self.base_classes = base_classes
        super().calibrate(base_classes)

    def encode(self, classes: Sequence[ImageClass]) -> Tensor:
        if all(vector_key(each) in self._saved for each in classes):
            return to_device(self.centre, np.stack([self._saved[vector_key(each)] for each in classes]))
        endings = [f"{each.name}." for each in classes]
        if self.shape.form == "coop":
            return self.transformer.encode_soft(self.context.expand(len(classes), -1, -1), endings)

        entity, neighbourhood = self._neighbourhoods(classes)
        features = self.encoder(entity, neighbourhood)
        offsets = self.sharing(features.T).T[None] if self.sharing else features[:, None]
        context = (self.context + self.knowledge.strength * offsets).expand(len(classes), -1, -1)
        vectors = self.transformer.encode_soft(context, endings)
        if not (self.knowledge.blend and self.knowledge.strength):  # No strength means no graph at all.
            return vectors
        # Node features are already in the text model's space, so this path has nothing to overfit.
        return F.normalize(vectors) + self.knowledge.blend * (
            F.normalize(entity) + F.normalize(neighbourhood)
        )

    def graph_features(self, classes: Sequence[ImageClass]) -> Tensor:
        """G: (classes, token width)."""
        return self.encoder(*self._neighbourhoods(classes))

    def loss(self, step: int) -> Tensor | float:
        if self.shape.form == "coop" or not self.knowledge.feature_loss:
            return 0.0
        entity, neighbourhood = self._neighbourhoods(self.base_classes)
        uniform = to_device(entity, np.random.default_rng([self.seed, step]).random(entity.shape))
        return self.knowledge.feature_loss * self.encoder.feature_tier_loss(entity, neighbourhood, uniform)

    def end_epoch(self, epochs_left: int, probe_loss: Callable[[], float]) -> None:
        # The inductive form may stop at any epoch, so it scores them all; the others keep their last.
        is_scored = self.shape.form == "inductive" or epochs_left < self.knowledge.score_epochs
        if not is_scored or self.shape.form == "coop" or self.knowledge.pruning == "none":
            return

        def loss_with(kept: Tensor) -> float:
            self._probed = kept
            try:
                return probe_loss()
            finally:
                self._probed = None

        present = self._subgraphs(self.base_classes).counts.any(dim=0)
        self.pruning.measure(self.shape.epochs - 1 - epochs_left, present, loss_with)

    def _neighbourhoods(self, classes: Sequence[ImageClass]) -> tuple[Tensor, Tensor]:
        graphs = self._subgraphs(classes)
        kept = self.pruning() if self._probed is None else self._probed
        return graphs.entity, self.encoder.neighbourhood(graphs, kept)

    def _subgraphs(self, classes: Sequence[ImageClass]) -> Subgraphs:
        if self.base.graph.relations != self.shape.relations:
            raise UserError(f"{self.knowledge.graph} no longer has the relation types that this run learnt.")
        return self.base.subgraphs(classes, self.centre.device)
