"""What the graph says of each class, as entities and as tensors."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from episodes.errors import UserError, some
from episodes.names import ImageClass, canonical
from episodes.sampler import derangement
from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.encoders import encode_sentences, require_names
from fewshot_sp.text.knowledge.encoder import Subgraphs
from fewshot_sp.text.knowledge.graph import Edge, Entity, Graph
from fewshot_sp.text.knowledge.matching import Match, match_classes
from fewshot_sp.text.knowledge.triples import TripleGraph

log = logging.getLogger(__name__)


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

    def __init__(self, settings: KnowledgeSettings, model: str, seed: int) -> None:
        self.settings, self.model, self.seed = settings, model, seed
        self.facts: dict[ImageClass, Facts] = {}
        self._subgraphs: dict[ImageClass, Subgraphs] = {}

    @functools.cached_property
    def graph(self) -> Graph:
        return load_graph(self.settings.graph)

    def add_dataset(self, classes: Sequence[ImageClass]) -> None:
        """Matches all its classes together, so that each is the others' context."""
        known = {canonical(text) for each in classes for text in (each.id, each.name)}
        if strays := [label for label in self.settings.matches if canonical(label) not in known]:
            raise UserError(f"knowledge.matches names classes that the data lacks: {some(strays)}.")
        self.subgraphs(classes, torch.device("cpu"))

    def subgraphs(self, classes: Sequence[ImageClass], device: torch.device) -> Subgraphs:
        if any(each not in self.facts for each in classes):
            facts = self._gather(classes)
            tensors = self._tensors(classes, facts)
            for row, each in enumerate(classes):
                self.facts.setdefault(each, facts[row])
                self._subgraphs.setdefault(each, Subgraphs(*(part[row] for part in tensors)))
        parts = zip(*(self._subgraphs[each] for each in classes), strict=True)
        return Subgraphs(
            *(torch.stack(part).to(device, non_blocking=device.type == "cuda") for part in parts)
        )

    def _gather(self, classes: Sequence[ImageClass]) -> list[Facts]:
        matches = match_and_report(self.graph, self.settings, classes)
        if self.settings.shuffle_entities:
            order = derangement(len(matches), self.seed)
            matches = [matches[index]._replace(method="shuffled") for index in order]
        return [Facts(match, self._edges(match.entity) if match.entity else []) for match in matches]

    def _edges(self, entity: Entity) -> list[Edge]:
        return sorted(
            {*self.graph.edges(entity), *(self.graph.ancestry(entity) if self.settings.ancestors else [])}
        )

    def _text(self, entity: Entity) -> str:
        return entity.definition if self.settings.definitions else entity.name

    def _tensors(self, classes: Sequence[ImageClass], facts: Sequence[Facts]) -> Subgraphs:
        """Node features are the text model's frozen vectors, at a length of √width."""
        names = [each.name for each in classes]
        entities = [
            known.match.entity or Entity("", each.name, each.description)
            for each, known in zip(classes, facts, strict=True)
        ]
        entity_texts = [self._text(entity) for entity in entities]
        texts = sorted(
            {*names, *entity_texts, *(self._text(edge.neighbour) for each in facts for edge in each.edges)}
        )
        vectors = torch.from_numpy(_unit_vectors(self.model, texts))
        vector = dict(zip(texts, vectors * vectors.shape[1] ** 0.5, strict=True))

        relations = self.graph.relations
        sums = torch.zeros(len(classes), len(relations), vectors.shape[1])
        counts = torch.zeros(len(classes), len(relations))
        for row, each in enumerate(facts):
            for edge in each.edges:
                sums[row, relations.index(edge.relation)] += vector[self._text(edge.neighbour)]
                counts[row, relations.index(edge.relation)] += 1
        query, entity = (torch.stack([vector[text] for text in group]) for group in (names, entity_texts))
        return Subgraphs(query, entity, sums / counts.clamp(min=1)[..., None], counts)


def match_and_report(graph: Graph, settings: KnowledgeSettings, classes: Sequence[ImageClass]) -> list[Match]:
    require_names(classes)
    matches = match_classes(
        graph, classes, functools.partial(_unit_vectors, settings.matcher), settings.matches
    )
    width = max(len(each.name) for each in classes)
    for each, match in zip(classes, matches, strict=True):
        found = f"{match.entity.id} {match.entity.definition[:60]}" if match.entity else "no entity"
        flag = "POOR" if match.poor else ""
        log.info("%*s %4s %.2f by %-10s %s", width, each.name, flag, match.score, match.method, found)
    if poor := [each for each, match in zip(classes, matches, strict=True) if match.poor]:
        log.warning(
            "Doubtful matches: %s. Override with --set 'knowledge.matches={CLASS: ID}'.", some(poor, 20)
        )
    return matches


def _unit_vectors(model: str, sentences: Sequence[str]) -> np.ndarray:
    return F.normalize(torch.from_numpy(encode_sentences(model, sentences))).numpy()
