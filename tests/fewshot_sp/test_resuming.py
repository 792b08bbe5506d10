import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from types import SimpleNamespace

import pytest
import torch
from helpers import QUICK, changed, noise, png, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from workers import train_with_frequent_saves

from episodes.errors import UserError
from fewshot_sp.runs import Run
from fewshot_sp.training import checkpoints, metatrain, pretrain
from fewshot_sp.training.loop import Trainer
from fewshot_sp.training.pretraining import Pretraining


def test_a_stopped_run_resumes_to_the_same_weights(pretrain_cifar, pretrained, tmp_path, monkeypatch):
    assert not pretrain_cifar(tmp_path, max_steps=5)["finished"]
    step = Trainer.step

    def step_then_signal(self):
        step(self)
        if self.progress.step == 19:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "step", step_then_signal)
    with pytest.raises(KeyboardInterrupt):
        pretrain(tmp_path)
    assert pretrain(tmp_path)["finished"]
    assert not changed(weights(tmp_path, "pretrain"), weights(pretrained, "pretrain"))
    assert (tmp_path / "pretrain/metrics.jsonl").read_text() == (
        pretrained / "pretrain/metrics.jsonl"
    ).read_text()


def test_metatraining_resumes_to_the_same_weights(metatrain_cifar, prompted, tmp_path):
    metatrain_cifar(tmp_path, max_steps=4)
    metatrain(tmp_path)
    assert not changed(weights(tmp_path, "metatrain"), weights(prompted, "metatrain"))


def test_a_run_killed_at_random_moments_ends_with_the_same_weights(cifar, clip_vectors, tmp_path):
    settings = QUICK | {"data.path": cifar, "text.encoder": clip_vectors, "model.mirror": False}
    settings |= {"model.stem": "strided", "pretrain.average": 0.2, "validation.align": False}
    context = multiprocessing.get_context("forkserver")  # So that each life does not import torch again.
    context.set_forkserver_preload(["fewshot_sp.training", "fewshot_sp.evaluation", "torch._dynamo"])

    def life(run, seconds=None):
        process = context.Process(
            target=train_with_frequent_saves, args=(run, settings, os.environ["FSP_CACHE"])
        )
        process.start()
        start = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode, time.monotonic() - start

    whole, killed = tmp_path / "whole", tmp_path / "killed"
    _, duration = life(whole)
    moments, resumed = random.Random(0), set()
    for attempt in range(30):
        if life(killed, duration * moments.uniform(0.1, 0.2 + 0.03 * attempt))[0] == 0:
            break
        resumed |= {file.stat().st_mtime_ns for file in killed.glob("*/checkpoint.pt")}
    assert len(resumed) >= 2
    for stage in ("pretrain", "metatrain"):
        assert not changed(weights(killed, stage), weights(whole, stage))
        assert (killed / stage / "metrics.jsonl").read_text() == (whole / stage / "metrics.jsonl").read_text()
        assert sorted(os.listdir(killed / stage)) == sorted(os.listdir(whole / stage))


def test_random_layers_resume_where_they_were(pretrain_cifar, tmp_path, monkeypatch):
    forward = Pretraining.forward
    monkeypatch.setattr(Pretraining, "forward", lambda self, step: forward(self, step) * torch.rand(()))
    for run, steps in [("whole", 4), ("parts", 2), ("parts", 4)]:
        pretrain_cifar(tmp_path / run, max_steps=steps, validate=False)
    assert not changed(weights(tmp_path / "whole", "pretrain"), weights(tmp_path / "parts", "pretrain"))


def test_the_kept_weights_are_the_average_and_it_resumes(pretrain_cifar, tmp_path):
    def trained(run, average, steps):
        settings = {"pretrain.average": average, "pretrain.batch_size": 8}
        pretrain_cifar(tmp_path / run, settings, max_steps=steps, validate=False)
        return weights(tmp_path / run, "pretrain")

    plain = [trained("plain", 0, steps) for steps in (1, 2, 3)]
    trained("averaged", 0.5, 2)
    for key, value in trained("averaged", 0.5, 3).items():
        if value.is_floating_point():
            torch.testing.assert_close(value, sum(state[key] for state in plain) / 3)


