import json
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest
from helpers import MINILM, QUICK, installed_fsp, options, write_folders
from PIL import Image

from fewshot_sp.cli import main
from fewshot_sp.config import resolve_config


def test_the_installed_command_runs_all_three_stages_with_clip(tiny_clip, cifar, tmp_path):
    def fsp(*arguments):
        done = installed_fsp(*arguments, "--json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    fsp(
        "pretrain", "--config", "cifar-fs-cpu", "--data", cifar, *options(QUICK | {"validation.align": False})
    )
    fsp("metatrain", "--text-encoder", "clip", "--text-model", tiny_clip)
    result = fsp("test", "--ways", 5, "--shots", 1)
    assert (result["ways"], result["shots"], result["episodes"], result["text_encoder"]) == (5, 1, 30, "clip")
    assert result["accuracy"] - result["ci95"] > 20
    assert (tmp_path / "runs/default/metatrain/text.npz").is_file()


@pytest.mark.parametrize("arguments", [["--help"], ["data", "--data", ".", "--queries", "1"]])
def test_quick_commands_do_not_import_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fewshot_sp", *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=write_folders(tmp_path, "ab"), check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert "torch" not in imported


def test_with_no_data_named_it_says_that_it_uses_shapes(tmp_path, capsys):
    assert main(["pretrain", "--run", str(tmp_path), "--max-steps", "1", "--no-validate"]) == 0
    assert "uses `shapes`" in capsys.readouterr().err


def test_photos_train_and_test_with_no_preparation(fsp, caltech, tmp_path):
    fsp("pretrain", "--data", caltech, "--run", tmp_path, *options(QUICK | {"validation.align": False}))
    fsp("metatrain", "--run", tmp_path, "--text-model", MINILM)
    result = fsp("test", "--run", tmp_path)
    assert (result["classes"], result["names"]) == (5, "true")
    assert result["resolution"].startswith("mixed")


