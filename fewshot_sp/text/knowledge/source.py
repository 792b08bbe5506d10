"""The text source whose prompts are learnt and draw on a graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from fewshot_sp.text.source import VECTOR_FILE, TextRecipe, TextSource, by_key, vector_key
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
        return cls.of(recipe, splits, "inductive", base)

    @classmethod
    def of(
        cls, recipe: TextRecipe, splits: Sequence[Sequence[ImageClass]], form: Form, base: KnowledgeBase
    ) -> Self:
        """New prompts of any `form`, to be trained on the first of the `splits`."""
        require_names([image_class for split in splits for image_class in split])
        transformer = load_transformer(base.model, base.precision)
        if form != "coop":
            base.add_splits(splits)
        shape = Shape(
            form=form,
            model=base.model,
            width=transformer.width,
            token_width=transformer.table.embedding_dim,
            relations=[] if form == "coop" else base.relations,
            classes=len(splits[0]),
            epochs=recipe.epochs,
        )
        torch.manual_seed(recipe.seed)
        text = cls(recipe, shape, base)
        text.base_classes = splits[0]
        text.context.data *= transformer.token_spread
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
        write_vectors(folder / VECTOR_FILE, by_key(classes, vectors))
        features = self.graph_features(self.base_classes) if facts else None
        words = self.transformer.nearest_words(self.context.flatten(0, 1), 5)
        explanation = explain(self.shape.relations, facts, self.pruning, features, words)
        write_json(folder / KNOWLEDGE_FILE, {"shape": self.shape.model_dump(), **explanation})

    @property
    def transformer(self) -> TextTransformer:
        return load_transformer(self.shape.model, self.base.precision)

    def calibrate(self, base_classes: Sequence[ImageClass]) -> None:
        self.base_classes = base_classes
        super().calibrate(base_classes)

    def encode(self, classes: Sequence[ImageClass]) -> Tensor:
        if self._saved.keys() >= set(keys := list(map(vector_key, classes))):
            return to_device(self.centre, np.stack([self._saved[key] for key in keys]))
        return self.blended(self.encode_prompts(self.contexts(classes), classes), classes)

    def contexts(self, classes: Sequence[ImageClass]) -> Tensor:
        """(classes, context tokens, token width)"""
        if self.shape.form == "coop":
            return self.context.expand(len(classes), -1, -1)
        features = self.graph_features(self.base_classes if self.sharing else classes)
        offsets = self.sharing(features.T).T[None] if self.sharing else features[:, None]
        return (self.context + self.knowledge.strength * offsets).expand(len(classes), -1, -1)

    def encode_prompts(self, contexts: Tensor, classes: Sequence[ImageClass]) -> Tensor:
        """(classes, width): each class's context and name, through the text model."""
        return self.transformer.encode_soft(contexts, [f"{image_class.name}." for image_class in classes])

    def blended(self, vectors: Tensor, classes: Sequence[ImageClass]) -> Tensor:
        """The encoded prompts (classes, width), with any direct path from the graph added."""
        has_graph = self.shape.form != "coop" and self.knowledge.strength
        if not (has_graph and self.knowledge.blend):
            return vectors
        entity, neighbourhood = self._neighbourhoods(classes)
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
            with self.keeping(kept):
                return probe_loss()

        present = self._subgraphs(self.base_classes).counts.any(dim=0)
        self.pruning.measure(self.shape.epochs - 1 - epochs_left, present, loss_with)

    @contextmanager
    def keeping(self, kept: Tensor) -> Iterator[None]:
        """Within it, the graph has only those relation types, whatever pruning chose."""
        self._probed = kept
        try:
            yield
        finally:
            self._probed = None

    def _neighbourhoods(self, classes: Sequence[ImageClass]) -> tuple[Tensor, Tensor]:
        graphs = self._subgraphs(classes)
        kept = self.pruning() if self._probed is None else self._probed
        return graphs.entity, self.encoder.neighbourhood(graphs, kept)

    def _subgraphs(self, classes: Sequence[ImageClass]) -> Subgraphs:
        if self.base.relations != self.shape.relations:
            raise UserError(f"{self.knowledge.graph} no longer has the relation types that this run learnt.")
        return self.base.subgraphs(classes, self.centre.device)
