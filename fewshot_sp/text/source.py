"""What the rest of the toolkit knows of text."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from episodes.augment.draws import to_device
from episodes.errors import UserError, some
from episodes.names import ImageClass
from fewshot_sp.config.registries import TEXT_SOURCES
from fewshot_sp.config.text import KnowledgeSettings, TextSettings
from fewshot_sp.text.vector_file import Vectors, look_up, read_vectors, write_vectors

VECTOR_FILE = "text.npz"
_DESCRIBED = "\t"  # Between a name and its description; neither can hold one.
_PUBLISHED_LENGTH = 9.0


class TextRecipe(NamedTuple):
    """All that a text source may depend on."""

    text: TextSettings
    knowledge: KnowledgeSettings = KnowledgeSettings()
    seed: int = 0
    epochs: int = 1  # Of the training that a source that learns will go through.


def text_source(encoder: str) -> type["TextSource"]:
    """The kind of source that `--text-encoder` names."""
    return VectorFile if encoder.lower().endswith(".npz") else TEXT_SOURCES.subclass(encoder, TextSource)


class TextSource(nn.Module):
    """Maps classes to vectors of one length. A source that learns also fills in the hooks."""

    centre: Tensor
    length: Tensor

    def __init__(self, recipe: TextRecipe, width: int) -> None:
        super().__init__()
        self.recipe, self.settings = recipe, recipe.text
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("length", torch.tensor(self.settings.length or _PUBLISHED_LENGTH))

    @classmethod
    def create(cls, recipe: TextRecipe, splits: Sequence[Sequence[ImageClass]]) -> Self:
        """A new source for these splits' classes. No split's names may change an earlier split's vectors."""
        raise NotImplementedError

    @classmethod
    def load(cls, recipe: TextRecipe, folder: Path) -> Self:
        """What `save` wrote, ready for its `state_dict`."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return len(self.centre)

    def encode(self, classes: Sequence[ImageClass]) -> Tensor:
        """(classes, width), at the encoder's own scale."""
        raise NotImplementedError

    def forward(self, classes: Sequence[ImageClass]) -> Tensor:
        return self.length * F.normalize(F.normalize(self.encode(classes)) - self.centre)

    @torch.no_grad()
    def calibrate(self, base_classes: Sequence[ImageClass]) -> None:
        """Takes the centre, and CLIP's length, from the base classes."""
        vectors = self.encode(base_classes)
        if self.settings.centre:
            self.centre.copy_(F.normalize(vectors).mean(dim=0))
        if self.settings.length is None and self.settings.encoder == "clip":
            self.length.copy_(vectors.norm(dim=1).mean())

    def loss(self, step: int) -> Tensor | float:
        """Added to the training loss."""
        return 0.0

    def end_epoch(self, epochs_left: int, probe_loss: Callable[[], float]) -> None:
        """`probe_loss` measures the task's loss on fixed training data, with the source as it then is."""

    def save(self, folder: Path) -> None:
        """Writes what `state_dict` does not hold, in files named `text.*`."""


class FixedText(TextSource):
    """The vectors of a frozen encoder or a file. A run keeps them, so only new names need the encoder."""

    def __init__(self, recipe: TextRecipe, vectors: Vectors) -> None:
        super().__init__(recipe, len(next(iter(vectors.values()), ())))
        self.vectors = vectors
        self.earlier: list[ImageClass] = []  # During `create`, the classes of the splits already encoded.

    def encode_new(self, classes: Sequence[ImageClass]) -> np.ndarray:
        """(classes, width), for classes that it has not met."""
        raise NotImplementedError

    @property
    def is_repeatable(self) -> bool:
        """Whether a class's vector can be made again from its name and description alone."""
        return False

    @classmethod
    def create(cls, recipe: TextRecipe, splits: Sequence[Sequence[ImageClass]]) -> Self:
        encoder, vectors = cls(recipe, {}), []
        for classes in filter(None, splits):
            vectors += list(encoder._checked(classes))
            encoder.earlier += classes
        return cls(recipe, by_key(encoder.earlier, vectors))

    @classmethod
    def load(cls, recipe: TextRecipe, folder: Path) -> Self:
        return cls(recipe, read_vectors(folder / VECTOR_FILE))

    def save(self, folder: Path) -> None:
        write_vectors(folder / VECTOR_FILE, self.vectors)

    def encode(self, classes: Sequence[ImageClass]) -> Tensor:
        if new := [image_class for image_class in classes if vector_key(image_class) not in self.vectors]:
            self._add(new)
        return to_device(self.centre, np.stack([self.vectors[key] for key in map(vector_key, classes)]))

    def _add(self, classes: list[ImageClass]) -> None:
        # One known class goes along, to prove that the encoder is still the one that was trained with.
        key, known = next(iter(self.vectors.items()))
        name, _, description = key.partition(_DESCRIBED)
        probe = [ImageClass(name, name, description)] * self.is_repeatable
        vectors = self._checked([*classes, *probe])
        if vectors.shape[1] != self.width or (probe and not np.allclose(vectors[-1], known, atol=1e-3)):
            model = self.settings.model or self.settings.encoder
            raise UserError(f"{model} no longer gives the vectors that this run was trained with.")
        self.vectors |= dict(zip(map(vector_key, classes), vectors, strict=False))

    def _checked(self, classes: Sequence[ImageClass]) -> np.ndarray:
        vectors, settings = self.encode_new(classes), self.settings
        usable = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
        if not usable.all():
            broken = some(classes[row] for row in np.flatnonzero(~usable).tolist())
            raise UserError(f"{settings.encoder} gives a zero or non-finite vector for: {broken}.")
        if len({image_class.name for image_class in classes}) > 2 and (vectors == vectors[0]).all():
            raise UserError(
                f"{settings.model or settings.encoder} gives every name one vector. Check its tokenizer."
            )
        return vectors


class VectorFile(FixedText):
    def encode_new(self, classes: Sequence[ImageClass]) -> np.ndarray:
        return look_up(Path(self.settings.encoder), classes)


def vector_key(image_class: ImageClass) -> str:
    return _DESCRIBED.join(filter(None, [image_class.name or image_class.id, image_class.description]))


def by_key(classes: Sequence[ImageClass], vectors: Iterable[np.ndarray]) -> Vectors:
    """Of two classes with one name, the earlier keeps its vector."""
    keyed: Vectors = {}
    for image_class, vector in zip(classes, vectors, strict=True):
        keyed.setdefault(vector_key(image_class), vector)
    return keyed
