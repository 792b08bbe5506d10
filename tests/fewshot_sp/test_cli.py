import json
import subprocess
import sys

import pytest
from helpers import MINILM, QUICK, installed_fsp, options, write_folders
from PIL import Image

from fewshot_sp.cli import main


def test_the_installed_command_runs_all_three_stages_with_clip(tiny_clip, cifar, tmp_path):
    def fsp(*arguments):
        done = installed_fsp(*arguments, "--json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    fsp("pretrain", "--config", "cifar-fs-cpu", "--data", cifar, *options(QUICK))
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
    fsp("pretrain", "--data", caltech, "--run", tmp_path, *options(QUICK))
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
