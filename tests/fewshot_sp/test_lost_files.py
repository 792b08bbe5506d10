"""No output replaces an input, or a file that is not an earlier output of its kind."""

import os
import shutil

import numpy as np
import pytest
from helpers import write_folders
from matplotlib.figure import Figure

from fewshot_sp.figures import curves_figure, save_figure


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("option", ["--features-from", "--episodes-from"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_saved_test_never_replaces_its_input(fsp, pretrained, tmp_path, option, link):
    fsp("test", "--run", pretrained, "--save", "f.npz", "--seed", 1)
    fsp("test", "--run", pretrained, "--save", "f.npz")  # An earlier one may go.
    before = (tmp_path / "f.npz").read_bytes()
    if link:
        link("f.npz", "other.npz")
    out = "other.npz" if link else tmp_path / "f.npz"
    assert "replace the input" in fsp("test", "--run", pretrained, option, "f.npz", "--save", out, fails=True)
    assert (tmp_path / "f.npz").read_bytes() == before


def test_a_saved_test_replaces_no_other_arrays(fsp, prompted, tmp_path):
    run = shutil.copytree(prompted, tmp_path / "run")
    np.savez("mine.npz", features=np.ones(3))
    for file in (tmp_path / "mine.npz", run / "metatrain/text.npz", run / "metatrain/seen.npz"):
        before = file.read_bytes()
        assert "is kept" in fsp("test", "--run", run, "--save", file, fails=True)
        assert file.read_bytes() == before


@pytest.mark.parametrize("suffix", ["svg", "pdf", "png", "jpg"])
def test_a_figure_replaces_only_one_of_ours(fsp, pretrained, tmp_path, suffix):
    Figure().savefig(theirs := tmp_path / f"theirs.{suffix}")
    before = theirs.read_bytes()
    assert "is kept" in fsp("plot", "curves", "--run", pretrained, "--out", theirs, fails=True)
    assert theirs.read_bytes() == before


def test_a_figure_that_is_an_input_is_kept(fsp, prompted, cifar, tmp_path):
    for name in ("bed", "fox"):
        shutil.copytree(cifar / name, tmp_path / "data" / name)
    save_figure(curves_figure(prompted), figure := tmp_path / "data/fox/figure.png")
    before, plot = figure.read_bytes(), ["--run", prompted, "--out", figure]
    for arguments in (
        ["plot", "attention", figure, "--class", "fox", *plot],
        ["plot", "tsne", "--data", "data", "--ways", 2, *plot],
        ["data", "--data", "data", "--queries", 1, "--sheet", figure],
    ):
        assert "replace the input" in fsp(*arguments, fails=True)
    assert figure.read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["test", "--run", "absent", "--save", "file/a.npz"],
        ["plot", "tsne", "--run", "absent", "--out", "file/a.png"],
        ["data", "--data", "absent", "--sheet", "file/a.png"],
    ],
)
def test_an_unwritable_output_is_refused_before_any_work(fsp, tmp_path, arguments):
    (tmp_path / "file").write_text("mine")
    assert "Cannot write" in fsp(*arguments, fails=True)


def test_overwriting_a_stage_keeps_data_that_lies_in_it(fsp, pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    data = write_folders(run / "pretrain/data", "abcdefghijklmno", count=4)
    assert "delete the input" in fsp(
        "pretrain",
        "--run",
        run,
        "--data",
        data,
        "--overwrite",
        "--config",
        "photos",
        "--no-validate",
        fails=True,
    )
    assert len(list(data.rglob("*.png"))) == 60
