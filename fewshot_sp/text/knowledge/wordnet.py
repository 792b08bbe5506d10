"""WordNet 3.0's nouns as a graph, read through NLTK."""

import difflib
import functools
import io
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nltk
import numpy as np
from nltk.corpus.reader.wordnet import WordNetCorpusReader, WordNetError

from episodes.cache import cached_folder
from episodes.errors import UserError, first_line
from episodes.names import canonical, is_imagenet_id
from episodes.sources.archives import unpack
from fewshot_sp.text.knowledge.graph import SIBLING, Candidate, Edge, Entity, Graph

_POINTERS = {
    "hypernym": ["hypernyms", "instance_hypernyms"],
    "hyponym": ["hyponyms", "instance_hyponyms"],
    "part": ["part_meronyms", "part_holonyms"],
    "member": ["member_meronyms", "member_holonyms"],
    "substance": ["substance_meronyms", "substance_holonyms"],
    "domain": ["topic_domains", "region_domains", "usage_domains"],
}
# How readily each of WordNet's lexicographer files is photographed, as log-odds. The rest are abstract.
_PICTURED = {5: 0, 6: 0, 13: -0.5, 17: 0, 20: -0.5, 18: -1.5, 8: -1.5, 15: -2, 19: -2, 27: -2, 14: -2.5}
_ABSTRACT = -3.5
# Log-odds for the other signs. A fruit's name, for one, means the fruit far more often than its plant.
_ODDS = {"rank": -0.5, "usual word": 0.5, "individual": -2, "produce": 4, "word": 4}
_PRODUCE = "n07705711"
_MOST_SIBLINGS = 8
_SYSTEM_FOLDER = Path("/usr/share/wordnet")