def test_data_summarises_and_draws_an_episode(fsp, tmp_path):
    data = write_folders(tmp_path / "data", map(str, range(15)))
    (tmp_path / "names.csv").write_text("".join(f"{number};$thing {number}^$\n" for number in range(15)))
    result = fsp(
        "data",
        "--data",
        data,
        "--class-names",
        tmp_path / "names.csv",
        "--queries",
        2,
        "--sheet",
        tmp_path / "a.png",
    )
    assert result["layout"] == "class folders"
    assert [(split["classes"], split["images"]) for split in result["splits"].values()] == [(5, 15)] * 3
    assert all(name == f"$thing {id}^$" for id, name in result["splits"]["val"]["names"].items())
    assert Image.open(tmp_path / "a.png").width > 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test"], "Run `fsp pretrain` first"),
        (["metatrain"], "Run `fsp pretrain` first"),
        (["pretrain", "--config", "cifar"], "cifar-fs-cpu"),
        (["pretrain", "--dataset", "imagenet"], "mini-imagenet"),
        (["pretrain", "--data", "nowhere"], "does not exist"),
        (["pretrain", "--data", "."], "Found no labelled images"),
        (["pretrain", "--backbone", "."], "visformer-tiny"),
        (["pretrain", "--device", "cuda:99"], "--device cpu"),
        (["pretrain", "--set", "epochs"], "KEY=VALUE"),
        (["pretrain", "--init", "nothing.pth"], "does not exist"),
    ],
)
def test_mistakes_exit_with_a_remedy_and_leave_nothing(fsp, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in fsp(*arguments, fails=True)
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_is_no_traceback(tmp_path):
    command = [
        sys.executable,
        "-m",
        "fewshot_sp",
        "data",
        "--data",
        write_folders(tmp_path, "ab"),
        "--queries",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "BrokenPipe" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize("damage", ["cut", "lost", "zeroed"])
def test_a_damaged_cache_is_rebuilt(fsp, prompted, empty_cache, damage):
    expected = fsp("test", "--run", prompted)
    files = [file for file in empty_cache.rglob("*") if file.is_file() and file.stat().st_size]
    assert {file.relative_to(empty_cache).parts[0] for file in files} == {"features", "images"}
    for file in files:
        content = file.read_bytes()
        if damage == "lost":
            file.unlink()
        elif damage == "cut" or file.parent.name == "features":
            file.write_bytes(content[: len(content) // 2].ljust(len(content) * (damage == "zeroed"), b"\0"))
        assert fsp("test", "--run", prompted) == expected


def test_the_cache_is_shown_and_cleared(fsp, pretrained, empty_cache):
    fsp("test", "--run", pretrained)
    assert fsp("cache")["entries"] == fsp("cache", "--clear")["entries"] == 2
    assert fsp("cache")["bytes"] == 0


def test_a_recipe_for_a_small_visformer_takes_a_pretrained_backbone(fsp, cifar, tiny_clip, tmp_path):
    arguments = ["--config", "cifar-fs-cpu", "--data", cifar, "--backbone", tiny_clip, "--run", tmp_path]
    assert fsp("pretrain", *arguments, *options(QUICK), "--max-steps", 2, "--no-validate")["steps"] == 2
    assert fsp("test", "--run", tmp_path)["outside_data"]


def descend(features):
    centres = features.support.mean(dim=2).requires_grad_()
    (centres @ centres.mT).sum().backward()
    return features.query @ (centres - 1e-4 * centres.grad).mT


def test_a_head_may_take_gradients(fsp, prompted, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(descend=descend))
    assert fsp("test", "--run", prompted, "--head", "mine:descend")["accuracy"] > 30
    labelled = fsp(
        "predict", "--run", prompted, "--head", "mine:descend", "--names", "none", "--support", photos, photos
    )
    assert len(labelled["predictions"]) == 30


def test_a_folder_does_not_turn_a_name_into_a_path(fsp, caltech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("conv-4", "photos", "none", "resnet10t"):
        (tmp_path / name).mkdir()
    quick = ["--data", caltech, "--max-steps", 1, "--no-validate", *options(QUICK | {"model.image_size": 32})]
    fsp("pretrain", "--config", "photos", "--backbone", "conv-4", "--run", "conv-4", *quick)
    assert fsp("test", "--run", "conv-4", "--backbone", "conv-4")["backbone"] == "conv-4"
    assert resolve_config(settings={"model.backbone": "resnet10t"}).model.backbone == "resnet10t"


def test_the_advice_for_small_classes_works(fsp, tmp_path):
    data = write_folders(tmp_path / "data", "abcdefghijklmno", count=5)
    quick = ["--run", tmp_path / "run", "--max-steps", 1]

    def advised(*arguments):
        advice = fsp(*arguments, fails=True).rpartition("as in ")[2].split()
        return fsp(*arguments, *advice)

    fsp("pretrain", "--data", data, *quick, "--no-validate", "--set", "model.image_size=32")
    assert advised("metatrain", *quick, "--text-encoder", "none")["steps"] == 1
    assert (
        advised("test", "--run", tmp_path / "run", "--set", "test.shots=5", "--episodes", 5)["queries"] == 4
    )
    overruled = ["--run", tmp_path / "run", "--shots", 5, "--set", "test.shots=1"]
    assert "its own option wins" in fsp("test", *overruled, fails=True)


def test_a_note_on_the_data_is_said_once_however_often_it_is_opened(pretrained, tmp_path, capsys):
    data = write_folders(tmp_path / "data", "vwxyz", count=5)
    (data / "notes.txt").write_text("mine")
    assert main(["compare", str(pretrained), "--data", str(data), "--shots", "1", "2"]) == 0
    assert capsys.readouterr().err.count("notes.txt") == 1


def test_saving_a_classifier_without_labelling_says_what_was_saved(pretrained, photos, tmp_path, capsys):
    first, second = (str(tmp_path / name) for name in ("a.fsp", "b.fsp"))
    assert main(["predict", "--run", str(pretrained), "--support", str(photos), "--save", first]) == 0
    assert capsys.readouterr().out.startswith("Saved the classifier. Classes: 5; support images: 30.\n")
    assert main(["predict", "--classifier", first, "--save", second]) == 0
    assert capsys.readouterr().out == "Saved the classifier.\n"


def test_the_manuals_config_file_trains(fsp, cifar, clip_vectors, tmp_path):
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    [config] = re.findall("```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mine.yaml").write_text(config.replace("cifar100.zip", str(cifar)))
    quick = ["--run", tmp_path / "run", "--max-steps", 1, "--no-validate"]
    fsp("pretrain", "--config", tmp_path / "mine.yaml", *quick, *options(QUICK))
    assert fsp("metatrain", "--text-encoder", clip_vectors, *quick)["steps"] == 1
