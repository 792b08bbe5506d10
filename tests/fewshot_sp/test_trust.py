"""A score says truly which weights, names and classes gave it, in runs of every format."""

import json
import runpy
import shutil

import numpy as np
import pytest
import torch
from generated import picture, write_text_vectors, write_thumbnails
from helpers import PARITY_FILES, QUICK, options
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from episodes.errors import UserError
from fewshot_sp.cli import main
from fewshot_sp.evaluation import evaluate
from fewshot_sp.training import metatrain, pretrain

UNSEEN = ["bed", "fox", "man", "rose", "worm"]


def as_format_1(run):
    """Less all that format 2 added."""
    (run / "run.json").write_text('{"format": 1}')
    for stage in (file.parent for file in run.glob("*/record.json")):
        record = json.loads((stage / "record.json").read_text())
        kept = ("dataset", "data_fingerprint", "init", "init_digest", "names_digest", "validated", "seen")
        (stage / "record.json").write_text(json.dumps({key: record[key] for key in kept}))
        (stage / "seen.npz").unlink(missing_ok=True)
        with safe_open(file := stage / "weights.safetensors", "pt") as stored:
            metadata = {key: value for key, value in stored.metadata().items() if key != "checksum"}
        save_file({key: value.clone() for key, value in load_file(file).items()}, file, metadata)
    return run


@pytest.fixture(params=[1, 2], ids="format {}".format)
def stored(request, tmp_path):
    """Copies a run, in one format or the other."""

    def copy(source):
        run = shutil.copytree(source, tmp_path / "run")
        return as_format_1(run) if request.param == 1 else run

    return copy


