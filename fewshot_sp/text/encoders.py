"""The frozen text encoders. Each maps a model, sentences and the names in them to vectors."""

import contextlib
import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodes.cache import cached_folder, digest
from episodes.errors import UserError, some
from episodes.names import ImageClass
from fewshot_sp.config import TextSettings
from fewshot_sp.text.pretrained import load_sbert, loading, model_stamp
from fewshot_sp.text.transformer import TextTransformer, load_transformer
from fewshot_sp.text.vector_file import look_up

log = logging.getLogger(__name__)

Groups = list[list[str]]  # Sentences about one class.
Define = Callable[[Sequence[ImageClass]], list[Groups]]

TEMPLATES = [
    "a photo of a {}.",
    "a close-up photo of a {}.",
    "a blurry photo of a {}.",
    "a photo of one {} from far away.",
    "a black and white photo of a {}.",
    "a drawing of a {}.",
    "a picture that shows a {}.",
]


def clip(model: str, sentences: Sequence[str], names: Sequence[str]) -> np.ndarray:
    return TextTransformer.clip(model).encode(list(sentences)).numpy()


def sbert(model: str, sentences: Sequence[str], names: Sequence[str]) -> np.ndarray:
    return load_sbert(model).encode(list(sentences), show_progress_bar=False)


def glove(model: str, sentences: Sequence[str], names: Sequence[str]) -> np.ndarray:
    table = _load_glove(model)

    def words(text: str) -> list[str]:
        compounds = re.findall(r"\w+(?:[-']\w+)*", text.lower())
        return [word for each in compounds for word in ([each] if each in table else re.split("[-']", each))]

    # The template's words always match, so they must not vouch for a name.
    if unknown := [name for name in names if not any(word in table for word in words(name))]:
        raise UserError(
            f"No word of these names is in the vocabulary of {model}: {some(unknown, 20)}. "
            "Rename them with --class-names, or use --text-encoder sbert."
        )
    if skipped := sorted({word for name in names for word in words(name) if word not in table}):
        log.warning("GloVe lacks these words, so they are left out of their names: %s.", some(skipped))
    known = ([word for word in words(sentence) if word in table] for sentence in sentences)
    return np.stack([table[each].mean(axis=0) if each else np.zeros(table.vector_size) for each in known])


class Encoder(NamedTuple):
    encode: Callable[[str, Sequence[str], Sequence[str]], np.ndarray]
    default_model: str


ENCODERS = {
    "clip": Encoder(clip, "openai/clip-vit-base-patch32"),
    "sbert": Encoder(sbert, "sentence-transformers/all-mpnet-base-v2"),
    "glove": Encoder(glove, "glove-wiki-gigaword-300"),
}


def encode_classes(
    settings: TextSettings, classes: Sequence[ImageClass], define: Define | None = None
) -> np.ndarray:
    if settings.encoder.lower().endswith(".npz"):
        vectors = look_up(Path(settings.encoder), classes)
    elif settings.encoder in ENCODERS:
        require_names(classes)
        vectors = _encode_groups(settings, classes, define(classes) if define else [[]] * len(classes))
    else:
        raise UserError(
            f'There is no text encoder "{settings.encoder}". '
            f"Choose from {', '.join(ENCODERS)}, cpkp, none or FILE.npz."
        )
    usable = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
    if not usable.all():
        broken = some(each for each, good in zip(classes, usable, strict=True) if not good)
        raise UserError(f"{settings.encoder} gives a zero or non-finite vector for: {broken}.")
    if len({each.name for each in classes}) > 2 and (vectors == vectors[0]).all():
        raise UserError(
            f"{settings.model or settings.encoder} gives every name one vector. Check its tokenizer."
        )
    return vectors


def require_names(classes: Sequence[ImageClass]) -> None:
    if nameless := [each for each in classes if not each.name]:
        raise UserError(
            f"Text needs class names, and these labels have none: {some(nameless)}. "
            "Pass --class-names FILE, a table of class and name."
        )


def encode_sentences(model: str, sentences: Sequence[str]) -> np.ndarray:
    """Through a text transformer of either family."""
    return _cached(lambda: load_transformer(model).encode(sentences).numpy(), model, list(sentences))


def _encode_groups(settings: TextSettings, classes: Sequence[ImageClass], extra: list[Groups]) -> np.ndarray:
    """A class's vector is the mean of its groups' means: its name, its description, and any definitions."""
    encoder = ENCODERS[settings.encoder]
    model, names = settings.model or encoder.default_model, [each.name for each in classes]
    templates = TEMPLATES if settings.ensemble else [settings.template]

    def groups(each: ImageClass, more: Groups) -> Groups:
        named = [template.replace("{}", each.name) for template in templates]
        described = [f"{each.name}: {each.description}"] * bool(each.description)
        return [group for group in (named, described, *more) if group]

    grouped = list(map(groups, classes, extra))
    sentences = list(dict.fromkeys(sentence for each in grouped for group in each for sentence in group))

    def encode() -> np.ndarray:
        log.info("Encoding %d names with %s.", len(names), model)
        return encoder.encode(model, sentences, names)

    vector = dict(zip(sentences, _cached(encode, model, settings.encoder, sentences), strict=True))

    def mean(group: list[str]) -> np.ndarray:
        """Unlike sentences would otherwise cancel, and their group count for less."""
        vectors = np.stack([vector[sentence] for sentence in group])
        centre = vectors.mean(axis=0)
        return centre * np.linalg.norm(vectors, axis=1).mean() / max(float(np.linalg.norm(centre)), 1e-12)

    return np.stack([np.mean([mean(group) for group in each], axis=0) for each in grouped])


def _cached(encode: Callable[[], np.ndarray], model: str, *inputs: object) -> np.ndarray:
    def fill(folder: Path) -> None:
        np.save(folder / "vectors.npy", encode().astype(np.float32))

    return np.load(cached_folder("text", digest(model, model_stamp(model), inputs), fill) / "vectors.npy")


def _load_glove(model: str) -> Any:
    with loading("GloVe", model):
        from gensim import downloader, utils
        from gensim.models import KeyedVectors

        path = model
        if not Path(model).is_file():
            with contextlib.redirect_stdout(sys.stderr):  # Its progress bar would spoil --json.
                path = downloader.load(model, return_path=True)
        with utils.open(path, "rb") as file:  # word2vec's format is GloVe's under a line of two counts.
            has_header = re.fullmatch(rb"\d+ \d+\s*", file.readline()) is not None
        return KeyedVectors.load_word2vec_format(path, no_header=not has_header)
