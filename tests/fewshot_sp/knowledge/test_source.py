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
from fewshot_sp.methods.learner import load_learner
from fewshot_sp.runs import Run
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.text import TextRecipe
from fewshot_sp.text.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.text.knowledge.encoder import correlation, off_diagonal
from fewshot_sp.text.transformer import load_transformer
from fewshot_sp.training import metatrain
from fewshot_sp.training.loop import Trainer
from fewshot_sp.tuning.classifier import PromptClassifier
from fewshot_sp.tuning.objective import PromptTuning

THINGS = ["tiger", "piano", "volcano", "banana", "submarine", "tulip"]
CLASSES = name_classes([f"item {letter}" for letter in "uvwxyz"])
CPKP = {
    "text.encoder": "cpkp",
    "text.model": MINILM,
    "knowledge.definitions": False,
    "metatrain.steps_per_epoch": 2,
}


@pytest.fixture
def graph(tmp_path):
    """The classes' names say nothing. One relation type says what each shows; the other names its rival."""
    rows = [
        f"{entry.id}\t{relation}\t{THINGS[(number + shift) % 6]}"
        for number, entry in enumerate(CLASSES)
        for relation, shift in [("shows", 0), ("misleads", 1)]
    ]
    (tmp_path / "triples.tsv").write_text("\n".join(rows))
    return tmp_path


def tuned(graph, form, epochs=8, tune=None, noise=0.05, **knowledge):
    """Prompts tuned on "images" that are the text model's own features of the things shown."""
    settings = {"knowledge": {"graph": graph, **knowledge}, "tune": {"lr": 0.003} | (tune or {})}
    config = resolve_config("tune", settings)
    text = KnowledgeText.of(
        TextRecipe(config.text, config.knowledge, 0, epochs),
        [CLASSES],
        form,
        KnowledgeBase(config.knowledge, MINILM, 0),
    )
    labels = torch.arange(6).repeat(6)
    errors = torch.randn(36, text.width, generator=torch.Generator().manual_seed(0))
    features = F.normalize(load_transformer(MINILM).encode(THINGS))[labels] + noise * errors
    classifier = PromptClassifier(text, temperature=0.1)
    objective = PromptTuning(classifier, lambda batch, step: features[batch], labels, config.tune, epochs, 0)
    Trainer(objective, classifier, None, None).run()
    return text.eval()


def test_gradient_probes_agree_with_exact_ones(graph, monkeypatch):
    # With no noise, no learning and equal classes in each half, both see the same loss.
    monkeypatch.setattr(PromptTuning, "_order", lambda self, seed: torch.arange(36))
    still = {"lr": 1e-9, "context_lr": 1e-9}
    exact, estimated = (
        tuned(graph, "inductive", 1, still | {"probes": probes}, noise=0, strength=0.0003).pruning.gains
        for probes in ("exact", "gradient")
    )
    assert exact.abs().min() > 1e-5
    assert torch.allclose(estimated, exact, rtol=0.1, atol=0)


@pytest.mark.parametrize("probes", ["exact", "gradient"])
def test_pruning_keeps_the_informative_type_and_drops_the_misleading_one(graph, probes):
    text = tuned(graph, "spe", tune={"probes": probes}, blend=1)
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


def learner(run):
    return load_learner(find_weights(run), Run(run).metatrain.config())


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
    text = learner(run).text
    saved = text(cifar_fs.classes)
    text._saved = {}
    text.base.add_splits([cifar_fs.splits[split].classes for split in ("train", "val", "test")])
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
    metatrain(tmp_path, init=pretrained, settings=CPKP, max_steps=3)
    metatrain(tmp_path)
    assert state_digest(load_transformer(MINILM).module.state_dict()) == before
    first, second = (state_digest(learner(folder).state_dict()) for folder in (run, tmp_path))
    assert first == second


def test_test_classes_names_do_not_change_the_trained_weights(run, pretrained, cifar_fs, tmp_path):
    things = ["laptop", "joystick", "submarine", "stamp", "barrel"]
    rows = (
        f"{entry.id},{things[number % 5]}\n" for number, entry in enumerate(cifar_fs.splits["test"].classes)
    )
    (tmp_path / "names.csv").write_text("class,name\n" + "".join(rows))
    metatrain(tmp_path / "run", init=pretrained, settings=CPKP | {"data.class_names": tmp_path / "names.csv"})
    assert state_digest(learner(tmp_path / "run").state_dict()) == state_digest(learner(run).state_dict())


def test_shuffled_entities_leave_no_class_its_own(graph):
    config = resolve_config("tune", {"knowledge": {"graph": graph, "shuffle_entities": True}})
    base = KnowledgeBase(config.knowledge, MINILM, 0)
    base.add_splits([CLASSES])
    entities = [base.facts[entry].match.entity.id for entry in CLASSES]
    assert sorted(entities) == [entry.id for entry in CLASSES]
    assert all(entity != entry.id for entity, entry in zip(entities, CLASSES, strict=True))


def test_an_override_for_no_class_is_a_mistake(graph):
    with pytest.raises(UserError, match="the data lacks: itme"):
        tuned(graph, "shr", matches={"itme": "tiger"})
