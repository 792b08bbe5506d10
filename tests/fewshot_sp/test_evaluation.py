import dataclasses
import json
import shutil
import sys
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import noise, opened, png
from sklearn.linear_model import LogisticRegression

from episodes.errors import UserError
from episodes.loader import Loader
from episodes.sampler import derangement, sample_episodes
from episodes.settings import Augmentation
from fewshot_sp.config.registries import HEADS
from fewshot_sp.evaluation import evaluate
from fewshot_sp.features import Embedder, FeatureCache, shared_trunks
from fewshot_sp.heads import Space
from fewshot_sp.heads.choice import named_head
from fewshot_sp.heads.scoring import FeatureTable, interval
from fewshot_sp.heads.transductive import Transductive
from fewshot_sp.methods.learner import load_learner
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.runtime import Runtime

CPU = Runtime(torch.device("cpu"), "fp32")
VIEWS = Augmentation(min_crop_area=0.08, flip=True)


def episode_logits(embed, episodes, text, head, views=1, transductive=None, fitted=None):
    head = Transductive(named_head(head), transductive) if transductive else named_head(head)
    needs = head.needs._replace(views=views)
    table = FeatureTable.of(embed, episodes.support, episodes.query, text, needs, Space(base=fitted))
    return table.logits(episodes, head)


@pytest.fixture
def learner(prompted):
    weights = find_weights(prompted)
    return load_learner(weights, weights.config(None, {}))


@pytest.fixture
def embedded(monkeypatch, empty_cache):
    """The (view, index) of every image that passes through a trunk."""
    seen, tokens = [], Embedder.tokens

    def spy(self, indices, view=0):
        seen.extend((view, index) for index in indices.tolist())
        return tokens(self, indices, view)

    monkeypatch.setattr(Embedder, "tokens", spy)
    return seen


@pytest.mark.parametrize(("head", "shots", "views"), [("prototype", 1, 1), ("logistic", 3, 4)])
@torch.no_grad()
def test_cached_evaluation_equals_a_plain_one(learner, cifar_fs, head, shots, views, empty_cache):
    images, network = cifar_fs.splits["test"], learner.network
    episodes, text = sample_episodes(images, 5, shots, 3, 6, 0), learner.class_vectors(images.classes)
    cache = FeatureCache(Embedder(network, images, CPU, VIEWS))
    episode_logits(cache, episodes[2:4], text, head, views)  # Leaves it partly filled.
    fast = episode_logits(cache, episodes, text, head, views)

    loader = Loader(images, network.preprocessing, CPU.device)
    for number in range(len(episodes)):
        shown, prompts = (
            episodes.support[number].flatten(),
            text[episodes.classes[number]].repeat_interleave(shots, 0),
        )
        support = torch.cat([network(loader.view(shown, view, VIEWS), prompts) for view in range(views)])
        query = F.normalize(network(loader.view(episodes.query[number])))
        if head == "prototype":
            assert torch.allclose(fast[number], query @ F.normalize(support).T, atol=1e-5)
        else:
            model = LogisticRegression(tol=1e-8).fit(
                F.normalize(support).double(), np.tile(np.arange(5).repeat(shots), views)
            )
            assert np.allclose(fast[number].softmax(1), model.predict_proba(query.double()), atol=1e-3)


@torch.no_grad()
def test_runs_share_a_trunks_output_only_where_it_is_the_same(learner, cifar_fs):
    network, images, indices, passes = learner.network, cifar_fs.splits["test"], torch.arange(6), []
    network.backbone.layers[0].register_forward_hook(lambda *_: passes.append(1))

    def features(images=images, view=0, seed=0):
        return Embedder(network, images, CPU, VIEWS, seed)(indices, [None], view)

    others = [{"images": cifar_fs.splits["val"]}, {"view": 1}, {"view": 1, "seed": 1}]
    expected = [features(**change) for change in [{}, *others]]
    with shared_trunks():
        for _ in range(2):
            torch.testing.assert_close([features(**change) for change in [{}, *others]], expected)
        next(network.tail_layers.parameters()).mul_(2)
        assert not torch.equal(other_tail := features(), expected[0])
        assert len(passes) == 2 * len(expected)
        next(network.backbone.layers[0].parameters()).mul_(2)
        assert not torch.equal(features(), other_tail)
        # As a pretrained transformer's position embedding, which a layer reads and does not hold.
        network.backbone.register_buffer("outside", torch.ones(1))
        features()
        assert len(passes) == 2 * len(expected) + 2


@pytest.mark.parametrize(
    ("head", "transductive"),
    [
        *((head, None) for head in HEADS),
        ("aligned", "tim"),
        ("prototype", "pt-map"),
    ],
)
def test_no_querys_prediction_depends_on_its_label(learner, cifar_fs, head, transductive):
    options = {"transductive": transductive, "fitted": learner.head}
    images = cifar_fs.splits["test"]
    episodes, text = sample_episodes(images, 5, 2, 3, 1, 0), learner.class_vectors(images.classes)
    text = text[:, : learner.network.width] if named_head(head).needs.text == "shared" else text
    embedder = Embedder(learner.network, images, CPU)
    honest = episode_logits(embedder, episodes, text, head, **options)

    embedder.labels = embedder.labels.clone()
    embedder.labels[episodes.query] = (embedder.labels[episodes.query] + 1) % 20
    relabelled = dataclasses.replace(episodes, query=episodes.query.flip(1), answers=episodes.answers * 0)
    assert torch.allclose(
        episode_logits(embedder, relabelled, text, head, **options).flip(1), honest, atol=1e-4
    )

    embedder.labels[episodes.support] = 0  # Whereas a support image's label chooses its prompt.
    is_same = torch.allclose(episode_logits(embedder, episodes, text, head, **options), honest, atol=1e-4)
    assert is_same == (named_head(head).needs.text != "prompt")


