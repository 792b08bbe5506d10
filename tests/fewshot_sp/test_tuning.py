import json
import shutil

import pytest
import torch
from helpers import DINO, MINILM, RESNET, opened, write_folders

from episodes.errors import UserError
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models import Network
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.tuning import methods, protocol, tune
from fewshot_sp.tuning.methods import Methods, published_epochs
from fewshot_sp.tuning.task import Task

QUICK = {"tune": {"test_images": 2, "shots": 2, "seeds": 1, "epochs": 3}, "knowledge.score_epochs": 1}


@pytest.fixture
def tune_photos(photos, tiny_clip, tmp_path):
    def run(settings=None, **options):
        return tune(
            tmp_path,
            settings=QUICK | {"data.path": photos, "text.model": tiny_clip} | (settings or {}),
            **options,
        )

    return run


def test_test_images_are_fixed_first_and_never_trained_or_validated_on(photos):
    images = opened(photos).pooled()
    one, three = Task(images, 1, 2), Task(images, 3, 2)
    assert torch.equal(one.test, three.test)
    assert torch.equal(one.train(1), three.train(1)[:, :1])
    assert not torch.equal(three.train(1), three.train(2))
    assert sorted(torch.cat([three.test, three.train(1).flatten(), three.val(1)]).tolist()) == list(range(30))
    with pytest.raises(UserError, match="accordion \\(4\\)"):
        Task(images, 5, 2)


def test_the_datas_own_split_is_kept_less_copies_of_test_images(tmp_path):
    for seed, split in enumerate(["train", "val", "test"]):
        write_folders(tmp_path / split, "ab", 2, seed)
    shutil.copy(tmp_path / "test/a/0.png", tmp_path / "train/a/leak.png")
    images = opened(tmp_path, all_test=True).pooled()
    task = Task(images, 2, 8)
    for split, indices in {"train": task.train(1).flatten(), "val": task.val(1), "test": task.test}.items():
        expected = {str(tmp_path / split / name / f"{number}.png") for name in "ab" for number in (0, 1)}
        assert {images.origin(index) for index in indices} == expected


@pytest.mark.parametrize(
    "method", ["cpkp", "kp", "random-pruning", "no-feature-loss", "coop", "zero-shot", "linear-probe"]
)
def test_every_method_runs_on_clip(tune_photos, method, tmp_path):
    result = tune_photos({"tune.method": method})
    assert (result["method"], result["images"], result["classes"]) == (method, 10, 5)
    assert json.loads(next(tmp_path.glob("*/result.json")).read_text()) == result
    if method in ("kp", "no-feature-loss"):
        saved = json.loads(next(tmp_path.glob("*/seed-1/knowledge.json")).read_text())
        assert saved["correlation"]["feature_loss"] == (method == "kp")
        assert bool(saved["relations"]["hypernym"]["epochs"]) == (method != "kp")


def test_kp_is_cpkp_before_pruning(tune_photos, tmp_path, monkeypatch):
    classifiers, prompts = [], Methods.prompts
    monkeypatch.setattr(
        Methods, "prompts", lambda *arguments: classifiers.append(prompts(*arguments)) or classifiers[-1]
    )
    assert tune_photos()["unpruned_accuracy"] == tune_photos({"tune.method": "kp"})["accuracy"]
    cpkp, kp = (each.text for each in classifiers)
    assert torch.equal(cpkp.train().encode(cpkp.base_classes), kp.eval().encode(kp.base_classes))


def test_the_published_schedule_runs_on_open_clip_and_changes_no_encoder(
    photos, tiny_open_clip, tmp_path, monkeypatch
):
    encoder = Network(ModelSettings(backbone=tiny_open_clip))
    before = state_digest(encoder.state_dict())
    monkeypatch.setattr(protocol, "Network", lambda name: encoder)
    settings = QUICK | {"data.path": photos, "tune.backbone": tiny_open_clip, "tune.form": "spe"}
    assert tune(tmp_path, config="tune-published", settings=settings)["text_model"] == tiny_open_clip
    assert state_digest(encoder.state_dict()) == before
    assert [published_epochs(shots, 100) for shots in (1, 2, 4, 8, 16)] == [50, 100, 100, 200, 200]


def test_strength_is_chosen_before_a_test_image_is_embedded(tune_photos, monkeypatch):
    events, features, prompts = [], Methods.features, Methods.prompts

    def spy_features(self, indices, view=0):
        events.append("test" if torch.isin(indices, self.task.test).any() else "other")
        return features(self, indices, view)

    monkeypatch.setattr(Methods, "features", spy_features)
    monkeypatch.setattr(Methods, "prompts", lambda *arguments: events.append("train") or prompts(*arguments))
    assert tune_photos({"tune.strengths": [0.01, 1]})["seeds"][0]["strength"] in (0.01, 1)
    assert events.count("train") == 2
    assert set(events[events.index("test") :]) == {"test"}


@pytest.mark.parametrize("backbone", [RESNET, DINO])
def test_any_image_encoder_pairs_with_a_sentence_encoder(fsp, photos, backbone, tmp_path):
    pair = ["--data", photos, "--backbone", backbone, "--text-model", MINILM, "--run", tmp_path]
    pair += ["--shots", 1, "--set", "tune.test_images=2", "tune.epochs=3", "tune.seeds=2", "tune.views=1"]
    result = fsp("tune", *pair)
    assert result["accuracy"] >= 70
    assert result["std"] is not None
    assert "needs CLIP" in fsp("tune", *pair, "--method", "zero-shot", fails=True)


def test_a_zero_shot_template_takes_the_name_and_its_definition(tune_photos, monkeypatch):
    asked, encode = [], methods.encode_sentences
    monkeypatch.setattr(
        methods, "encode_sentences", lambda model, texts: asked.extend(texts) or encode(model, texts)
    )
    tune_photos({"tune.method": "zero-shot", "tune.template": "{}: {definition}"})
    assert len(asked) == 5
    assert asked[2].startswith("ant: social insect")
