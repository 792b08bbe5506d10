"""A graph from a file of triples, with an optional table of entity names beside it."""

import re
from collections import defaultdict
from pathlib import Path

from episodes.errors import UserError
from episodes.names import canonical
from episodes.sources.base import files_with
from episodes.tables import read_table
from fewshot_sp.text.knowledge.graph import Candidate, Edge, Entity, Graph

MAX_RELATION_TYPES = 256
MAX_ENTITIES = 200_000

_TRIPLES = {
    "head": ["head", "subject", "source", "entity1", "e1", "headentity", "headid", "node1"],
    "relation": ["relation", "predicate", "property", "rel", "relationtype", "relationid"],
    "tail": ["tail", "object", "target", "entity2", "e2", "tailentity", "tailid", "node2"],
}
_ENTITIES = {
    "id": ["id", "entity", "entityid", "qid"],
    "name": ["name", "label", "title", "entityname"],
    "description": ["description", "definition", "gloss"],
}


class TripleGraph(Graph):
    def __init__(self, path: Path) -> None:
        triples_file = _table(path, "triples") if path.is_dir() else path
        if triples_file is None:
            raise UserError(
                f"{path} holds neither WordNet's data.noun nor a triples.tsv (head, relation, tail)."
            )
        rows = read_table(triples_file, _TRIPLES, required=3)
        triples = sorted({(row["head"], row["relation"], row["tail"]) for row in rows})
        self.relations = sorted({relation for _, relation, _ in triples})
        ids = sorted({id for head, _, tail in triples for id in (head, tail)})
        if len(self.relations) > MAX_RELATION_TYPES or len(ids) > MAX_ENTITIES:
            raise UserError(
                f"{triples_file} has {len(self.relations):,} relation types and {len(ids):,} entities; "
                f"the limits are {MAX_RELATION_TYPES} and {MAX_ENTITIES:,}. Check its column order."
            )

        names_file = _table(triples_file.parent, "entities")
        rows = read_table(names_file, _ENTITIES, required=1) if names_file else []
        named = {row["id"]: (_tidy(row["name"]), _tidy(row["description"])) for row in rows}
        self.entities = {}
        for id in ids:
            name, description = named.get(id, ("", ""))
            self.entities[id] = Entity(id, name or _name_in(id), description)
        self._edges: dict[str, set[Edge]] = defaultdict(set)
        for head, relation, tail in triples:
            self._edges[head].add(Edge(relation, self.entities[tail]))
            self._edges[tail].add(Edge(relation, self.entities[head]))
        self._by_name = defaultdict(list)
        for entity in self.entities.values():
            self._by_name[_key(entity.name)].append(Candidate(entity))
        self._everything = [Candidate(entity, by_name=False) for entity in self.entities.values()]

    def entity(self, id: str) -> Entity | None:
        return self.entities.get(id)

    def edges(self, entity: Entity) -> list[Edge]:
        return sorted(self._edges[entity.id])

    def candidates(self, name: str) -> list[Candidate]:
        return self._by_name.get(_key(name)) or self._everything


def _table(folder: Path, stem: str) -> Path | None:
    return next(iter(files_with(folder, *(f"{stem}.{suffix}" for suffix in ("tsv", "csv", "txt")))), None)


def _name_in(id: str) -> str:
    """`concept:sea_lion` and `http://…/Sea_lion` name a sea lion."""
    return re.split(r"[:/#]", id.strip("<>/"))[-1].replace("_", " ") or id


def _tidy(text: str) -> str:
    return " ".join(text.split())  # Spreadsheets leave non-breaking spaces.


def _key(name: str) -> str:
    return canonical(name).replace(" ", "")
