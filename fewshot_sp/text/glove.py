"""GloVe (Pennington et al. 2014): a sentence is the mean of its words' vectors."""

import bz2
import contextlib
import gzip
import itertools
import logging
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from episodes.errors import UserError, some
from fewshot_sp.models.downloads import loading
from fewshot_sp.text.encoders import SentenceEncoder
from fewshot_sp.text.vector_file import Vectors

log = logging.getLogger(__name__)

_COMPOUND, _JOINT = re.compile(r"\w+(?:[-']\w+)*"), re.compile("[-']")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


class Glove(SentenceEncoder):
    default_model = "glove-wiki-gigaword-300"

    def check_names(self, names: Sequence[str]) -> None:
        table, _ = self._look_up(names)
        words = {name: _words(name, table) for name in names}
        # The template's words always match, so they must not vouch for a name.
        if unknown := [name for name in names if not table.keys() & words[name]]:
            raise UserError(
                f"No word of these names is in the vocabulary of {self.model}: {some(unknown, 20)}. "
                "Rename them with --class-names, or use --text-encoder sbert."
            )
        if skipped := sorted(set().union(*words.values()) - table.keys()):
            log.warning("GloVe lacks these words, so they are left out of their names: %s.", some(skipped))
        counted = table.keys() - self._stop_words()
        if lost := [name for name in names if not counted.intersection(words[name])]:
            log.warning(
                "These names are stop words, so only the template stands for them: %s. "
                "Rename them with --class-names, or --set text.stop_words=keep.",
                some(lost),
            )

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        table, width = self._look_up(sentences)
        counted = table.keys() - self._stop_words()
        rows = ([table[word] for word in _words(line, table) if word in counted] for line in sentences)
        return np.stack([np.mean(row, axis=0) if row else np.zeros(width) for row in rows])

    def _stop_words(self) -> set[str]:
        """Semantic Prompt's authors ran GloVe through sentence-transformers, whose tokeniser drops these."""
        if self.settings.stop_words == "keep":
            return set()
        try:
            from sentence_transformers.sentence_transformer.modules import tokenizer
        except ImportError:  # Its place in older releases.
            from sentence_transformers.models import tokenizer
        return set(tokenizer.ENGLISH_STOP_WORDS)

    def _look_up(self, texts: Sequence[str]) -> tuple[Vectors, int]:
        """The vectors of just these texts' words, as parsing every row is slow, and their width."""
        compounds = _COMPOUND.findall(" ".join(texts).lower())
        wanted = {word.encode() for whole in compounds for word in (whole, *_JOINT.split(whole))}
        table: Vectors = {}
        with loading("GloVe", self.model):
            path = Path(self.model) if Path(self.model).is_file() else _download(self.model)
            with _OPENERS.get(path.suffix, open)(path, "rb") as file:
                # word2vec's format is GloVe's under a line of two counts.
                first = next(line for line in file if not re.fullmatch(rb"\d+ \d+\s*", line))
                width = len(np.array(first.split()[1:], np.float32))
                for line in itertools.chain([first], file):
                    word, _, values = line.partition(b" ")
                    if word in wanted and word.decode() not in table:
                        table[word.decode()] = np.array(values.split(), np.float32).reshape(width)
        return table, width


def _words(text: str, table: Vectors) -> list[str]:
    compounds = _COMPOUND.findall(text.lower())
    return [word for whole in compounds for word in ([whole] if whole in table else _JOINT.split(whole))]


def _download(model: str) -> Path:
    if not find_spec("gensim"):
        raise UserError(
            f"{model} is no file, and gensim, which downloads GloVe, is absent (Python 3.14 has none). "
            "Give --text-model a GloVe text file, or use --text-encoder sbert "
            "--text-model sentence-transformers/average_word_embeddings_glove.6B.300d."
        )
    from gensim import downloader

    with contextlib.redirect_stdout(sys.stderr):  # Its progress bar would spoil --json.
        return Path(downloader.load(model, return_path=True))
