import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from fewshot_sp.prediction.decision import Support, fit_decision
from helpers import opened
from PIL import Image
from sklearn.base import clone

from episodes.errors import UserError
from episodes.loader import Loader, centre_crop
from episodes.settings import Preprocessing
from fewshot_sp import FewShotClassifier
from fewshot_sp.cli import main
from fewshot_sp.heads import EpisodeFeatures
from fewshot_sp.methods.learner import Learner
from fewshot_sp.prediction import predict
from fewshot_sp.runs import Run


@pytest.fixture
def support(cifar, tmp_path):
    for name in ("bed", "fox", "rose"):
        shutil.copytree(cifar / name, tmp_path / "support" / name)
    return tmp_path / "support"


@pytest.fixture(scope="module")
def saved(photos, tmp_path_factory):
    """The default classifier for four classes, of 2 to 5 photos each."""
    folder = tmp_path_factory.mktemp("default")
    for count, name in enumerate(["accordion", "airplanes", "ant", "bonsai"], 2):
        (folder / "support" / name).mkdir(parents=True)
        for file in sorted((photos / name).iterdir())[:count]:
            shutil.copy(file, folder / "support" / name)
    predict(support=folder / "support", save=folder / "classifier")
    return folder / "classifier"


def last_of(photos, *names):
    return [max((photos / name).iterdir()) for name in names]


def test_photos_need_no_training_and_strangers_are_rejected(saved, photos, fsp):
    queries = last_of(photos, "accordion", "airplanes", "ant", "bonsai", "butterfly")
    rows = fsp("predict", "--classifier", saved, "--reject", "--top", 2, *queries)["predictions"]
    assert [row["label"] for row in rows] == ["accordion", "airplanes", "ant", "bonsai", None]
    assert all(
        row["top"][0]["probability"] == row["probability"] > row["top"][1]["probability"] for row in rows
    )


def test_a_mislabelled_support_photo_is_pointed_out(saved, photos, tmp_path):
    support = shutil.copytree(saved.with_name("support"), tmp_path / "support")
    shutil.copy(*last_of(photos, "airplanes"), support / "bonsai/stray.jpg")
    report = predict(support=support, save=tmp_path / "classifier")["support"]
    [suspect] = report["suspects"]
    assert (suspect["path"].endswith("stray.jpg"), suspect["looks_like"]) == (True, "airplanes")
    assert report["leave_one_out_accuracy"] == pytest.approx(100 * 14 / 15)


def test_onnx_runtime_gives_the_same_answers(saved, photos, fsp, tmp_path):
    fsp("export", "--classifier", saved, "--out", tmp_path / "model.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
    assert b"fewshot_sp/" not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = {
        key: json.loads(value)
        for key, value in session.get_modelmeta().custom_metadata_map.items()
        if key in ("labels", "preprocessing")
    }
    queries = last_of(photos, "bonsai", "ant", "accordion")
    crops = [
        centre_crop(Image.open(file).convert("RGB"), Preprocessing(**metadata["preprocessing"]))
        for file in queries
    ]
    probabilities, _ = session.run(None, {"pixels": np.stack(crops)})
    assert [metadata["labels"][label] for label in probabilities.argmax(axis=1)] == [
        "bonsai",
        "ant",
        "accordion",
    ]
    assert np.allclose(probabilities, FewShotClassifier.load(saved).predict_proba(queries), atol=0.02)


def test_the_estimator_takes_paths_pictures_and_arrays_and_saves(prompted, support, tmp_path):
    files = sorted(support.glob("*/*.png"))
    labels = [["bed", "fox", "rose"].index(file.parent.name) for file in files]
    model = clone(FewShotClassifier(run=prompted, names={0: "bed", 1: "fox", 2: "rose"})).fit(files, labels)
    expected = model.predict_proba(files)
    pictures = [Image.open(file).convert("RGB") for file in files]
    for images in (pictures, np.stack(pictures), torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255):
        assert np.allclose(model.predict_proba(images), expected)
    assert model.score(files, labels) > 0.5
    model.save(tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert np.allclose(loaded.predict_proba(files), expected, atol=1e-5)
    assert loaded.classes_.tolist() == [0, 1, 2]


@torch.no_grad()
def test_a_runs_predictions_are_those_of_its_head(prompted, support):
    learner, images = Learner.load(Run(prompted).metatrain), opened(support, all_test=True).pooled()
    batch = Loader(images, learner.network.preprocessing, torch.device("cpu")).view(torch.arange(24))
    text, plain = learner.class_vectors(images.classes), learner.network(batch)
    shown = learner.network(batch, text[images.labels]).view(1, 3, 8, -1)
    [logits] = learner.head(EpisodeFeatures(shown, plain[None], plain.view(1, 3, 8, -1), text[None], 8))
    rows = predict([images.origin(index) for index in range(24)], support=support, run=prompted)[
        "predictions"
    ]
    names = [each.name for each in images.classes]
    assert (
        sum(row["label"] == names[label] for row, label in zip(rows, logits.argmax(dim=1), strict=True)) >= 23
    )  # bf16 may tip one.


@pytest.mark.parametrize("noise", [0.5, 2, 4])
def test_probabilities_are_calibrated_from_the_support_alone(noise):
    torch.manual_seed(0)
    labels = torch.arange(20).repeat(108)
    points = 1 + torch.randn(20, 64)[labels] + noise * torch.randn(len(labels), 64)
    decision, _ = fit_decision(Support(points[:160], points[:160], labels[:160], None), None)
    confidence, guesses = decision(points[160:])[0].max(dim=1)
    assert abs(confidence.mean() - (guesses == labels[160:]).float().mean()) < 0.06


def test_one_image_a_class_classifies_but_cannot_reject(pretrained, support):
    files = [min((support / name).iterdir()) for name in ("bed", "fox")]
    model = FewShotClassifier(run=pretrained).fit(files, ["bed", "fox"])
    assert model.predict(files).tolist() == ["bed", "fox"]
    with pytest.raises(UserError, match="two or more support images"):
        model.set_params(reject=True).predict(files)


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


def test_saving_replaces_nothing_but_a_classifier(pretrained, support, fsp):
    photo = min((support / "fox").iterdir())
    before = photo.read_bytes()
    fsp("predict", "--run", pretrained, "--support", support, "--save", photo, fails=True)
    assert photo.read_bytes() == before