def test_epochs_that_are_trained_again_are_logged_once(pretrain_cifar, tmp_path):
    settings, checkpoint = (
        {"pretrain.batch_size": 256, "pretrain.epochs": 3},
        Run(tmp_path).pretrain.checkpoint,
    )
    pretrain_cifar(tmp_path, settings | {"model.stem": "strided"}, max_steps=2, validate=False)
    early = checkpoint.read_bytes()
    pretrain(tmp_path, max_steps=4, validate=False)
    checkpoint.write_bytes(early)
    pretrain(tmp_path, validate=False)
    events = EventAccumulator(str(tmp_path / "pretrain/tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [2, 4, 6]


@pytest.mark.parametrize(
    ("seconds", "ends_epoch", "due"),
    [(20, True, False), (30, True, True), (30, False, False), (130, False, True)],
)
def test_saving_is_rationed_by_its_cost(tmp_path, monkeypatch, seconds, ends_epoch, due):
    clock = iter([0, 0, 1, 1 + seconds])  # Saving takes a second.
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=clock.__next__))
    saves = checkpoints.Checkpoints(tmp_path / "checkpoint.pt")
    saves.save({})
    assert saves.are_due(ends_epoch) == due


@pytest.fixture
def stopped(pretrain_cifar, tmp_path):
    """A run at its second step, whose checkpoint must outlive the test."""
    pretrain_cifar(tmp_path, max_steps=2, validate=False)
    files = {file: file.read_bytes() for file in (tmp_path / "pretrain").iterdir()}
    yield ["pretrain", "--run", tmp_path, "--no-validate", "--max-steps", 3]
    assert {file: file.read_bytes() for file in (tmp_path / "pretrain").iterdir()} == files


def test_a_full_disk_keeps_the_checkpoint(fsp, stopped):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        message = fsp(*stopped, fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "pretrain/checkpoint.pt" in message
    assert "Free some space" in message


def test_running_out_of_memory_keeps_the_checkpoint(fsp, stopped, monkeypatch):
    monkeypatch.setattr(Pretraining, "forward", lambda self, step: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory" in fsp(*stopped, fails=True)


def test_ruined_weights_never_replace_the_checkpoint(fsp, stopped, monkeypatch):
    def finite_loss_with_infinite_slope(self, step):
        total = sum(weight.sum() for weight in self.parameters())
        return (total - total.detach()).sqrt()

    monkeypatch.setattr(Pretraining, "forward", finite_loss_with_infinite_slope)
    assert "no longer finite" in fsp(*stopped, fails=True)


def test_other_settings_keep_the_checkpoint(fsp, stopped):
    assert "pretrain.lr was 0.003, not 0.1" in fsp(*stopped, "--set", "pretrain.lr=0.1", fails=True)


def test_changed_images_do_not_resume(pretrain_cifar, cifar, tmp_path):
    data = shutil.copytree(cifar, tmp_path / "data")
    pretrain_cifar(tmp_path / "run", {"data.path": data}, max_steps=1, validate=False)
    min((data / "apple").iterdir()).write_bytes(png(noise(0)))
    with pytest.raises(UserError, match="the images differ"):
        pretrain(tmp_path / "run", validate=False)


def test_one_process_trains_in_a_run(pretrain_cifar, tmp_path):
    with Run(tmp_path).writing(), pytest.raises(UserError, match="Another process"):
        pretrain_cifar(tmp_path)


def test_a_diverged_run_saves_no_weights(pretrain_cifar, tmp_path):
    with pytest.raises(UserError, match="no longer finite"):
        pretrain_cifar(tmp_path, {"pretrain.lr": 1e30}, max_steps=4)
    assert not (tmp_path / "pretrain/weights.safetensors").exists()
