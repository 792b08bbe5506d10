import json
import shutil
import warnings

import numpy as np
import pytest
import torch
from generated import write_thumbnails
from helpers import DINO, RESNET, opened
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from episodes.errors import UserError
from episodes.sampler import Episodes
from fewshot_sp import figures
from fewshot_sp.config.training import ModelSettings, PromptSettings
from fewshot_sp.evaluation import evaluate
from fewshot_sp.figures.confusion import confusion_counts
from fewshot_sp.models import Network
from fewshot_sp.models.attention import attention_maps, emphasis_maps
from fewshot_sp.runs import Run

SIGNATURES = {"png": b"\x89PNG", "svg": b"<?xml", "PDF": b"%PDF", "jpg": b"\xff\xd8"}


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("tsne", "svg"), ("attention", "png"), ("curves", "PDF"), ("confusion", "png"), ("episode", "jpg")],
)
def test_each_kind_is_saved_and_replaces_itself(fsp, prompted, tmp_path, kind, suffix):
    out = tmp_path / "new folder" / f"figure.{suffix}"
    for _ in range(2):
        assert fsp("plot", kind, "--run", prompted, "--out", out) == {"out": str(out)}
    assert out.read_bytes().startswith(SIGNATURES[suffix])


def test_an_episodes_marked_mistakes_are_the_tests(prompted):
    settings = {"test.imbalance": 2, "test.seed": 3, "test.names": "shuffled"}
    accuracy = evaluate(prompted, settings=settings, per_episode=True)["episode_accuracies"][6]
    [axes] = figures.episode_figure(prompted, 7, settings=settings).axes
    assert 0 < len(axes.patches) == round(15 * (1 - accuracy / 100))


def test_confusion_counts_classes_rather_than_ways():
    episodes = Episodes(torch.tensor([[2, 0], [1, 2]]), None, None, torch.tensor([[0, 1], [0, 1]]))
    logits = torch.tensor([[[0, 1], [0, 1]], [[1, 0], [1, 0]]])
    assert confusion_counts(episodes, logits, 3).tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]


def test_the_confusion_matrix_is_of_the_tests_episodes(prompted):
    figure = figures.confusion_figure(prompted)
    assert f"{evaluate(prompted)['accuracy']:.1f}% right" in figure.get_suptitle()
    assert np.allclose(figure.axes[0].images[0].get_array().sum(axis=1), 100)


def test_tsne_moves_the_support_and_not_the_queries(prompted, pretrained):
    plain, named = (
        [points.get_offsets() for points in axes.collections] for axes in figures.tsne_figure(prompted).axes
    )
    assert np.array_equal(plain[:5], named[:5])
    assert not np.allclose(plain[5:], named[5:])
    assert len(figures.tsne_figure(pretrained).axes) == 1


def test_figures_leave_out_classes_that_training_saw(prompted):
    figure = figures.confusion_figure(prompted, settings={"data.dataset": "fc100"})
    assert len(figure.axes[0].get_yticklabels()) < 20
    assert "unseen" in figure.get_suptitle()


def test_curves_are_the_logged_metrics(pretrained, prompted):
    pretraining, metatraining, *_ = figures.curves_figure(pretrained, against=prompted).axes
    for axes, stage in [(pretraining, Run(pretrained).pretrain), (metatraining, Run(prompted).metatrain)]:
        assert axes.lines[0].get_ydata().tolist() == [row["loss"] for row in stage.history()]


def test_attention_on_own_images_needs_no_dataset(fsp, prompted, photos, tmp_path):
    run = shutil.copytree(prompted, tmp_path / "run")
    config = run / "metatrain/config.yaml"
    config.write_text(config.read_text().replace("path: /", "path: /gone/"))
    photo = min((photos / "butterfly").iterdir())
    names = ["--class", "butterfly", "--class", "sweet_pepper"]
    assert fsp("plot", "attention", "--run", run, photo, *names, "--out", tmp_path / "a.png")
    figure = figures.attention_figure(run, [photo], ["butterfly", "sweet_pepper"], map="emphasis")
    assert [axes.get_title() for axes in figure.axes[:3]] == ["Image", "“butterfly”", "“sweet_pepper”"]


def test_names_are_drawn_as_text(fsp, pretrained, photos, tmp_path):
    names = tmp_path / "names.csv"
    names.write_text("".join(f"{entry.id},$\\{entry.id}^$ <b>\n" for entry in opened(photos).classes))
    data = ["--data", photos, "--class-names", names, "--ways", 3]
    for kind in ("tsne", "confusion", "episode"):
        fsp("plot", kind, "--run", pretrained, *data, "--out", tmp_path / "a.svg")
        assert "&lt;b&gt;" in (tmp_path / "a.svg").read_text()


LONG = [f"{number:03}.Black_throated_Blue_Warbler_of_the_North_{number}" for number in range(10)]


def drawn(figure):
    FigureCanvasAgg(figure).draw()
    return figure


@pytest.mark.parametrize("kind", ["tsne", "confusion", "episode"])
def test_long_labels_are_shown_whole_and_on_the_page(pretrained, tmp_path, kind):
    settings = {"data.path": write_thumbnails(tmp_path, LONG, 4), "test.ways": 10}
    figure = drawn(getattr(figures, f"{kind}_figure")(pretrained, settings=settings))
    texts = [text for text in figure.findobj(Text) if text.get_visible()]
    for label in LONG:
        shown = [text.get_window_extent() for text in texts if label in text.get_text().replace("\n", "")]
        assert shown
        assert all(figure.bbox.contains(*corner) for box in shown for corner in box.corners())