def copy_classes(source, names, folder):
    for name in names:
        shutil.copytree(source / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """In the authors' layout, with a classifier for CIFAR-FS's 64 base classes."""
    state = runpy.run_path(str(PARITY_FILES / "inputs.py"))["checkpoint"](3)["state_dict"]
    state = {key: value for key, value in state.items() if not key.startswith(("t2i", "se_block"))}
    for stage, side in {1: 4, 2: 2, 3: 1}.items():  # For 32 px.
        state[f"pos_embed{stage}"] = state[f"pos_embed{stage}"][..., :side, :side]
    path = tmp_path_factory.mktemp("authors") / "cifar_fs.pth"
    torch.save({"state_dict": state | {"head.weight": torch.zeros(64, 384)}}, path)
    return path


def test_a_checkpoints_classes_are_never_scored_as_unseen(fsp, checkpoint, cifar):
    test = ["test", "--init", checkpoint, "--data", cifar, *options(QUICK | {"model.image_size": 32})]
    assert "trained on 64 classes" in fsp(*test, "--dataset", "fc100", fails=True)
    assert "--config" in fsp(*test, fails=True)
    result = fsp(*test, "--config", "cifar-fs", "--dataset", "fc100")
    assert (result["classes"], len(result["left_out_classes"])) == (5, 15)


def test_a_checkpoint_and_its_heirs_may_have_been_selected_on_test(
    checkpoint, cifar, tmp_path, capsys, prompted
):
    settings = QUICK | {"data.path": cifar, "model.image_size": 32, "text.encoder": "none"}
    assert evaluate(init=checkpoint, config="cifar-fs", settings=settings)["may_be_selected_on_test"]
    settings |= {"metatrain.queries": 1}
    metatrain(tmp_path, init=checkpoint, config="cifar-fs", settings=settings, max_steps=1, validate=False)
    assert main(["test", "--run", str(tmp_path)]) == 0
    assert "selected on the test classes" in capsys.readouterr().out
    assert evaluate(as_format_1(tmp_path))["may_be_selected_on_test"]
    assert not evaluate(prompted)["may_be_selected_on_test"]


@pytest.fixture(scope="module")
def interrupted(cifar, clip_vectors, tmp_path_factory):
    run = tmp_path_factory.mktemp("interrupted")
    pretrain(run, config="cifar-fs-cpu", settings=QUICK | {"data.path": cifar}, max_steps=2, validate=False)
    metatrain(run, settings={"text.encoder": clip_vectors, "metatrain.cached_images": 4}, validate=False)
    return run


def test_a_stale_stage_is_never_scored_in_silence(fsp, stored, interrupted, photos, tmp_path):
    run = stored(interrupted)
    assert fsp("test", "--run", run)["stopped_early"]
    fsp("pretrain", "--run", run, "--max-steps", 3, "--no-validate")
    figure = ["plot", "tsne", "--out", tmp_path / "a.png"]
    for command in (["test"], figure, ["predict", "--support", photos, photos]):
        assert "--overwrite" in fsp(*command, "--run", run, fails=True)
    assert "--overwrite" in fsp("compare", run, fails=True)
    assert "starting weights differ" in fsp("metatrain", "--run", run, "--no-validate", fails=True)
    assert fsp("test", "--run", run / "metatrain")["stale"]
    assert not fsp("test", "--run", run / "pretrain")["stale"]
    fsp("metatrain", "--run", run, "--overwrite", "--no-validate")
    assert not fsp("test", "--run", run)["stale"]


@pytest.fixture(scope="module", params=["{}", "label_{}"])
def named(request, tmp_path_factory):
    """A run whose labels got their names from a table, and its result."""
    folder, names = tmp_path_factory.mktemp("named"), [f"thing {letter}" for letter in "abcdefghijklmnop"]
    labels = [request.param.format(number) for number in range(len(names))]
    write_thumbnails(folder / "data", labels, 4)
    (folder / "names.csv").write_text("".join(map("{},{}\n".format, labels, names)))
    settings = QUICK | {"data": {"path": folder / "data", "class_names": folder / "names.csv"}}
    settings |= {"text.encoder": write_text_vectors(folder / "text.npz", names), "model.image_size": 32}
    for stage in (pretrain, metatrain):
        stage(folder / "run", settings=settings | {"validation.align": False}, max_steps=1)
    return folder, evaluate(folder / "run")


def test_names_follow_data_that_moves(stored, named, tmp_path, fsp):
    folder, before = named
    after = fsp(
        "test",
        "--run",
        stored(folder / "run"),
        "--data",
        shutil.copytree(folder / "data", tmp_path / "moved"),
    )
    assert all(name.startswith("thing") for name in after["class_names"].values())
    assert (after["class_names"], after["accuracy"]) == (before["class_names"], before["accuracy"])


@pytest.mark.parametrize("seen", ["apple", "beaver"], ids=["trained", "selected"])
def test_seen_images_in_another_class_are_left_out(stored, prompted, cifar, tmp_path, seen):
    data = copy_classes(cifar, UNSEEN, tmp_path / "data")
    for file in sorted((cifar / seen).iterdir())[-2:]:
        shutil.copy(file, data / "fox")
    result = evaluate(stored(prompted), settings={"data.path": data})
    assert (result["classes"], result["left_out_images"]) == (5, 2)
    assert "less 2 seen images" in result["dataset"]


def test_too_few_unseen_images_are_refused(prompted, cifar, tmp_path, fsp):
    data = copy_classes(cifar, UNSEEN, tmp_path / "data")
    (data / "baby").mkdir()
    for name in ("apple", "bear", "bee", "bus"):
        shutil.copy(min((cifar / name).iterdir()), data / "baby")
    assert "baby" in fsp("test", "--run", prompted, "--data", data, "--ways", 6, fails=True)
    picture("baby", 50).save(data / "baby/new.png")
    assert "baby" in fsp("test", "--run", prompted, "--data", data, "--ways", 6, fails=True)


def test_other_data_keeps_its_own_splits(stored, pretrained, tmp_path):
    for split, names in {"train": "abcdef", "val": "ghijk", "test": "lmnop"}.items():
        write_thumbnails(tmp_path / "data" / split, names, 4)
    run, data = stored(pretrained), {"data.path": tmp_path / "data"}
    for split, names in {"test": "lmnop", "val": "ghijk"}.items():
        result = evaluate(run, settings=data | {"test.split": split})
        assert ("".join(result["class_names"]), result["classes_scored"]) == (names, split)
    assert evaluate(run, settings={"data.path": tmp_path / "data/train"})["classes_scored"] == "all"


def test_labels_in_yaml_are_not_numbers(fsp, tmp_path):
    write_thumbnails(tmp_path / "data", ["008", "009", "010", "011", "no", "1.10", "1.1", "1e3", "null"], 2)
    classes = "{train: [008, 009], val: [1.10, 1e3], test: [010, 011, no, 'null']}"
    (tmp_path / "mine.yaml").write_text(f"data:\n  path: data\n  classes: {classes}")
    for given in (
        ["--config", tmp_path / "mine.yaml"],
        ["--data", tmp_path / "data", "--set", f"data.classes={classes}"],
    ):
        splits = fsp("data", *given, "--queries", 1)["splits"]
        assert set(splits["test"]["names"]) == {"010", "011", "no", "null"}
        assert set(splits["val"]["names"]) == {"1.10", "1e3"}


def zero_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def cut_half(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    "damage", [zero_half, cut_half, lambda file: file.unlink()], ids=["zeroed", "cut", "lost"]
)
@pytest.mark.parametrize("name", ["weights.safetensors", "record.json", "config.yaml", "text.npz"])
def test_a_damaged_stage_is_refused_and_never_passed_over(stored, interrupted, name, damage):
    run = stored(interrupted)
    damage(run / "metatrain" / name)
    with pytest.raises(UserError, match="metatrain"):
        evaluate(run)


def test_one_changed_bit_or_a_lost_list_of_seen_images_is_refused(prompted, tmp_path):
    run = shutil.copytree(prompted, tmp_path / "run")
    (run / "metatrain/seen.npz").rename(tmp_path / "seen.npz")
    with pytest.raises(UserError, match="seen.npz"):
        evaluate(run)
    (tmp_path / "seen.npz").rename(run / "metatrain/seen.npz")
    np.memmap(run / "metatrain/weights.safetensors")[-1000] ^= 1
    with pytest.raises(UserError, match="damaged"):
        evaluate(run)


def test_a_damaged_stage_can_be_trained_again(interrupted, clip_vectors, tmp_path, fsp):
    run = shutil.copytree(interrupted, tmp_path / "run")
    (run / "metatrain/record.json").unlink()
    training = ["metatrain", "--run", run, "--text-encoder", clip_vectors, "--no-validate", "--max-steps", 1]
    assert "--overwrite" in fsp(*training, fails=True)
    fsp(*training, "--overwrite")
    assert fsp("test", "--run", run)["names"] == "true"


def test_a_stages_weights_file_means_that_stage(prompted):
    assert evaluate(prompted / "metatrain/weights.safetensors") == evaluate(prompted)
