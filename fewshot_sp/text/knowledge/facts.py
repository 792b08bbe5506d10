"""What the graph says of each class, as entities and as tensors."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from episodes.errors import UserError, listing, some
from episodes.names import ImageClass, canonical
from episodes.sampler import derangement
from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.encoders import encode_sentences, require_names
from fewshot_sp.text.knowledge.encoder import Subgraphs
from fewshot_sp.text.knowledge.graph import SIBLING, Edge, Entity, Graph
from fewshot_sp.text.knowledge.matching import Match, match_classes
from fewshot_sp.text.knowledge.triples import TripleGraph

log = logging.getLogger(__name__)

_MATCHES_LISTED = 10


class Facts(NamedTuple):
    match: Match
    edges: list[Edge]


@functools.cache
def _wordnet(folder: Path | None) -> Graph:
    from fewshot_sp.text.knowledge.wordnet import WordNet

    return WordNet(folder)


def load_graph(name: str) -> Graph:
    if name == "wordnet":
        return _wordnet(None)
    if not (path := Path(name)).exists():
        raise UserError(
            f"{name} does not exist. --graph takes wordnet, a WordNet folder, or a file of triples."
        )
    return _wordnet(path) if (path / "data.noun").is_file() else TripleGraph(path)


class KnowledgeBase:
    """Matches classes to a graph as they are first asked for, and keeps their subgraphs."""

    def __init__(self, settings: KnowledgeSettings, model: str, seed: int, precision: str = "fp32") -> None:
        self.settings, self.model, self.seed, self.precision = settings, model, seed, precision
        self.facts: dict[ImageClass, Facts] = {}
        self._subgraphs: dict[ImageClass, Subgraphs] = {}

    @functools.cached_property
    def graph(self) -> Graph:
        return load_graph(self.settings.graph)

    @property
    def relations(self) -> list[str]:
        own = self.graph.relations
        return [*own, SIBLING] if self.settings.siblings and SIBLING not in own else own

    def add_splits(self, splits: Sequence[Sequence[ImageClass]]) -> None:
        """A class is matched beside those of its own split and of earlier ones, and never of later ones."""
        known = {canonical(text) for split in splits for entry in split for text in (entry.id, entry.name)}
        if strays := [label for label in self.settings.matches if canonical(label) not in known]:
            raise UserError(f"knowledge.matches names classes that the data lacks: {some(strays)}.")
        for classes in splits:
            self._add(classes, list(self.facts))

    def subgraphs(self, classes: Sequence[ImageClass], device: torch.device) -> Subgraphs:
        """One row for each class."""
        self._add(classes, [image_class for image_class in classes if image_class in self.facts])
        parts = zip(*(self._subgraphs[image_class] for image_class in classes), strict=True)
        return Subgraphs(
            *(torch.stack(part).to(device, non_blocking=device.type == "cuda") for part in parts)
        )

    def _add(self, classes: Sequence[ImageClass], earlier: Sequence[ImageClass]) -> None:
        if not (new := [image_class for image_class in classes if image_class not in self.facts]):
            return
        matches = match_and_report(self.graph, self.settings, new, earlier)
        if self.settings.shuffle_entities:
            order = derangement(len(matches), self.seed)
            matches = [matches[index]._replace(method="shuffled") for index in order]
        facts = [Facts(match, self._edges(match.entity) if match.entity else []) for match in matches]
        self.facts |= zip(new, facts, strict=True)
        self._subgraphs |= zip(new, map(Subgraphs, *self._tensors(new, facts)), strict=True)

    def _edges(self, entity: Entity) -> list[Edge]:
        ancestry = self.graph.ancestry(entity) if self.settings.ancestors else []
        siblings = self.graph.siblings(entity) if self.settings.siblings else []
        return sorted({*self.graph.edges(entity), *ancestry, *siblings})

    def _text(self, entity: Entity) -> str:
        return entity.definition if self.settings.definitions else entity.name

    def _tensors(self, classes: Sequence[ImageClass], facts: Sequence[Facts]) -> Subgraphs:
        """Node features are the text model's frozen vectors, at a length of √width."""
        names = [image_class.name for image_class in classes]
        entities = [
            known.match.entity or Entity("", image_class.name, image_class.description)
            for image_class, known in zip(classes, facts, strict=True)
        ]
        entity_texts = [self._text(entity) for entity in entities]
        texts = sorted(
            {*names, *entity_texts, *(self._text(edge.neighbour) for known in facts for edge in known.edges)}
        )
        vectors = torch.from_numpy(_unit_vectors(self.model, texts, self.precision))
        vector = dict(zip(texts, vectors * vectors.shape[1] ** 0.5, strict=True))

        relations = self.relations
        sums = torch.zeros(len(classes), len(relations), vectors.shape[1])
        counts = torch.zeros(len(classes), len(relations))
        for row, known in enumerate(facts):
            for edge in known.edges:
                sums[row, relations.index(edge.relation)] += vector[self._text(edge.neighbour)]
                counts[row, relations.index(edge.relation)] += 1
        query, entity = (torch.stack([vector[text] for text in group]) for group in (names, entity_texts))
        return Subgraphs(query, entity, sums / counts.clamp(min=1)[..., None], counts)


def match_and_report(
    graph: Graph,
    settings: KnowledgeSettings,
    classes: Sequence[ImageClass],
    earlier: Sequence[ImageClass] = (),
) -> list[Match]:
    """One match for each of `classes`. The `earlier` ones only help to tell their senses."""
    require_names(classes)
    encode = functools.partial(_unit_vectors, settings.matcher)
    matches = match_classes(graph, [*earlier, *classes], encode, settings.matches)[len(earlier) :]
    ranked = sorted(zip(classes, matches, strict=True), key=lambda pair: pair[1].score)
    lines = (
        f"{image_class.name}: {match.score:.2f} by {match.method}, "
        + (f"{match.entity.id} {match.entity.definition[:60]}" if match.entity else "no entity")
        for image_class, match in ranked
    )
    log.info("Matches, the least certain first:%s", listing(lines, _MATCHES_LISTED))
    if poor := [image_class for image_class, match in ranked if match.poor]:
        log.warning(
            "Doubtful matches: %s. Override with --set 'knowledge.matches={CLASS: ID}'.", some(poor, 20)
        )
    return matches


def _unit_vectors(model: str, sentences: Sequence[str], precision: str = "fp32") -> np.ndarray:
    return F.normalize(torch.from_numpy(encode_sentences(model, sentences, precision))).numpy()
