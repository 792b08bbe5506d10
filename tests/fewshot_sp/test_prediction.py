import csv
import json
import shutil

import pytest
import torch
from helpers import opened

from episodes.loader import Loader
from fewshot_sp.cli import main
from fewshot_sp.heads import prototype
from fewshot_sp.learner import Learner
from fewshot_sp.prediction import predict
from fewshot_sp.runs import Run


@pytest.fixture
def support(cifar, tmp_path):
    for name in ("bed", "fox", "rose"):
        shutil.copytree(cifar / name, tmp_path / "support" / name)
    return tmp_path / "support"


@torch.no_grad()
def test_predictions_are_those_of_an_episode(prompted, support):
    learner, images = Learner.load(Run(prompted).metatrain), opened(support, all_test=True).pooled()
    batch = Loader(images, learner.network.preprocessing, torch.device("cpu")).view(torch.arange(24))
    shown = learner.network(batch, learner.class_vectors(images.classes)[images.labels])
    expected = (prototype(shown.view(1, 3, 8, -1), learner.network(batch)[None])[0] / 0.2).softmax(dim=1)

    rows = predict(
        [images.origin(index) for index in range(24)], support=support, run=prompted, top=3, device="cpu"
    )
    for row, probabilities in zip(rows["predictions"], expected, strict=True):
        by_label = {each["label"]: each["probability"] for each in row["top"]}
        assert [by_label[name] for name in ("bed", "fox", "rose")] == pytest.approx(
            probabilities.tolist(), abs=0.02
        )
        assert row["probability"] == max(by_label.values())


def test_an_unreadable_image_does_not_stop_the_rest(pretrained, support, tmp_path, capsys):
    (tmp_path / "broken.jpg").write_text("no image")
    (tmp_path / "names.csv").write_text("bed,=1+1\nfox,@fox\nrose,-rose\n")
    arguments = ["--run", pretrained, "--support", support, "--class-names", tmp_path / "names.csv"]
    arguments += ["--out", tmp_path / "out.csv", "--json", tmp_path / "broken.jpg", support / "fox"]
    assert main(["predict", *map(str, arguments)]) == 2
    broken, *rest = json.loads(capsys.readouterr().out)["predictions"]
    assert "corrupt" in broken["error"]
    assert [row["probability"] > 1 / 3 for row in rest] == [True] * 8
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)] == ["", *(f"'{row['label']}" for row in rest)]
