import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import workers
from helpers import changed, options, weights

from episodes.errors import UserError
from fewshot_sp.config import updated
from fewshot_sp.evaluation import evaluate
from fewshot_sp.runs import Run
from fewshot_sp.team import Team


def torchrun(*arguments, cache):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"FSP_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*launcher, *loopback, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def out(prompted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    shutil.copytree(prompted, folder / "copy", ignore=shutil.ignore_patterns("results"))
    quick = {"model.stem": "strided", "model.mirror": False, "validation.align": False}
    config = updated(Run(prompted).metatrain.config(), quick)
    (folder / "config.yaml").write_text(config.model_dump_json())
    torchrun(workers.__file__, prompted, folder, cache=folder / "cache")
    return folder


@pytest.fixture(scope="module")
def members(out):
    return [torch.load(out / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", workers.OBJECTIVES)
def test_two_processes_give_one_processs_gradients(members, prompted, name):
    alone = workers.gradients(workers.objective_of(prompted, name))
    assert max(gradient.abs().max() for gradient in alone.values()) > 1e-2
    for member in members:
        torch.testing.assert_close(member[name], alone, rtol=1e-3, atol=1e-5)


def test_two_processes_give_one_processs_test_result(members, out, prompted):
    alone = evaluate(prompted, settings={"test.shots": 2, "test.views": 2}, device="cpu", per_episode=True)
    assert [member["test"]["episode_accuracies"] for member in members] == [alone["episode_accuracies"]] * 2
    assert len(list((out / "copy/metatrain/results").iterdir())) == 1


def test_a_signal_to_one_stops_both_and_they_resume(members, out):
    assert [member["stopped at"] for member in members] == [3, 3]
    assert not changed(weights(out / "parts", "pretrain"), weights(out / "whole", "pretrain"))


def test_one_process_writes_and_all_report_the_same(members, out):
    assert members[0]["summaries"] == members[1]["summaries"]
    assert [summary["steps"] for summary in members[0]["summaries"]] == [32, 32, 6]  # The batch is global.
    assert len(list((out / "whole/pretrain/tensorboard").iterdir())) == 1


def test_every_process_learns_of_a_mistake(members, out):
    assert all("pretrain.epochs was 2, not 9" in member["other settings"] for member in members)
    assert all("different settings" in member["other seeds"] for member in members)
    assert not (out / "new").exists()


def test_the_command_line_prints_one_result(pretrained, clip_vectors, out):
    settings = options({"metatrain.tune": "backbone", "text.encoder": str(clip_vectors)})
    arguments = ["metatrain", "--init", pretrained, "--run", out / "command", "--json", *settings]
    done = torchrun("-m", "fewshot_sp", "--", *arguments, cache=out / "cache")
    assert json.loads(done.stdout)["finished"]
    assert done.stderr.count("2 processes") == 1


def test_commands_for_one_process_refuse_torchrun(fsp, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert "runs in one process" in fsp("predict", "a.jpg", fails=True)


def test_more_processes_than_images_are_refused():
    with pytest.raises(UserError, match="Start fewer"):
        Team(rank=0, size=8).weight(4)
