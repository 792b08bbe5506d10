"""GloVe (Pennington et al. 2014): a sentence is the mean of its words' vectors."""

import contextlib
import functools
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodes.errors import UserError, some
from fewshot_sp.models.downloads import loading
from fewshot_sp.text.encoders import SentenceEncoder

log = logging.getLogger(__name__)


class Glove(SentenceEncoder):
    default_model = "glove-wiki-gigaword-300"

    def check_names(self, names: Sequence[str]) -> None:
        # The template's words always match, so they must not vouch for a name.
        if unknown := [name for name in names if not any(word in self.table for word in self._words(name))]:
            raise UserError(
                f"No word of these names is in the vocabulary of {self.model}: {some(unknown, 20)}. "
                "Rename them with --class-names, or use --text-encoder sbert."
            )
        if skipped := sorted(
            {word for name in names for word in self._words(name) if word not in self.table}
        ):
            log.warning("GloVe lacks these words, so they are left out of their names: %s.", some(skipped))

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        table = self.table
        known = ([word for word in self._words(sentence) if word in table] for sentence in sentences)
        return np.stack(
            [table[words].mean(axis=0) if words else np.zeros(table.vector_size) for words in known]
        )

    def _words(self, text: str) -> list[str]:
        compounds = re.findall(r"\w+(?:[-']\w+)*", text.lower())
        return [
            word
            for whole in compounds
            for word in ([whole] if whole in self.table else re.split("[-']", whole))
        ]

    @functools.cached_property
    def table(self) -> Any:
        with loading("GloVe", self.model):
            from gensim import downloader, utils
            from gensim.models import KeyedVectors

            path = self.model
            if not Path(path).is_file():
                with contextlib.redirect_stdout(sys.stderr):  # Its progress bar would spoil --json.
                    path = downloader.load(self.model, return_path=True)
            with utils.open(path, "rb") as file:  # word2vec's format is GloVe's under a line of two counts.
                has_header = re.fullmatch(rb"\d+ \d+\s*", file.readline()) is not None
            return KeyedVectors.load_word2vec_format(path, no_header=not has_header)
