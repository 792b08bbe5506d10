"""A GPU against the CPU. These need no downloads and no shared files: `python tools/gpu.py tests`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import workers
from helpers import QUICK, opened
from PIL import Image

from episodes.dataset import open_dataset
from episodes.loader import Loader
from episodes.settings import Augmentation, DataSettings, Preprocessing
from fewshot_sp.cli import main
from fewshot_sp.evaluation import evaluate
from fewshot_sp.training import metatrain, pretrain
from fewshot_sp.training.step import Step

DEVICE = os.environ.get("FSP_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no GPU")
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="this is CUDA's")


@pytest.fixture(autouse=True)
def _exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def shapes():
    return open_dataset(DataSettings(dataset="shapes"))


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    """Trained on the device, with bags of words for text."""
    folder = tmp_path_factory.mktemp("gpu")
    names = [image_class.name for image_class in shapes.classes]
    words = sorted({word for name in names for word in name.split()})
    bags = [[float(word in name.split()) for word in words] for name in names]
    np.savez(folder / "text.npz", names=names, features=bags)
    pretrain(folder / "run", config="shapes", settings={"text.encoder": folder / "text.npz"}, device=DEVICE)
    metatrain(folder / "run", device=DEVICE)
    return folder / "run"


def test_names_help_and_the_result_holds_on_the_cpu_and_in_bf16(run):
    def accuracy(device, precision, names="true"):
        return evaluate(run, device=device, settings={"precision": precision, "test.names": names})[
            "accuracy"
        ]

    reference = accuracy("cpu", "fp32")
    assert reference > accuracy(DEVICE, "fp32", "none") + 4
    assert accuracy(DEVICE, "fp32") == pytest.approx(reference, abs=0.02)
    assert accuracy(DEVICE, "bf16") == pytest.approx(reference, abs=0.2)


@pytest.mark.parametrize(
    "settings",
    [{"head": "logistic"}, {"head": "ridge"}, {"transductive": "tim"}, {"transductive": "pt-map"}],
    ids=str,
)
def test_heads_agree_with_the_cpu(run, settings):
    given = {"precision": "fp32", "test": {"shots": 5, "views": 2, "episodes": 100} | settings}
    on_cpu, on_device = (
        evaluate(run, device=device, settings=given)["accuracy"] for device in ("cpu", DEVICE)
    )
    assert on_device == pytest.approx(on_cpu, abs=0.2)


@pytest.mark.parametrize("name", workers.OBJECTIVES)
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_agree_with_the_cpu(run, name, compiled):
    objective = workers.objective_of(run, name, DEVICE)
    if compiled:
        torch.compiler.reset()
        objective.network_pass = objective.runtime.compiled(objective.network_pass)
    found, expected = (
        torch.cat([gradient.flatten() for gradient in workers.gradients(one).values()])
        for one in (objective, workers.objective_of(run, name))
    )
    assert (found - expected).norm() < 0.02 * expected.norm()


@cuda_only
@pytest.mark.parametrize("name", workers.OBJECTIVES)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_replayed_step_trains_as_an_eager_one_does(run, name, compiled):
    replayed, eager = (Step(workers.objective_of(run, name, DEVICE)) for _ in range(2))
    eager.replay = None
    torch.compiler.reset()
    replayed.objective.speed_up(compiled)
    found, expected = ([step(number).item() for number in range(10)] for step in (replayed, eager))
    assert replayed.replay.captured
    assert found == pytest.approx(expected, rel=0.05)


@cuda_only
def test_a_failed_capture_goes_on_eagerly(run, caplog):
    step = Step(workers.objective_of(run, "pretrain", DEVICE))
    step.objective.register_forward_pre_hook(lambda *_: torch.cuda.synchronize())  # No trace sees this.
    assert np.isfinite([step(number).item() for number in range(10)]).all()
    assert "could not be captured" in caplog.text
    assert torch.rand(2, device=DEVICE).isfinite().all()


def test_the_published_recipe_compiles_trains_and_resumes(run, tmp_path):
    settings = QUICK | {"data.dataset": "shapes", "model.image_size": 64, "compile": True}
    settings |= {"text.encoder": run.parent / "text.npz", "validation.images_per_class": 10}
    for steps in (8, 16):
        assert (
            pretrain(tmp_path, config="cifar-fs", settings=settings, device=DEVICE, max_steps=steps)["steps"]
            == steps
        )
    assert metatrain(tmp_path, device=DEVICE)["finished"]


def test_photos_load_as_on_the_cpu(shapes, tmp_path):
    for index in range(0, 400, 20):
        (folder := tmp_path / f"class {index % 3}").mkdir(exist_ok=True)
        photo = shapes.splits["train"].image(index).resize((300 + index, 500), Image.Resampling.BICUBIC)
        photo.convert("L" if index % 80 == 0 else "RGB").save(folder / f"{index}.jpg", quality=95)
    images, augment = opened(tmp_path, all_test=True).pooled(), Augmentation(min_crop_area=0.3, flip=True)
    on_cpu, on_device = (
        Loader(images, Preprocessing(size=224), torch.device(device))
        .random(torch.arange(20), augment, [0])
        .cpu()
        for device in ("cpu", DEVICE)
    )
    assert (on_cpu - on_device).abs().mean(dim=(1, 2, 3)).max() < 0.03  # About two levels of 255.


@cuda_only
def test_running_out_of_device_memory_is_explained(tmp_path, capsys):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        arguments = ["--config", "cifar-fs", "--dataset", "shapes", "--set", "pretrain.batch_size=2048"]
        assert main(["pretrain", "--run", str(tmp_path), "--max-steps", "1", *arguments]) == 2
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory" in capsys.readouterr().err


@cuda_only
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two GPUs")
def test_two_gpus_train_together(run, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    text = f"text.encoder={run.parent / 'text.npz'}"
    command = ["-m", "fewshot_sp", "--", "demo", "--run", tmp_path, "--json", "--set", text]
    results = json.loads(subprocess.run([*launcher, *command], stdout=subprocess.PIPE, check=True).stdout)
    assert results["true"]["accuracy"] > results["none"]["accuracy"] + 4
