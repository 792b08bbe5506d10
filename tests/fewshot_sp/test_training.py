import json
import shutil

import pytest
import torch
from helpers import QUICK, changed, noise, png, weights

from episodes.benchmarks import benchmarks
from episodes.errors import UserError
from fewshot_sp.evaluation import evaluate
from fewshot_sp.training import metatrain, pretrain
from fewshot_sp.training.validation import Validator

UNALIGNED = {"validation.align": False}  # Fitting the aligned head is most of a short stage.


def test_pretraining_learns_and_records(pretrained):
    stage = pretrained / "pretrain"
    first, second = map(json.loads, (stage / "metrics.jsonl").read_text().splitlines())
    assert second["loss"] < first["loss"] - 0.1
    assert list((stage / "tensorboard").iterdir())
    assert json.loads((pretrained / "run.json").read_text()) == {"format": 2}


def test_test_classes_have_no_effect_on_training(
    pretrain_cifar, pretrained, prompted, cifar, clip_vectors, tmp_path
):
    data, run = shutil.copytree(cifar, tmp_path / "data"), tmp_path / "run"
    for name in benchmarks()["cifar-fs"].classes["test"]:
        for number, file in enumerate((data / name).iterdir()):
            file.write_bytes(png(noise(number)) if number else b"unreadable")
    pretrain_cifar(run, {"data.path": data})
    metatrain(run, settings={"text.encoder": clip_vectors})
    assert not changed(weights(run, "pretrain"), weights(pretrained, "pretrain"))
    assert not changed(weights(run, "metatrain"), weights(prompted, "metatrain"))
    with pytest.raises(UserError, match="corrupt"):
        evaluate(run)


@pytest.mark.parametrize(("keep", "epoch"), [("best", 2), ("last", 3)])
def test_the_epoch_is_chosen_on_validation_classes(metatrain_cifar, tmp_path, monkeypatch, keep, epoch):
    scores, prompts = iter([50.0, 70.0, 60.0]), []

    def validate(self):
        assert [entry.id for entry in self.images.classes] == benchmarks()["cifar-fs"].classes["val"]
        prompts.append(self.learner.network.prompt.spatial[0].weight.detach().clone())
        return next(scores)

    monkeypatch.setattr(Validator, "__call__", validate)
    assert (
        metatrain_cifar(tmp_path, UNALIGNED | {"metatrain.epochs": 3, "metatrain.keep": keep})["kept_epoch"]
        == epoch
    )
    assert torch.equal(weights(tmp_path, "metatrain")["network.prompt.spatial.0.weight"], prompts[epoch - 1])


@pytest.mark.parametrize(
    ("tune", "trunk", "tail"),
    [
        ("backbone", True, True),
        ("tail", False, True),
        ("support-tail", False, False),
        ("prompt", False, False),
    ],
)
def test_only_what_is_tuned_changes(metatrain_cifar, pretrained, tmp_path, tune, trunk, tail):
    metatrain_cifar(
        tmp_path, UNALIGNED | {"metatrain.tune": tune, "metatrain.shots": 2, "metatrain.episodes_per_step": 2}
    )
    before, after = weights(pretrained, "pretrain"), weights(tmp_path, "metatrain")
    network = {key: value for key, value in before.items() if key.startswith("network.")}
    moved, last = changed(network, after), "stage3_0.reduce"
    assert any("stem" in key for key in moved) == trunk
    assert any("running_mean" in key for key in moved) == trunk
    assert (f"network.backbone.layers.{last}" in moved) == tail
    if tune == "support-tail":
        assert not torch.equal(
            after[f"network.support_tail.{last}"], after[f"network.backbone.layers.{last}"]
        )
    assert evaluate(tmp_path, settings={"test.views": 2})["shots"] == 2


@pytest.mark.parametrize("config", ["cifar-fs", "cifar-fs-cpu"])
def test_the_recipes_run_in_bf16(config, cifar, clip_vectors, tmp_path):
    settings = QUICK | {"data.path": cifar, "model.image_size": 32, "precision": "bf16"}
    settings |= {"pretrain.batch_size": 4, "metatrain.cached_images": 2, "metatrain.queries": 1}
    pretrain(tmp_path, config=config, settings=settings, max_steps=1, validate=False)
    metatrain(
        tmp_path, settings={"text.encoder": clip_vectors, "metatrain.ways": 2}, max_steps=1, validate=False
    )
    assert evaluate(tmp_path, settings={"test.episodes": 2, "test.ways": 2})["precision"] == "bf16"


def test_metatraining_without_text(metatrain_cifar, tmp_path):
    metatrain_cifar(tmp_path, UNALIGNED | {"text.encoder": "none"})
    assert evaluate(tmp_path)["text_encoder"] is None


def test_other_settings_need_a_new_run_or_overwrite(pretrained, clip_vectors, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    metatrain(run, settings={"text.encoder": clip_vectors}, max_steps=1, validate=False)
    written = (run / "pretrain/weights.safetensors").stat().st_mtime_ns
    assert pretrain(run)["finished"]
    with pytest.raises(UserError, match="pretrain.epochs was 2, not 1"):
        pretrain(run, settings={"pretrain.epochs": 1})
    with pytest.raises(UserError, match="does not exist"):  # A mistake must not cost the old weights.
        pretrain(run, settings={"data.path": tmp_path / "typo"}, overwrite=True)
    assert (run / "pretrain/weights.safetensors").stat().st_mtime_ns == written
    assert pretrain(run, settings=UNALIGNED | {"pretrain.epochs": 1}, overwrite=True)["steps"] == 16
    assert not (run / "metatrain").exists()


def test_a_folder_of_other_files_is_no_run(pretrain_cifar, tmp_path):
    (tmp_path / "pretrain").mkdir()
    with pytest.raises(UserError, match="not a run's"):
        pretrain_cifar(tmp_path, overwrite=True)
    assert (tmp_path / "pretrain").exists()


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        evaluate(tmp_path)


def test_a_runs_split_survives_new_classes(caltech, cifar, tmp_path):
    data, run = shutil.copytree(caltech, tmp_path / "data"), tmp_path / "run"
    pretrain(run, settings=QUICK | {"data.path": data}, max_steps=1)
    before = evaluate(run)
    for name in ("apple", "bed", "fox", "man", "rose", "tank"):
        shutil.copytree(cifar / name, data / name)
    assert evaluate(run, settings={"data.path": data}) == before
