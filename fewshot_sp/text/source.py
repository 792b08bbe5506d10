"""What the rest of the toolkit knows of text."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from episodes.augment.draws import beside
from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config import TextSettings
from fewshot_sp.text.encoders import ENCODERS, Define, encode_classes
from fewshot_sp.text.vector_file import Vectors, read_vectors, write_vectors

VECTOR_FILE = "text.npz"
_DESCRIBED = "\t"  # Between a name and its description; neither can hold one.
_PUBLISHED_LENGTH = 9.0


class TextSource(nn.Module):
    """Maps classes to vectors of one length. A source that learns also fills in the hooks."""

    centre: Tensor
    length: Tensor

    def __init__(self, settings: TextSettings, width: int) -> None:
        super().__init__()
        self.settings, self.width = settings, width
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("length", torch.tensor(settings.length or _PUBLISHED_LENGTH))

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
        """Writes what `state_dict` does not hold."""


class FixedText(TextSource):
    """The vectors of a frozen encoder or a file. A run keeps them, so only new names need the encoder."""

    def __init__(self, settings: TextSettings, vectors: Vectors, define: Define | None = None) -> None:
        super().__init__(settings, len(next(iter(vectors.values()))))
        self.vectors, self.define = vectors, define

    @classmethod
    def of(
        cls, settings: TextSettings, classes: Sequence[ImageClass], define: Define | None = None
    ) -> "FixedText":
        vectors = dict(zip(map(vector_key, classes), encode_classes(settings, classes, define), strict=True))
        return cls(settings, vectors, define)

    @classmethod
    def load(cls, settings: TextSettings, folder: Path, define: Define | None = None) -> "FixedText":
        return cls(settings, read_vectors(folder / VECTOR_FILE), define)

    def save(self, folder: Path) -> None:
        write_vectors(folder / VECTOR_FILE, self.vectors)

    def encode(self, classes: Sequence[ImageClass]) -> Tensor:
        if new := [each for each in classes if vector_key(each) not in self.vectors]:
            self._add(new)
        return beside(self.centre, np.stack([self.vectors[vector_key(each)] for each in classes]))

    def _add(self, classes: list[ImageClass]) -> None:
        # One known class goes along, to prove that the encoder is still the one that was trained with.
        key, known = next(iter(self.vectors.items()))
        name, _, description = key.partition(_DESCRIBED)
        # A file's vectors cannot be made again, and a definition depends on the classes around it.
        probe = (
            [ImageClass(name, name, description)]
            if self.settings.encoder in ENCODERS and not self.define
            else []
        )
        vectors = encode_classes(self.settings, [*classes, *probe], self.define)
        if vectors.shape[1] != self.width or (probe and not np.allclose(vectors[-1], known, atol=1e-3)):
            model = self.settings.model or self.settings.encoder
            raise UserError(f"{model} no longer gives the vectors that this run was trained with.")
        self.vectors |= dict(zip(map(vector_key, classes), vectors, strict=False))


def vector_key(image_class: ImageClass) -> str:
    return _DESCRIBED.join(filter(None, [image_class.label, image_class.description]))
