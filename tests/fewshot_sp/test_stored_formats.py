"""What a release stored must open in every later one.

Each archive holds a run on `shapes` with unfinished pre-training, a classifier, and that release's outputs.
Large tensors were overwritten with a repeating pattern before the outputs were taken, so that they compress.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise
from sklearn.base import clone

from fewshot_sp import FewShotClassifier
from fewshot_sp.evaluation import compare, evaluate
from fewshot_sp.prediction import predict
from fewshot_sp.runs.tensors import read_torch_file
from fewshot_sp.training import metatrain, pretrain


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_a_run_scores_as_it_did(expected):
    [result] = Path("run/metatrain/results").iterdir()
    evaluate("run", settings={"precision": "fp32"}, device="cpu", save="now.npz")
    np.testing.assert_allclose(np.load("now.npz")["logits"][0], expected["logits"], atol=2e-3)
    assert len(compare([result, "run"])["rows"]) == 2
    assert metatrain("run")["finished"]


class NumpyDraws:
    """The random numbers that releases up to 0.2.0 augmented with."""

    def __init__(self, batch, seed, device, part):
        self.batch, self.random = batch, np.random.default_rng([int(number) for number in seed])

    def __call__(self, count):
        return torch.from_numpy(self.random.random((self.batch, count)))


def test_a_checkpoint_resumes_as_it_did(expected, monkeypatch):
    if json.loads(Path("run/run.json").read_text())["format"] == 1:
        monkeypatch.setattr("episodes.loader.BatchDraws", NumpyDraws)
    pretrain("run", settings={"precision": "fp32"}, device="cpu", max_steps=5)
    loss = read_torch_file(Path("run/pretrain/checkpoint.pt"))["progress"]["epoch_loss"]
    assert loss == pytest.approx(expected["loss after 5 steps"], abs=1e-3)


def test_a_classifier_answers_as_it_did(expected, monkeypatch):
    monkeypatch.setattr("fewshot_sp.runtime._has_bf16", lambda device: False)
    [found] = predict(["query.png"], classifier="classifier.fsp", top=3, device="cpu")["predictions"]
    assert found["familiarity"] == pytest.approx(expected["prediction"]["familiarity"], abs=1e-3)
    assert found["top"] == [pytest.approx(each, abs=1e-3) for each in expected["prediction"]["top"]]


def test_a_classifiers_network_can_be_fitted_again(expected):
    images = [noise(seed) for seed in range(4)]
    loaded = FewShotClassifier.load("classifier.fsp")
    again = clone(loaded).fit(images, [0, 0, 1, 1])
    assert again.classifier_.network.model == loaded.classifier_.network.model
    assert again.predict(images).tolist() == [0, 0, 1, 1]