@pytest.mark.parametrize("installed", [True, False])
def test_another_script_gets_an_installed_font_or_one_note(
    pretrained, tmp_path, monkeypatch, caplog, installed
):
    font = font_manager.findfont("STIXGeneral")  # It comes with matplotlib, and has what DejaVu Sans lacks.
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font] * installed)
    settings = {"data.path": write_thumbnails(tmp_path / "data", ["の", "ⓐ", "b"], 4), "test.ways": 3}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figures.plot("confusion", run=pretrained, settings=settings, out=tmp_path / "a.png")
    assert not [warning for warning in caught if "Glyph" in str(warning.message)]
    assert caplog.text.count("No installed font has") == (not installed)


def test_an_attention_maps_colours_are_its_bars(prompted, photos):
    figure = drawn(figures.attention_figure(prompted, [min((photos / "ant").iterdir())], ["fox"]))
    axes, pixels = figure.axes[2], np.asarray(figure.canvas.buffer_rgba()).astype(int)
    left, bottom, right, top = axes.get_window_extent().extents.round().astype(int)
    inside = pixels[-top + 2 : -bottom - 2, left + 2 : right - 2].reshape(-1, 1, 4)
    bar = axes.images[0].cmap(np.arange(256), bytes=True)
    assert (np.abs(inside - bar).max(axis=2).min(axis=1) <= 2).mean() > 0.75  # The rest is the outline.
    assert np.abs(inside - bar[250:]).max(axis=2).min() <= 2  # The peak reaches the top of the bar.


def test_a_small_noisy_images_edge_is_traced_as_one_line(prompted):
    edge = 130 + 70 * np.tanh(np.arange(32) - 15.5)[None, :, None]
    image = (edge + np.random.RandomState(0).normal(0, 4, (32, 32, 3))).astype(np.uint8)
    outline = figures.attention_figure(prompted, [image], ["fox"]).axes[1].images[1].get_array()[..., 3]
    assert (outline.sum(axis=1) == 1).mean() > 0.9


def test_the_knowledge_figure_quotes_whole_words_and_names_its_bar(tmp_path):
    edge = {"relation": "part", "neighbour": "acorn", "pruned": False}
    explanation = {
        "relations": {"part": {"kept": True, "epochs": [1], "scores": [0.1]}},
        "classes": {"oak": {"name": "oak", "entity": None, "edges": [edge]}},
        "nearest_words": [["photo", "photos", "photograph", "photographs", ","]],
        "correlation": {"feature_loss": 1, "mean_absolute": 0, "first_features": [[1, 0], [0, 1]]},
    }
    (tmp_path / "knowledge.json").write_text(json.dumps(explanation))
    texts = {text.get_text() for text in figures.knowledge_figure(tmp_path).findobj(Text)}
    assert {"1.  “photo” “photos” “photograph” “photographs” “,”", "correlation"} <= texts


@pytest.mark.parametrize("kind", ["tsne", "attention"])
def test_an_unreadable_image_stops_a_figure_as_it_stops_a_test(fsp, prompted, cifar, tmp_path, kind):
    for name in ("bed", "fox", "man", "rose", "worm"):
        shutil.copytree(cifar / name, tmp_path / "data" / name)
    (tmp_path / "data/fox/torn.png").write_bytes(b"torn")
    arguments = ["--run", prompted, "--data", tmp_path / "data", "--out", tmp_path / "a.png"]
    assert "torn.png" in fsp("plot", kind, *arguments, fails=True)


@pytest.mark.parametrize(
    ("backbone", "size", "layer", "side"),
    [("visformer-micro", 32, "2.0", 8), (DINO, 56, None, 4), ("conv-4", 32, None, 4), (RESNET, 64, None, 4)],
)
def test_maps_cover_the_patches_of_any_backbone(backbone, size, layer, side):
    network = Network(ModelSettings(backbone=backbone, image_size=size), PromptSettings(layer=layer))
    network.add_prompt(8)
    inputs = network, torch.randn(2, 3, size, size), 9 * torch.randn(3, 8)
    assert emphasis_maps(*inputs).shape == (2, 3, side, side)
    if network.backbone.patches:
        assert torch.allclose(attention_maps(*inputs).sum(dim=(2, 3)), torch.ones(2, 4))
    else:
        with pytest.raises(UserError, match="--map emphasis"):
            attention_maps(*inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tsne", "--out", "a.gif"], ".png or"),
        (["attention", "photo.png"], "--class dog"),
        (["attention", "absent.png", "--class", "fox"], "absent.png: No such file"),
        (["attention", "photo.png", "--class", "fox", "--out", "photo.png"], "replace the input"),
        (["attention", "photo.png", "--class", "fox", "--data", "."], "no effect"),
        (["episode", "--number", 31], "no episode 31"),
        (["knowledge"], "Train one with cpkp"),
    ],
)
def test_mistakes_name_their_remedy_and_write_nothing(
    fsp, prompted, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (40, 40)).save("photo.png")
    assert message in fsp("plot", *arguments, "--run", prompted, fails=True)
    assert [Image.open(file).size for file in tmp_path.iterdir()] == [(40, 40)]