def test_a_seed_gives_the_same_episodes_for_any_method(pretrained, prompted):
    plain = evaluate(pretrained)["episodes_fingerprint"]
    others = [{}, {"names": "shuffled"}, {"head": "logistic", "views": 2}, {"seed": 1}]
    same = [evaluate(prompted, settings={"test": entry})["episodes_fingerprint"] == plain for entry in others]
    assert same == [True, True, True, False]


def test_only_drawn_images_are_embedded_and_only_once(prompted, embedded):
    evaluate(prompted, settings={"test.episodes": 3})
    assert len(embedded) <= 3 * 5 * 4
    first = evaluate(prompted, settings={"test.episodes": 300})
    evaluate(prompted, settings={"test": {"ways": 10, "shots": 3, "head": "prototype"}})
    evaluate(prompted, settings={"test.names": "none"})
    assert sorted(embedded) == [(0, index) for index in range(160)]
    assert evaluate(prompted, settings={"test.episodes": 300}) == first


@pytest.mark.parametrize(
    "change",
    [None, "weight", "prompt", "statistic", "image", "text", "precision", "size", "pooling", "views"],
)
def test_any_change_invalidates_the_cache(learner, cifar, tmp_path, embedded, change):
    for name in ("bed", "fox"):
        shutil.copytree(cifar / name, tmp_path / name)
    network, runtime, views = learner.network, CPU, VIEWS
    text = learner.class_vectors(opened(tmp_path, all_test=True).classes)

    def embed():
        images = opened(tmp_path, all_test=True).splits["test"]
        FeatureCache(Embedder(network, images, runtime, views))(torch.arange(2), [text], view=1)

    embed()
    if change == "weight":
        next(network.parameters()).data[0, 0, 0, 0] += 1e-3
    elif change == "prompt":
        next(network.prompt.parameters()).data[0, 0] += 1e-3
    elif change == "statistic":
        network.backbone.layers.norm.norm.running_mean[0] += 1e-3
    elif change == "image":
        for number, file in enumerate((tmp_path / "bed").iterdir()):
            file.write_bytes(png(noise(number)))
    elif change == "text":
        text = text.flip(0)
    elif change == "precision":
        runtime = Runtime(CPU.device, "bf16")
    elif change == "size":
        wider = network.preprocessing.model_copy(update={"resize": 1.2})
        network.preprocessing = network.backbone.preprocessing = wider
    elif change == "pooling":
        network.settings = network.settings.model_copy(update={"pooling": "head"})
    elif change == "views":
        views = Augmentation(flip=True)
    embed()
    assert len(embedded) == (4 if change else 2)


def test_without_names_a_frozen_run_is_its_pretraining(pretrained, prompted):
    plain = evaluate(prompted, settings={"test.names": "none"})
    assert plain["accuracy"] == evaluate(pretrained)["accuracy"] != evaluate(prompted)["accuracy"]
    with pytest.raises(UserError, match="needs a model that uses text"):
        evaluate(pretrained, settings={"test.names": "shuffled"})


@pytest.mark.parametrize("count", [2, 3, 20])
def test_shuffling_leaves_no_class_its_name(count):
    for seed in range(20):
        order = derangement(count, seed)
        assert sorted(order) == list(range(count))
        assert (order != np.arange(count)).all()


def test_the_interval():
    assert interval(torch.tensor([40.0, 60, 60, 80])) == pytest.approx((60, 1.96 * (800 / 3) ** 0.5 / 2))


def test_classes_that_a_run_has_seen_are_never_scored(prompted, cifar, tmp_path):
    result = evaluate(prompted, settings={"data.dataset": "fc100"})
    assert result["classes"] == 5
    assert "the 5 unseen of 20 classes" in result["dataset"]
    with pytest.raises(UserError, match="trained or selected on 15"):
        evaluate(prompted, settings={"data.dataset": "fc100", "test.ways": 7})

    # Known by its images under another name, and by its name with other images.
    for name, folder in {"apple": "rose", "bed": "Aquarium Fish", "fox": "fox", "man": "man"}.items():
        shutil.copytree(cifar / name, tmp_path / folder)
    assert evaluate(prompted, settings={"data.path": tmp_path, "test.ways": 2})["classes"] == 2


def test_results_are_kept_with_their_provenance(prompted):
    result = evaluate(prompted, settings={"test.seed": 77})
    saved = [json.loads(file.read_text()) for file in (prompted / "metatrain/results").iterdir()]
    [kept] = [entry for entry in saved if entry["seed"] == 77]
    assert np.mean(kept.pop("episode_accuracies")) == pytest.approx(result["accuracy"])
    assert kept == result
    assert (result["resolution"], result["versions"]["torch"]) == ("32×32", torch.__version__.split("+")[0])
    assert result["dataset"].startswith("cifar-fs (modified")


def test_what_training_fixed_cannot_change_at_test_time(prompted):
    with pytest.raises(UserError, match="text.encoder"):
        evaluate(prompted, settings={"text.encoder": "glove"})


def test_no_logits_are_kept_however_many_episodes_there_are(pretrained, monkeypatch):
    given, held = [], []

    def head(features):
        held.append(sum(len(logits()) for logits in given if logits() is not None))
        logits = (features.query @ features.support.mean(dim=2).mT).numpy()
        given.append(weakref.ref(logits))
        return torch.from_numpy(logits)

    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(head=head))
    evaluate(pretrained, settings={"test": {"head": "mine:head", "ways": 20, "episodes": 5000}})
    assert 0 < max(held) < 1000
