"""`fsp predict`, `score` and `export`. A tiny SigLIP serves wherever the answers need not be right."""

import csv
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from generated import write_photos
from helpers import DINO, FSP, opened
from PIL import Image
from safetensors import safe_open

from episodes.errors import UserError
from episodes.loader import centre_crop
from episodes.settings import Preprocessing
from fewshot_sp.cli import main
from fewshot_sp.config.registries import HEADS
from fewshot_sp.evaluation import evaluate
from fewshot_sp.features import Embedder
from fewshot_sp.prediction import export, predict, score
from fewshot_sp.prediction.sorting import folder_names

AWKWARD = ["pitted_surface", "AnnualCrop", "A", "A-", "707-320", "010", "<b>&amp;"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Three photos of each class in `support`, and three more in `new`."""
    monkeypatch.chdir(tmp_path)
    for file in sorted(write_photos(tmp_path / "support", AWKWARD, 6).glob("*/*[456].jpg")):
        os.renames(file, Path("new", file.parent.name, file.name))
    return tmp_path


@pytest.fixture
def tiny(home, tiny_siglip):
    return {"backbone": tiny_siglip, "settings": {"precision": "fp32"}}


@pytest.fixture
def embedded(monkeypatch, empty_cache):
    counts, tokens = [], Embedder.tokens

    def spy(self, indices, view=0):
        counts.append(len(indices))
        return tokens(self, indices, view)

    monkeypatch.setattr(Embedder, "tokens", spy)
    return counts


def probabilities(result):
    return np.array(
        [
            [best["probability"] for best in sorted(row["top"], key=lambda best: best["label"])]
            for row in result["predictions"]
        ]
    )


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_real_photos_are_known_by_name_alone_or_by_examples_and_strangers_are_rejected(
    real_photos, fsp, tmp_path
):
    names = ["accordion", "airplanes", "ant", "bonsai"]
    queries = [max((real_photos / name).iterdir()) for name in [*names, "butterfly"]]
    (tmp_path / "names.txt").write_text("\n".join(names))
    for name in names:
        shutil.copytree(
            real_photos / name, tmp_path / "support" / name, ignore=shutil.ignore_patterns("*[456].jpg")
        )
    shutil.copy(real_photos / "airplanes/image_0004.jpg", tmp_path / "support/bonsai/stray.jpg")

    alone = fsp("predict", "--class-names", tmp_path / "names.txt", "--save", tmp_path / "model", *queries)
    assert [row["label"] for row in alone["predictions"][:4]] == names
    taught = fsp(
        "predict", "--classifier", tmp_path / "model", "--support", tmp_path / "support", "--reject", *queries
    )
    assert [row["label"] for row in taught["predictions"]] == [*names, None]
    [suspect] = taught["support"]["suspects"]
    assert (Path(suspect["path"]).name, suspect["looks_like"]) == ("stray.jpg", "airplanes")


def test_dinov2_is_one_option_away_and_needs_examples(home):
    result = predict(["new/A"], support="support", backbone=DINO, settings={"model.image_size": 56})
    assert result["support"]["leave_one_out_accuracy"] > 2 * 100 / len(AWKWARD)
    Path("names.txt").write_text("cat\ndog\n")
    with pytest.raises(UserError, match="A name alone needs a vision-language"):
        predict(["new/A"], class_names="names.txt", backbone=DINO)


def test_labels_come_back_letter_for_letter_whatever_their_names(tiny):
    Path("names.csv").write_text("class,name\n010,ten\nA,ten\n")
    result = predict(["new"], support="support", class_names="names.csv", top=9, out="out.csv", **tiny)
    assert {best["label"] for best in result["predictions"][0]["top"]} == set(AWKWARD)
    with open("out.csv", encoding="utf-8-sig") as file:
        assert {row["label"] for row in csv.DictReader(file)} == set(AWKWARD)


def test_names_matter_unless_they_are_switched_off(tiny):
    Path("names.csv").write_text("class,name\nA,heron\n")

    def answers(**options):
        return probabilities(predict(["new"], support="support", top=9, **options, **tiny))

    assert not np.allclose(answers(), answers(class_names="names.csv"))
    assert np.array_equal(answers(names="none"), answers(names="none", class_names="names.csv"))


@pytest.mark.parametrize("from_run", [False, True])
def test_adding_later_gives_the_answers_of_fitting_at_once(tiny, prompted, cifar, from_run):
    source = {"run": prompted, "settings": tiny["settings"]} if from_run else tiny
    for name, count in {"bed": 2, "fox": 5, "rose": 3}.items():
        for number, file in enumerate(sorted((cifar / name).iterdir())[:count]):
            for folder in ("whole", "later" if name == "bed" or number > 2 else "first"):
                Path(folder, name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, Path(folder, name))
    expected = predict(["new"], support="whole", top=3, **source)
    predict(support="first", save="model", **source)
    shutil.rmtree("first")
    predict(classifier="model", support="later", save="model")
    predict(classifier="model", support="later", save="model")  # Photos that it has already count once.
    np.testing.assert_allclose(
        probabilities(predict(["new"], classifier="model", top=3)), probabilities(expected), atol=1e-4
    )
    with safe_open("model", "pt") as file:
        assert str(Path.cwd()) not in json.dumps(file.metadata())


def test_a_class_may_have_only_a_name(tiny):
    Path("names.txt").write_text("heron\n")
    result = predict(["new/A"], support="support", class_names="names.txt", top=9, **tiny)
    assert result["support"]["name_only"] == ["heron"]
    assert "heron" in {best["label"] for best in result["predictions"][0]["top"]}


def test_a_saved_classifier_and_its_onnx_file_answer_alike_without_the_model(home, tiny_siglip):
    model, fp32 = shutil.copytree(tiny_siglip, home / "siglip"), {"precision": "fp32"}
    Path("names.txt").write_text("heron\n")
    predict(support="support", class_names="names.txt", backbone=model, save="model", settings=fp32)
    shutil.rmtree(model)
    result = predict(["new"], classifier="model", top=9, reject=True, keep_known=0.5)
    export(classifier="model", out="model.onnx", keep_known=0.5)
    assert b"fewshot_sp/" not in Path("model.onnx").read_bytes()

    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    labels, preprocessing, threshold = (
        json.loads(metadata[key]) for key in ("labels", "preprocessing", "reject_below")
    )
    crops = [centre_crop(row["path"], Preprocessing(**preprocessing)) for row in result["predictions"]]
    found, familiarity = session.run(None, {"pixels": np.stack(crops)})
    np.testing.assert_allclose(found[:, np.argsort(labels)], probabilities(result), atol=1e-3)
    assert (familiarity < threshold).tolist() == [row["label"] is None for row in result["predictions"]]


@pytest.mark.parametrize("head", [*HEADS, "method"])
def test_every_head_predicts_as_it_tests(head, prompted, cifar, home):
    test = {"head": head, "shots": 3, "views": 1, "episodes": 2}
    evaluate(prompted, settings={"test": test, "precision": "fp32"}, save="test.npz")
    saved = np.load("test.npz")
    names = saved["names"][saved["classes"][0]]
    for name, indices in zip(names, saved["support"][0], strict=True):
        Path("episode", name).mkdir(parents=True)
        for file in saved["origins"][indices]:
            shutil.copy(file, Path("episode", name))
    queries = saved["origins"][saved["query"][0]].tolist()
    rows = predict(queries, support="episode", run=prompted, head=head, settings={"precision": "fp32"})[
        "predictions"
    ]
    assert [row["label"] for row in rows] == names[saved["logits"][0].argmax(axis=1)].tolist()


def test_score_counts_what_predict_answers_and_embeds_nothing_twice(tiny, embedded):
    rows = predict(["new"], support="support", save="model", **tiny)["predictions"]
    result = score("new", classifier="model")
    embedded.clear()
    assert score("new", classifier="model") == result
    predict(["new"], classifier="model", suggest=2)
    assert not embedded
    pairs = [(Path(row["path"]).parent.name, row["label"]) for row in rows]
    assert result["accuracy"] == pytest.approx(100 * np.mean([truth == answer for truth, answer in pairs]))
    assert result["mean_probability"] == pytest.approx(
        np.mean([row["probability"] for row in rows]), abs=1e-4
    )
    assert all(result["confusion"][truth][answer] == pairs.count((truth, answer)) for truth, answer in pairs)
    assert result["per_class"] == {
        label: pytest.approx(100 * pairs.count((label, label)) / 3) for label in AWKWARD
    }


def test_score_leaves_out_the_classifiers_own_examples(tiny):
    with pytest.raises(UserError, match="has learnt from every photo"):
        score("support", support="support", **tiny)
    shutil.copytree("support", "new", dirs_exist_ok=True)
    result = score("new", support="support", **tiny)
    assert (result["images"], result["left_out"]) == (21, 21)


def test_suggestions_are_distinct_new_photos(tiny):
    shutil.copytree("new", "copies")
    rows = predict(["support", "new", "copies"], support="support", suggest=99, **tiny)["suggestions"]
    assert sorted(row["path"] for row in rows) == sorted(map(str, Path("new").glob("*/*")))


def test_folder_names_are_safe_and_distinct():
    labels = [
        "../up",
        "/root",
        "..",
        ".",
        "",
        "a",
        "A",
        "a/b",
        "a%2Fb",
        "CON",
        "none of these",
        "犬" * 300,
        "x\n",
        7,
    ]
    names = folder_names(labels)
    assert len({name.casefold() for name in names}) == len(labels) + 1
    assert all(Path(name).name == name and name[0] != "." and len(name.encode()) < 256 for name in names)
    assert (names[5], names[-2]) == ("a", "7")


@pytest.mark.parametrize("link", [False, True])
def test_sorting_never_moves_or_overwrites(tiny, link):
    for label in AWKWARD:
        Path("new/sorted", label).mkdir(parents=True)
        Path("new/sorted", label, "image_0004.jpg").write_text("mine")
    before = files("new")
    for _ in range(2):
        rows = predict(["new"], support="support", sort_into="new/sorted", link=link, **tiny)["predictions"]
        after = files("new")
        assert before.items() <= after.items()
        assert len(after) == len(before) + len(rows) == 49
    for row in rows:
        place = Path(row["sorted_to"])
        assert (place.read_bytes(), place.is_symlink()) == (Path(row["path"]).read_bytes(), link)
        assert place.parent.name == folder_names([row["label"]])[0]
    with pytest.raises(UserError, match="guesses"):
        predict(["new/A"], support="support", sort_into="support", **tiny)


def test_the_report_is_self_contained_and_labels_stay_text(tiny):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, text):
            texts.append(text.strip())

    tags, texts = [], []
    score("new", support="support", report="report.html", **tiny)
    Page().feed(Path("report.html").read_text(encoding="utf-8"))
    assert set(AWKWARD) <= set(texts)
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) >= 42
    assert all(source.startswith("data:image/jpeg") for source in sources)


def test_no_image_is_skipped_in_silence_and_an_unreadable_one_does_not_stop_the_rest(tiny, capsys):
    Path("new/A/broken.jpg").write_text("no image")
    Path("new/A/image_0004.jpg").rename("new/A/no suffix")
    Path("support/A").rename("support/=1+1")
    arguments = ["--backbone", tiny["backbone"], "--support", "support", "--top", 9, "--out", "out.csv"]
    assert main(["predict", "new/A", "--json", *map(str, arguments)]) == 2
    broken, *rest = json.loads(capsys.readouterr().out)["predictions"]
    assert "corrupt" in broken["error"]
    assert [Path(row["path"]).name for row in rest] == ["image_0005.jpg", "image_0006.jpg", "no suffix"]
    assert ",'=1+1," in Path("out.csv").read_text(encoding="utf-8-sig")


@pytest.mark.parametrize(
    "arguments",
    [
        "--support labels.csv --out labels.csv",
        "--support support --class-names names.csv --out names.csv",
        "--support labels.csv --out link.csv",
        "--support support --out names.csv",
        "--support support --save new/A/image_0004.jpg",
        "--support support --save same.csv --out same.csv",
        "--support support --report page.html",
        "--support support --out names.csv/out.csv",
    ],
)
def test_no_output_replaces_another_file_and_that_is_known_before_any_work(tiny, fsp, arguments, embedded):
    Path("labels.csv").write_text(
        "path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in Path("support").glob("*/*"))
    )
    Path("link.csv").symlink_to("labels.csv")
    Path("names.csv").write_text("class,name\nA,heron\n")
    Path("page.html").write_text("<p>mine")
    before = files(".")
    fsp("predict", "new/A", "--backbone", tiny["backbone"], *arguments.split(), fails=True)
    assert files(".") == before
    assert not embedded


def test_an_earlier_output_is_replaced(tiny):
    for top in (1, 2):
        predict(
            ["new/A"], support="support", top=top, out="out.csv", save="model", report="page.html", **tiny
        )
    assert len(Path("out.csv").read_text(encoding="utf-8").splitlines()) == 1 + 3 * 2


@pytest.mark.parametrize("part", [slice(-9, -5), slice(-40_000, None)])
def test_a_damaged_classifier_is_refused(tiny, part):
    predict(support="support", save="model", **tiny)
    content = bytearray(Path("model").read_bytes())
    content[part] = bytes(len(content[part]))
    Path("model").write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        predict(["new"], classifier="model")


def test_a_damaged_feature_cache_is_made_again(tiny, empty_cache):
    expected = predict(["new"], support="support", **tiny)
    for damage in (
        lambda data: data[: len(data) // 2],
        lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    ):
        for file in (empty_cache / "features").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert predict(["new"], support="support", **tiny) == expected


def test_deep_images_keep_the_supports_scale(tiny):
    for file in [*Path("support").glob("*/*"), *Path("new").glob("*/*")]:
        Image.fromarray(np.asarray(Image.open(file).convert("L")).astype(np.uint16) * 16).save(
            file.with_suffix(".tif")
        )
        file.unlink()
    dark = np.asarray(Image.open("new/A/image_0004.tif")) // 4
    Image.fromarray(dark).save("dark.tif")
    predict(support="support", save="model", **tiny)
    low, high = opened("support").splits["train"].store.sample_range
    Image.fromarray(
        np.rint((dark.astype(float) - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    ).save("dark.png")
    deep, shallow = probabilities(predict(["dark.tif", "dark.png"], classifier="model", top=9))
    assert high < 4096
    np.testing.assert_allclose(deep, shallow, atol=1e-3)


def test_a_closed_pipe_is_no_error(tmp_path):
    with subprocess.Popen([FSP, "cache"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_names_alone_are_enough_for_a_run_and_for_onnx(tiny, prompted):
    Path("names.txt").write_text("bed\nfox\n")
    assert predict(["new/A"], class_names="names.txt", run=prompted)["support"]["name_only"] == ["bed", "fox"]
    expected = predict(["new/A"], class_names="names.txt", top=2, **tiny)
    export(class_names="names.txt", out="model.onnx", **tiny)
    crops = [
        centre_crop(row["path"], Preprocessing(size=32, crop="whole")) for row in expected["predictions"]
    ]
    found, _ = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": np.stack(crops)})
    np.testing.assert_allclose(found, probabilities(expected), atol=1e-3)


def test_a_classifier_that_needs_examples_leaves_out_spare_rows_and_refuses_a_misspelt_one(tiny):
    rows = "class,name\n" + "".join(f"{label},thing\n" for label in AWKWARD[1:]) + "heron,heron\n"
    Path("names.csv").write_text(rows)
    with pytest.raises(UserError, match="no row for the classes pitted_surface"):
        predict(["new/A"], support="support", class_names="names.csv", names="none", **tiny)
    Path("names.csv").write_text(rows + "pitted_surface,thing\n")
    result = predict(["new/A"], support="support", class_names="names.csv", names="none", **tiny)
    assert result["support"]["classes"] == len(AWKWARD)