class _Reader(WordNetCorpusReader):
    """Reads a plain WordNet folder, which lacks the two extra files of NLTK's own copy."""

    def open(self, file: str) -> Any:
        if file == "lexnames":  # Each file's number serves as its name.
            return io.StringIO("".join(f"{number} {number} 0\n" for number in range(45)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        return None


class WordNet(Graph):
    def __init__(self, folder: Path | None = None) -> None:
        folder = folder or _installed() or _downloaded()
        self.relations = list(_POINTERS)
        if str(folder) not in nltk.data.path:
            nltk.data.path.append(str(folder))  # NLTK reads only below the folders listed there.
        try:
            with warnings.catch_warnings(action="ignore"):  # That other languages are missing.
                self.reader = _Reader(str(folder), None)
        except (OSError, ValueError, WordNetError) as error:
            raise UserError(f"Cannot read WordNet in {folder}: {first_line(error)}.") from None
        if (dog := self.entity("n02084071")) is None or dog.name != "dog":
            raise UserError(f"{folder} is not WordNet 3.0, whose numbers ImageNet ids are.")

    def entity(self, id: str) -> Entity | None:
        """By ImageNet id, or by a name such as `seal.n.09`."""
        try:
            with warnings.catch_warnings(action="ignore"):
                synset = self._synset(id) if is_imagenet_id(id) else self.reader.synset(id)
        except (WordNetError, ValueError, IndexError, KeyError):
            return None
        return _entity(synset) if synset and synset.pos() == "n" else None

    def edges(self, entity: Entity) -> list[Edge]:
        synset = self._synset(entity.id)
        return sorted(
            Edge(relation, _entity(neighbour))
            for relation, pointers in _POINTERS.items()
            for pointer in pointers
            for neighbour in getattr(synset, pointer)()
        )

    def ancestry(self, entity: Entity) -> list[Edge]:
        synset = self._synset(entity.id)
        return [Edge("hypernym", _entity(above)) for above in _ancestors(synset) - {synset}]

    def siblings(self, entity: Entity) -> list[Edge]:
        synset = self._synset(entity.id)
        kinds = {kind for above in synset.hypernyms() for kind in above.hyponyms()} - {synset}
        # Some have hundreds, and each must be encoded. Those with the most kinds are the best known.
        ranked = sorted(kinds, key=lambda kind: (-len(kind.hyponyms()), kind.offset()))
        return [Edge(SIBLING, _entity(kind)) for kind in ranked[:_MOST_SIBLINGS]]

    def candidates(self, name: str) -> list[Candidate]:
        words = re.findall(r"[\w'.]+", canonical(name))
        for spelling in ("_".join(words), "-".join(words), "".join(words)):
            if found := self._senses(spelling, by_name=True):
                return found
        # A misspelling keeps its first letter, whereas "crazing" and "razing" are two words.
        alike = [noun for noun in self._nouns if words and noun[0] == words[0][0]]
        close = difflib.get_close_matches("_".join(words), alike, 1, cutoff=0.92)
        return self._senses(close[0], by_name=False) if close else self._parts(words)

    def kinship(self, entities: Sequence[Entity]) -> np.ndarray:
        """The Dice overlap of their ancestors, which is close to Wu and Palmer's measure."""
        lines = [_ancestors(self._synset(e.id)) for e in entities]
        columns = {synset: column for column, synset in enumerate(set().union(*lines))}
        ancestors = np.zeros((len(entities), len(columns)), np.float32)
        for row, line in zip(ancestors, lines, strict=True):
            row[[columns[synset] for synset in line]] = 1
        depths = ancestors.sum(axis=1).clip(min=1)
        return 2 * (ancestors @ ancestors.T) / (depths[:, None] + depths)

    def _parts(self, words: list[str]) -> list[Candidate]:
        """Senses of shorter runs of the words. A name's last word says what kind of thing it is."""
        kinds = {sense.entity.id for sense in self._senses(words[-1], by_name=False)} if words else set()
        candidates = []
        for start, end in itertools.combinations(range(len(words) + 1), 2):
            for sense in self._senses("_".join(words[start:end]), by_name=False):
                is_a_kind = any(_id(above) in kinds for above in _ancestors(self._synset(sense.entity.id)))
                # "Maple" covers "maple tree".
                covered: float = end - start + (is_a_kind and end < len(words))
                covered -= 0.5 * (end < len(words) and not is_a_kind)
                candidates.append(sense._replace(prior=sense.prior + _ODDS["word"] * covered))
        return candidates

    def _senses(self, spelling: str, by_name: bool) -> list[Candidate]:
        """WordNet lists a word's commoner senses first, and each sense's usual word first."""
        candidates = []
        for rank, synset in enumerate(self.reader.synsets(spelling, "n"), 1):
            words = [word.lower() for word in synset.lemma_names()]
            signs = {
                "rank": math.log(rank),
                "usual word": words[0].split("_")[0] == spelling.split("_")[0],
                "individual": bool(synset.instance_hypernyms()),
                "produce": _PRODUCE in map(_id, _ancestors(synset)),
            }
            prior = _PICTURED.get(int(synset.lexname()), _ABSTRACT)
            prior += sum(_ODDS[sign] * value for sign, value in signs.items())
            candidates.append(Candidate(_entity(synset), prior, by_name))
        return candidates

    def _synset(self, id: str) -> Any:
        return self.reader.synset_from_pos_and_offset(id[0], int(id[1:]))

    @functools.cached_property
    def _nouns(self) -> list[str]:
        return list(self.reader.all_lemma_names("n"))


def _id(synset: Any) -> str:
    return f"{synset.pos()}{synset.offset():08}"


def _ancestors(synset: Any) -> set[Any]:
    """Itself too, but not the two top levels, which nearly everything shares."""
    return {above for path in synset.hypernym_paths() for above in path[2:]}


def _entity(synset: Any) -> Entity:
    name = synset.lemma_names()[0].replace("_", " ")
    return Entity(_id(synset), name, synset.definition())


def _installed() -> Path | None:
    """NLTK's own downloader leaves its copy zipped."""
    corpora = [Path(root, "corpora") for root in nltk.data.path]
    for folder in (_SYSTEM_FOLDER, *(root / "wordnet" for root in corpora)):
        if (folder / "data.noun").is_file():
            return folder
    return next((_unzipped(root) for root in corpora if (root / "wordnet.zip").is_file()), None)


def _downloaded() -> Path:
    def fill(folder: Path) -> None:
        folder.chmod(0o755)  # NLTK refuses a folder that the group may write to, as under umask 002.
        if not nltk.download("wordnet", download_dir=str(folder), quiet=True):
            raise UserError(
                "Cannot download WordNet. Install it (Debian and Ubuntu: apt-get install wordnet-base), "
                "or give --graph a folder that holds WordNet 3.0's data.noun."
            )

    return _unzipped(cached_folder("downloads", "wordnet", fill) / "corpora")


def _unzipped(corpora: Path) -> Path:
    return unpack([corpora / "wordnet.zip"]) / "wordnet"
