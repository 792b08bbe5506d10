"""Frozen encoders of sentences about a class."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from episodes.cache import cached_folder, digest
from episodes.errors import UserError, some
from episodes.names import ImageClass
from episodes.registry import is_plugin
from fewshot_sp.models.downloads import load_once, load_sbert, model_stamp
from fewshot_sp.text.source import FixedText
from fewshot_sp.text.transformer import TextTransformer, load_transformer

log = logging.getLogger(__name__)

Groups = list[list[str]]  # Sentences about one class.

TEMPLATES = [
    "a photo of a {}.",
    "a close-up photo of a {}.",
    "a blurry photo of a {}.",
    "a photo of one {} from far away.",
    "a black and white photo of a {}.",
    "a drawing of a {}.",
    "a picture that shows a {}.",
]


class SentenceEncoder(FixedText):
    """A subclass writes `embed`. A class's vector is the mean over its name, description and definitions."""

    default_model = ""

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """(sentences, width)"""
        raise NotImplementedError

    def check_names(self, names: Sequence[str]) -> None:
        """Refuses any that the encoder cannot read."""

    @property
    def model(self) -> str:
        return self.settings.model or self.default_model

    @property
    def is_repeatable(self) -> bool:
        return self.settings.definitions == "none"  # A definition depends on the classes around it.

    def encode_new(self, classes: Sequence[ImageClass]) -> np.ndarray:
        require_names(classes)
        grouped = list(map(self._groups, classes, self._definitions(classes)))
        sentences = list(dict.fromkeys(line for groups in grouped for group in groups for line in group))

        def encode() -> np.ndarray:
            log.info("Encoding %d names with %s.", len(classes), self.model or self.settings.encoder)
            self.check_names([image_class.name for image_class in classes])
            return np.asarray(self.embed(sentences), np.float32)

        encoder = self.settings.encoder  # A user's own may change from one run to the next.
        inputs = (encoder, self.settings.stop_words, sentences)
        vectors = encode() if is_plugin(encoder) else cached_vectors(encode, self.model, *inputs)
        if vectors.ndim != 2 or len(vectors) != len(sentences):
            raise UserError(f"{encoder} must give an array of shape (sentences, width), not {vectors.shape}.")
        vector = dict(zip(sentences, vectors, strict=True))
        means = ([_mean([vector[line] for line in group]) for group in groups] for groups in grouped)
        return np.stack([np.mean(groups, axis=0) for groups in means])

    def _groups(self, image_class: ImageClass, definitions: Groups) -> Groups:
        templates = TEMPLATES if self.settings.ensemble else [self.settings.template]
        named = [template.replace("{}", image_class.name) for template in templates]
        described = [f"{image_class.name}: {image_class.description}"] * bool(image_class.description)
        return [group for group in (named, described, *definitions) if group]

    def _definitions(self, classes: Sequence[ImageClass]) -> list[Groups]:
        if self.settings.definitions == "none":
            return [[]] * len(classes)
        from fewshot_sp.text.knowledge.definitions import definitions

        with_ancestors = self.settings.definitions == "ancestors"
        return definitions(self.recipe.knowledge, with_ancestors, classes, self.earlier)


class Clip(SentenceEncoder):
    default_model = "openai/clip-vit-base-patch32"

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        return load_once(TextTransformer.vision_language, self.model).encode(sentences).numpy()


class Siglip(Clip):
    default_model = "google/siglip2-base-patch16-224"


class Sbert(SentenceEncoder):
    default_model = "sentence-transformers/all-mpnet-base-v2"

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        return load_once(load_sbert, self.model).encode(list(sentences), show_progress_bar=False)


def require_names(classes: Sequence[ImageClass]) -> None:
    if nameless := [image_class for image_class in classes if not image_class.name]:
        raise UserError(
            f"Text needs class names, and these labels have none: {some(nameless)}. "
            "Pass --class-names FILE, a table of class and name."
        )


def encode_sentences(model: str, sentences: Sequence[str], precision: str = "fp32") -> np.ndarray:
    """(sentences, width), through a text transformer of any family."""

    def encode() -> np.ndarray:
        return load_transformer(model, precision).encode(sentences).numpy()

    return cached_vectors(encode, model, list(sentences), precision)


def _mean(group: list[np.ndarray]) -> np.ndarray:
    """At the vectors' own length. Unlike sentences would otherwise cancel, and their group count for less."""
    centre = np.mean(group, axis=0)
    return centre * np.linalg.norm(group, axis=1).mean() / max(float(np.linalg.norm(centre)), 1e-12)


def cached_vectors(encode: Callable[[], np.ndarray], model: str, *inputs: object) -> np.ndarray:
    def fill(folder: Path) -> None:
        np.save(folder / "vectors.npy", encode().astype(np.float32))

    return np.load(cached_folder("text", digest(model, model_stamp(model), inputs), fill) / "vectors.npy")
