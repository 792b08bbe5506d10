import io
import pickle

import numpy as np
import pytest
import timm
import torch
from generated import picture
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from torchvision import transforms

from episodes.errors import UserError
from fewshot_sp import FewShotClassifier
from fewshot_sp.prediction import predict

NAMES = {10: "bed", 2: "fox", 7: "rose"}
LABELS = [label for label in NAMES for _ in range(4)]
PICTURES = [picture(name, index) for name in NAMES.values() for index in range(4)]


@pytest.fixture
def model(tiny_siglip):
    return FewShotClassifier(backbone=tiny_siglip, names=NAMES, settings={"precision": "fp32"})


def encoded(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


FORMS = {
    "bytes": encoded,
    "file": lambda image: io.BytesIO(encoded(image)),
    "picture": lambda image: image,
    "array": np.asarray,
    "tensor": lambda image: transforms.ToTensor()(image).requires_grad_(),
    "overshoot": lambda image: transforms.ToTensor()(image) * 1.0000002,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_image_gives_one_answer_in_any_form_alone_or_among_others(model, form):
    expected = model.fit(PICTURES, LABELS).predict_proba(PICTURES)
    np.testing.assert_allclose(model.predict_proba(form(PICTURES[3])), expected[3:4], atol=1e-4)
    model.fit(map(form, PICTURES), iter(LABELS))
    np.testing.assert_allclose(model.predict_proba(map(form, PICTURES)), expected, atol=1e-4)


def test_it_is_an_estimator(model):
    assert cross_val_score(model, PICTURES, LABELS, cv=2).mean() > 0.5
    model.fit(PICTURES, torch.tensor(LABELS))
    assert model.classes_.tolist() == [2, 7, 10]
    assert (
        model.classes_[model.predict_proba(PICTURES).argmax(axis=1)].tolist()
        == model.predict(PICTURES).tolist()
        == LABELS
    )
    assert model.predict([]).shape == (0,)


def test_equal_numbers_are_one_label_whatever_their_type(model):
    model.fit(PICTURES[:8], LABELS[:8]).partial_fit(PICTURES[4:], np.array(LABELS[4:], float))
    assert len(model.classes_) == 3
    assert model.score(PICTURES, np.array(LABELS, float)) == model.score(PICTURES, LABELS) == 1


def test_copies_count_once(model):
    expected = model.fit(PICTURES, LABELS).familiarity(PICTURES)
    assert np.array_equal(
        model.fit(PICTURES + PICTURES[:5], LABELS + LABELS[:5]).familiarity(PICTURES), expected
    )


def test_it_grows_from_names_alone(model):
    expected = clone(model).fit(PICTURES, LABELS).predict_proba(PICTURES)
    chosen = model.fit().suggest(PICTURES, 3)
    assert len(set(chosen)) == 3
    model.partial_fit([PICTURES[index] for index in chosen], [LABELS[index] for index in chosen])
    with pytest.raises(UserError, match="corrupt"):
        model.partial_fit([b"no image"], [99])
    np.testing.assert_allclose(
        model.partial_fit(PICTURES, LABELS).predict_proba(PICTURES), expected, atol=1e-4
    )


def test_rejecting_works_from_one_shot_and_can_be_scored(model):
    model.set_params(reject=True).fit(PICTURES[::4], LABELS[::4])
    assert model.score(PICTURES[::4], LABELS[::4]) == 1
    model.set_params(keep_known=1e-9)
    assert model.predict(PICTURES[1]).tolist() == [None]
    assert model.score(PICTURES[1:3], [10, 99]) == 0.5


def test_a_loaded_classifier_scores_and_clones_as_itself(tiny_siglip, photos, tmp_path):
    files = sorted(photos.glob("*/*"))
    (tmp_path / "labels.csv").write_text(
        "path,label\n" + "".join(f"{file},a_{file.parent.name}\n" for file in files)
    )
    labels = [f"a_{file.parent.name}" for file in files]
    predict(support=tmp_path / "labels.csv", backbone=tiny_siglip, save=tmp_path / "model")
    loaded = FewShotClassifier.load(tmp_path / "model")
    assert 100 * loaded.score(files, labels) == loaded.evaluate(files, labels)["accuracy"] > 80
    np.testing.assert_allclose(
        clone(loaded).fit(files, labels).predict_proba(files), loaded.predict_proba(files), atol=1e-4
    )


def test_it_sorts_and_reports(model, photos, tmp_path):
    files = sorted(photos.glob("*/*"))
    labels = [file.parent.name for file in files]
    model.set_params(names="none").fit(files[::2], labels[::2])
    assert [place.parent.name for place in model.sort_into(files, tmp_path)] == model.predict(files).tolist()
    model.report(files, tmp_path / "page.html", labels)
    assert f"{100 * model.score(files, labels):.1f}% are right" in (tmp_path / "page.html").read_text(
        encoding="utf-8"
    )


def test_saving_replaces_nothing_but_a_classifier(model, tmp_path):
    PICTURES[0].save(tmp_path / "photo.tif")
    with pytest.raises(UserError, match="not an earlier classifier"):
        model.fit(PICTURES, LABELS).save(tmp_path / "photo.tif")
    assert Image.open(tmp_path / "photo.tif").size == (32, 32)


@pytest.mark.parametrize("backbone", ["test_convnext", "siglip", "run"])
def test_it_pickles(backbone, tiny_siglip, prompted, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, _, **options: create(name, False, **options))
    source = (
        {"run": prompted}
        if backbone == "run"
        else {"backbone": tiny_siglip if backbone == "siglip" else backbone}
    )
    model = FewShotClassifier(names=NAMES, **source).fit(PICTURES, LABELS)
    expected = model.predict_proba(PICTURES)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(PICTURES), expected, atol=1e-4)
