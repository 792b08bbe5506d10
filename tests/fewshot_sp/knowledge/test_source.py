import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from helpers import MINILM
from PIL import Image

from episodes.errors import UserError
from episodes.names import name_classes
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.evaluation import evaluate
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runs import Run
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.text.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.text.knowledge.encoder import correlation, off_diagonal
from fewshot_sp.text.transformer import load_transformer
from fewshot_sp.training import metatrain
from fewshot_sp.training.loop import Trainer
from fewshot_sp.tuning.classifier import PromptClassifier
from fewshot_sp.tuning.objective import PromptTuning

THINGS = ["tiger", "piano", "volcano", "banana", "submarine", "tulip"]
CLASSES = name_classes([f"item {letter}" for letter in "uvwxyz"])
CPKP = {"text.encoder": "cpkp", "text.model": MINILM}


@pytest.fixture
def graph(tmp_path):
    """The classes' names say nothing. One relation type says what each shows; the other names its rival."""
    rows = [
        f"{each.id}\t{relation}\t{THINGS[(number + shift) % 6]}"
        for number, each in enumerate(CLASSES)
        for relation, shift in [("shows", 0), ("misleads", 1)]
    ]
    (tmp_path / "triples.tsv").write_text("\n".join(rows))
    return tmp_path


def tuned(graph, form, epochs=8, **knowledge):
    """Prompts tuned on "images" that are the text model's own features of the things shown."""
    settings = {"knowledge": {"graph": graph, **knowledge}, "tune": {"lr": 0.003}}
    config = resolve_config("tune", settings)
    text = KnowledgeText.of(config, CLASSES, form, epochs, KnowledgeBase(config.knowledge, MINILM, 0))
    text.base_classes = CLASSES
    labels = torch.arange(6).repeat(6)
    noise = torch.randn(36, text.width, generator=torch.Generator().manual_seed(0))
    features = F.normalize(load_transformer(MINILM).encode(THINGS))[labels] + 0.05 * noise
    classifier = PromptClassifier(text, CLASSES, temperature=0.1)
    objective = PromptTuning(classifier, lambda batch, step: features[batch], labels, config.tune, epochs, 0)
    Trainer(objective, classifier, None, None).run()
    return text.eval()


def test_pruning_keeps_the_informative_type_and_drops_the_misleading_one(graph):
    text = tuned(graph, "spe", blend=1)
    assert dict(zip(text.shape.relations, text.pruning.kept.tolist(), strict=True)) == {
        "shows": True,
        "misleads": False,
    }


def test_the_feature_tier_loss_lowers_correlation(graph):
    def mean_square(weight):
        features = tuned(graph, "shr", feature_loss=weight, pruning="none").graph_features(CLASSES)
        return off_diagonal(correlation(features, features)).square().mean()

    assert mean_square(1) < 0.8 * mean_square(0)


def test_shr_with_no_strength_is_coop(graph):
    coop = tuned(graph, "coop", 4)
    assert torch.equal(tuned(graph, "shr", 4, strength=0).encode(CLASSES), coop.encode(CLASSES))
    assert not torch.allclose(
        tuned(graph, "shr", 4, strength=0.01).encode(CLASSES), coop.encode(CLASSES), atol=1e-4
    )


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpkp")
    metatrain(folder, init=pretrained, settings=CPKP)
    return folder


def test_matches_and_explanations_are_saved_and_drawn(run, fsp, tmp_path):
    saved = json.loads((run / "metatrain/knowledge.json").read_text())
    assert len(saved["classes"]) == 100
    assert saved["classes"]["seal"]["entity"]["id"] == "n02076196"
    assert saved["relations"]["hypernym"]["scores"]
    for edge in saved["classes"]["table"]["edges"]:
        assert edge["pruned"] != saved["relations"][edge["relation"]]["kept"]
    fsp(
        "plot",
        "knowledge",
        "--run",
        run,
        "--against",
        run,
        "--class",
        "Maple Tree",
        "--out",
        tmp_path / "a.png",
    )
    assert Image.open(tmp_path / "a.png").width > 1000
    assert "no class" in fsp("plot", "knowledge", "--run", run, "--class", "okapi", fails=True)


def test_the_saved_vectors_are_those_of_the_saved_weights(run, cifar_fs):
    text = Learner.load(Run(run).metatrain).text
    saved = text(cifar_fs.classes)
    text._saved = {}
    assert torch.allclose(text(cifar_fs.classes), saved, atol=1e-3)


def test_classes_never_seen_in_training_are_tested_and_predicted(run, caltech, fsp, tmp_path):
    assert evaluate(run)["text_encoder"] == "cpkp"
    assert evaluate(run, settings={"data.path": caltech})["names"] == "true"
    for name in ("anchor", "bonsai"):
        shutil.copytree(caltech / name, tmp_path / name)
    rows = fsp("predict", "--run", run, "--support", tmp_path, caltech / "bonsai")["predictions"]
    assert len(rows) == 6
    assert {row["label"] for row in rows} <= {"anchor", "bonsai"}


def test_it_resumes_and_leaves_the_text_model_as_it_was(run, pretrained, tmp_path):
    before = state_digest(load_transformer(MINILM).module.state_dict())
    metatrain(tmp_path, init=pretrained, settings=CPKP, max_steps=4)
    metatrain(tmp_path)
    assert state_digest(load_transformer(MINILM).module.state_dict()) == before
    first, second = (state_digest(Learner.load(Run(each).metatrain).state_dict()) for each in (run, tmp_path))
    assert first == second


def test_shuffled_entities_leave_no_class_its_own(graph):
    config = resolve_config("tune", {"knowledge": {"graph": graph, "shuffle_entities": True}})
    base = KnowledgeBase(config.knowledge, MINILM, 0)
    base.add_dataset(CLASSES)
    entities = [base.facts[each].match.entity.id for each in CLASSES]
    assert sorted(entities) == [each.id for each in CLASSES]
    assert all(entity != each.id for entity, each in zip(entities, CLASSES, strict=True))


def test_an_override_for_no_class_is_a_mistake(graph):
    with pytest.raises(UserError, match="the data lacks: itme"):
        tuned(graph, "shr", matches={"itme": "tiger"})
