"""What CPKP asks of a knowledge graph."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SIBLING = "sibling"  # A relation type that is derived, and is no graph's own.


class Entity(NamedTuple):
    id: str
    name: str
    description: str = ""

    @property
    def definition(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name


class Edge(NamedTuple):
    relation: str
    neighbour: Entity


class Candidate(NamedTuple):
    entity: Entity
    prior: float = 0  # The log-odds that a class of pictures means this entity, before any context.
    by_name: bool = True  # Whether it bears the class's whole name.


class Graph(ABC):
    relations: list[str]

    @abstractmethod
    def entity(self, id: str) -> Entity | None: ...

    @abstractmethod
    def edges(self, entity: Entity) -> list[Edge]:
        """One hop, in either direction."""

    @abstractmethod
    def candidates(self, name: str) -> list[Candidate]:
        """The entities that a class of this name may mean."""

    def ancestry(self, entity: Entity) -> list[Edge]:
        """Edges to all that the entity is a kind of, if the graph has a taxonomy to tell."""
        return []

    def siblings(self, entity: Entity) -> list[Edge]:
        """Edges to other kinds of what the entity is a kind of, if the graph has a taxonomy to tell."""
        return []

    def kinship(self, entities: Sequence[Entity]) -> np.ndarray | None:
        """(n, n) from 0 to 1: how closely each pair is related, if the graph has a taxonomy to tell."""
        return None
