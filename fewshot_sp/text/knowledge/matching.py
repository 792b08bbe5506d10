"""Which entity each class means."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from episodes.errors import UserError
from episodes.names import ImageClass, canonical, is_imagenet_id
from fewshot_sp.text.knowledge.graph import Candidate, Entity, Graph

Encode = Callable[[Sequence[str]], np.ndarray]  # Sentences → unit vectors

# Log-odds for a unit of each kind of evidence.
_WEIGHTS = {"name": 8.0, "description": 16.0, "topic": 4.0, "kinship": 4.0}
_PEERS = 4
_ROUNDS = 3
_SHORTLIST = 5
_POOR_SCORE = 0.6


class Match(NamedTuple):
    entity: Entity | None
    method: str  # override, id, name, similarity or none
    score: float  # By name: the share of the evidence that this sense has. By similarity: the cosine.

    @property
    def poor(self) -> bool:
        return self.score < _POOR_SCORE


def match_classes(
    graph: Graph, classes: Sequence[ImageClass], encode: Encode, overrides: Mapping[str, str]
) -> list[Match]:
    """A sense wins by its own odds, its fit to the name and description, and the other classes' senses."""
    given = [_given(graph, image_class, overrides) for image_class in classes]
    options = _options(graph, classes, given, encode)
    flat = [candidate for senses in options for candidate in senses]
    if not flat:
        return [match or Match(None, "none", 0) for match in given]
    owners = np.repeat(np.arange(len(classes)), [len(senses) for senses in options])

    definitions = encode([candidate.entity.definition for candidate in flat])
    fit = (encode([f"a photo of a {entry.name}" for entry in classes])[owners] * definitions).sum(axis=1)
    evidence = np.array([candidate.prior for candidate in flat]) + _WEIGHTS["name"] * fit
    if any(entry.description for entry in classes):
        described = encode([entry.description for entry in classes]) * [
            [bool(entry.description)] for entry in classes
        ]
        evidence += _WEIGHTS["description"] * (described[owners] * definitions).sum(axis=1)
    affinity = _WEIGHTS["topic"] * definitions @ definitions.T
    if (kinship := graph.kinship([candidate.entity for candidate in flat])) is not None:
        affinity += _WEIGHTS["kinship"] * kinship
    beliefs = _settle(evidence, affinity, owners)

    def best(number: int) -> Match:
        if not len(own := np.flatnonzero(owners == number)):
            return Match(None, "none", 0)
        chosen = own[beliefs[own].argmax()]
        if flat[chosen].by_name:
            return Match(flat[chosen].entity, "name", float(beliefs[chosen]))
        name, found = encode([classes[number].name, flat[chosen].entity.name])
        return Match(flat[chosen].entity, "similarity", float(name @ found))

    return [match or best(number) for number, match in enumerate(given)]


def _given(graph: Graph, image_class: ImageClass, overrides: Mapping[str, str]) -> Match | None:
    spellings = {canonical(label): id for label, id in overrides.items()}
    if id := spellings.get(canonical(image_class.id)) or spellings.get(canonical(image_class.name)):
        if id != "none" and graph.entity(id) is None:
            raise UserError(
                f'knowledge.matches gives "{image_class}" the entity {id}, which the graph lacks.'
            )
        return Match(graph.entity(id), "override", 1)
    if is_imagenet_id(image_class.id[:9]) and (entity := graph.entity(image_class.id[:9])):
        return Match(entity, "id", 1)
    return None


def _options(
    graph: Graph, classes: Sequence[ImageClass], given: Sequence[Match | None], encode: Encode
) -> list[list[Candidate]]:
    """Each class's candidates. Where the graph offers all its entities, those with the nearest names."""
    options = [
        graph.candidates(entry.name) if match is None else [Candidate(match.entity)] if match.entity else []
        for entry, match in zip(classes, given, strict=True)
    ]
    if crowded := [number for number, senses in enumerate(options) if len(senses) > 100]:
        names = sorted({candidate.entity.name for number in crowded for candidate in options[number]})
        similarities = encode([classes[number].name for number in crowded]) @ encode(names).T
        for number, row in zip(crowded, similarities, strict=True):
            nearest = {names[index]: row[index] for index in row.argsort()[-_SHORTLIST:]}
            options[number] = [
                sense._replace(prior=sense.prior + 20 * nearest[sense.entity.name])
                for sense in options[number]
                if sense.entity.name in nearest
            ]
    return options


def _settle(evidence: np.ndarray, affinity: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each candidate's probability, once every class has leant towards the senses of its nearest peers."""
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    groups = np.searchsorted(owners[starts], owners)

    def softmax(scores: np.ndarray) -> np.ndarray:
        odds = np.exp(scores - np.maximum.reduceat(scores, starts)[groups])
        return odds / np.add.reduceat(odds, starts)[groups]

    beliefs = softmax(evidence)
    peers = min(_PEERS, len(starts) - 1)
    for _ in range(_ROUNDS if peers else 0):
        support = np.add.reduceat(affinity * beliefs, starts, axis=1)  # (candidates, classes)
        support[np.arange(len(owners)), groups] = -np.inf
        beliefs = softmax(evidence + np.sort(support, axis=1)[:, -peers:].mean(axis=1))
    return beliefs
