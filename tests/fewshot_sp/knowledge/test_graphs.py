import logging
import os
import zipfile
from pathlib import Path

import nltk
import pytest
import yaml
from helpers import MINILM, shared

from episodes.errors import UserError
from episodes.names import ImageClass, name_classes
from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.encoders import encode_sentences
from fewshot_sp.text.knowledge import KnowledgeBase
from fewshot_sp.text.knowledge import wordnet as module
from fewshot_sp.text.knowledge.facts import load_graph
from fewshot_sp.text.knowledge.matching import match_classes


def match(graph, classes, overrides=None):
    classes = name_classes(classes) if isinstance(classes[0], str) else classes
    return match_classes(graph, classes, lambda texts: encode_sentences(MINILM, texts), overrides or {})


def test_wordnet_has_edges_of_each_type_in_both_directions(wordnet):
    edges = {
        (edge.relation, edge.neighbour.name)
        for id in ("tree.n.01", "n02084071", "bread.n.01", "tank.n.01")
        for edge in wordnet.edges(wordnet.entity(id))
    }
    assert {relation for relation, _ in edges} == set(wordnet.relations)
    assert {("hypernym", "canine"), ("hyponym", "puppy"), ("part", "trunk"), ("member", "forest")} <= edges


def test_siblings_are_a_few_other_kinds_of_the_same_thing(wordnet):
    dog, person = (wordnet.siblings(wordnet.entity(id)) for id in ("n02084071", "baker.n.01"))
    assert {("sibling", "wolf"), ("sibling", "fox")} <= {(edge.relation, edge.neighbour.name) for edge in dog}
    assert "dog" not in {edge.neighbour.name for edge in dog}
    assert len(person) == 8


def test_a_misspelling_is_mended_but_another_word_is_not(wordnet):
    assert [found.entity.name for found in wordnet.candidates("water lilly")] == ["water lily"]
    assert "razing" not in {found.entity.name for found in wordnet.candidates("crazing")}


def test_cifars_classes_get_the_senses_that_they_show(wordnet):
    expected = yaml.safe_load(Path(__file__).with_name("cifar100_senses.yaml").read_text())
    matches = dict(zip(expected, match(wordnet, list(expected)), strict=True))
    misses = {name for name, found in matches.items() if found.entity.id not in expected[name]}
    assert len(misses) <= 5, misses
    assert not misses & {"seal", "ray", "mouse", "plain"}


def test_the_other_classes_decide_a_sense(wordnet):
    [device, *_] = match(wordnet, ["mouse", "laptop", "joystick", "computer keyboard", "trackball"])
    [animal, *_] = match(wordnet, ["mouse", "hamster", "rat", "squirrel", "rabbit"])
    assert "electronic" in device.entity.description
    assert "rodents" in animal.entity.description


def test_a_description_decides_a_sense(wordnet):
    classes = [
        ImageClass("1", "crane", "a tall wading bird"),
        ImageClass("2", "crane", "a machine that lifts loads"),
    ]
    assert [found.entity.id for found in match(wordnet, classes)] == ["n02012849", "n03126707"]


def test_ids_and_overrides_come_first_and_doubt_is_flagged(wordnet):
    by_id, overridden, unknown = match(wordnet, ["n03126707", "Seal", "zzyzxq"], {"seal": "seal.n.02"})
    assert (by_id.entity.id, by_id.method, by_id.poor) == ("n03126707", "id", False)
    assert (overridden.entity.id, overridden.method) == ("n04159058", "override")
    assert (unknown.entity, unknown.poor) == (None, True)
    with pytest.raises(UserError, match="which the graph lacks"):
        match(wordnet, ["seal"], {"seal": "n00000001"})


@pytest.mark.parametrize(("name", "types", "triples"), [("wikidata_zs", 7, 7693), ("nell_zs", 3, 3055)])
def test_the_papers_graphs_load(name, types, triples):
    graph = load_graph(str(shared(f"data/graphs/{name}")))
    edges = {
        (e.relation, *sorted([id, e.neighbour.id]))
        for id, entity in graph.entities.items()
        for e in graph.edges(entity)
    }
    assert len(graph.relations) == types
    assert 0.95 * triples < len(edges) <= triples  # Some are stated in both directions.


def test_a_file_of_triples_is_matched_by_name_and_then_by_similarity(tmp_path):
    (tmp_path / "facts.csv").write_text("Subject,Predicate,Object\nQ1,is_a,ex:big_cat\nQ2,has,ex:wheel\n")
    (tmp_path / "entities.tsv").write_text("id\tname\nQ1\tTiger\nQ2\tautomobile\n")
    graph = load_graph(str(tmp_path / "facts.csv"))
    tiger, car, cloud = match(graph, ["tiger", "car", "cloud"])
    assert (tiger.entity.id, tiger.method, car.entity.id, car.method) == ("Q1", "name", "Q2", "similarity")
    assert (car.poor, cloud.poor) == (False, True)
    assert [edge.neighbour.name for edge in graph.edges(tiger.entity)] == ["big cat"]
    assert [edge.neighbour.name for edge in graph.edges(graph.entity("ex:wheel"))] == ["automobile"]


@pytest.mark.parametrize(
    "header", ["entity1,relation,entity2", "Entity 1,Relation,Entity 2", "e1,rel,e2", ""]
)
def test_usual_headers_are_read_as_headers(header, tmp_path):
    (tmp_path / "triples.csv").write_text(f"{header}\ncat,eats,Q2\n")
    (tmp_path / "entities.csv").write_text("id,title,description\nQ2,Mouse,a\xa0rodent\n", "utf-8")
    graph = load_graph(str(tmp_path))
    assert graph.relations == ["eats"]
    assert list(graph.entities.values()) == [("Q2", "Mouse", "a rodent"), ("cat", "cat", "")]


def test_matches_are_listed_once_and_capped(tmp_path, caplog):
    classes = name_classes([f"item {letter}" for letter in "abcdefghijklmno"])
    (tmp_path / "triples.tsv").write_text("".join(f"{entry.id}\tis\tthing\n" for entry in classes))
    base = KnowledgeBase(KnowledgeSettings(graph=str(tmp_path)), MINILM, 0)
    with caplog.at_level(logging.INFO, "fewshot_sp"):
        base.add_splits([classes[:13], classes[13:]])
        base.add_splits([classes])
    assert caplog.text.count(" by name") == 10 + 2
    assert "and 3 more" in caplog.text


def zip_wordnet(corpora):
    corpora.mkdir()
    with zipfile.ZipFile(corpora / "wordnet.zip", "w") as archive:
        archive.writestr("wordnet/data.noun", "nouns")
    return True


def test_nltks_zipped_wordnet_is_found(tmp_path, monkeypatch):
    zip_wordnet(tmp_path / "corpora")
    monkeypatch.setattr(module, "_SYSTEM_FOLDER", tmp_path / "absent")
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    assert (module._installed() / "data.noun").read_text() == "nouns"


def test_wordnet_is_downloaded_into_a_private_folder_under_umask_002(empty_cache, monkeypatch):
    def download(name, download_dir, quiet):
        return not os.stat(download_dir).st_mode & 0o022 and zip_wordnet(Path(download_dir, "corpora"))

    monkeypatch.setattr(nltk, "download", download)
    before = os.umask(0o002)
    try:
        assert (module._downloaded() / "data.noun").read_text() == "nouns"
    finally:
        os.umask(before)
