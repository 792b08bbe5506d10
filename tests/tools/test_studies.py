import pytest
from helpers import MINILM, QUICK, RESNET, options

from episodes.errors import UserError
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.training.loop import Trainer

from studies import experiments, tunings
from studies.published import published_accuracy
from study import STUDIES, build_parser, study

SMALL = {
    "validation.align": False,
    "validation.episodes": 2,
    "metatrain.steps_per_epoch": 1,
    "metatrain.epochs": 1,
    "metatrain.cached_images": 4,
    "metatrain.lr": 0.02,
}
TUNE = {"tune.test_images": 2, "tune.seeds": 2, "tune.epochs": 2, "knowledge.score_epochs": 1}
ROWS = {"text": 3, "components": 5, "layer": 3, "projector": 5, "classifier": 5, "size": 3, "wording": 4}
COLUMNS = {"shots": 5, "pruning": 5, "strength": 3, "form": 3, "graphs": 3, "manual": 2, "verdict": 6}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def run(*arguments):
    return study(build_parser().parse_args(list(map(str, arguments))))


def test_every_study_is_tested():
    assert {*ROWS, *COLUMNS} == set(STUDIES)


@pytest.mark.parametrize("name", ROWS)
def test_a_prompt_study_writes_its_table_and_resumes(name, cifar, pretrained, clip_vectors, out, monkeypatch):
    # The laptop backbone has only one place for a prompt.
    start = ["--set", "model.backbone=visformer-micro"] if name == "layer" else ["--init", pretrained]
    arguments = [name, "--data", cifar, *start, "--out", out, "--shots", 1]
    arguments += ["--text", f"sbert={MINILM}", clip_vectors, *options(QUICK | SMALL | {"text.model": MINILM})]
    report = run(*arguments)
    header, *rows = report.table
    assert list(header) == ["", "1-shot", "Against the first, paired"]
    assert len({row[1] for row in rows}) > 1
    assert len(rows) == ROWS[name]
    assert (out / f"{name}.md").read_text() == f"{report}\n"
    assert (out / f"{name}.pdf").is_file() == (name == "layer")
    if name == "components":
        monkeypatch.delattr(Trainer, "step")
        assert run(*arguments).table == report.table
        assert [row[:2] for row in run(*arguments, "--rows", rows[2][0]).table[1:]] == [rows[2][:2]]
        with pytest.raises(UserError, match="There is no row"):
            run(*arguments, "--rows", "Neither")


@pytest.mark.parametrize("name", COLUMNS)
def test_a_knowledge_study_writes_its_table_and_resumes(name, photos, tiny_siglip, out, monkeypatch):
    (out / "facts.csv").write_text("ant,is,insect\nbonsai,is,tree\n")
    arguments = [name, "--data", photos, "--out", out, "--shots", *([1, 8] if name == "verdict" else [1, 2])]
    arguments += ["--graphs", "wordnet", out / "facts.csv", "--sets", photos, photos]
    arguments += options(TUNE | {"text.model": str(tiny_siglip), "tune.seeds": 2 if name == "form" else 1})
    report = run(*arguments)
    assert len(report.table[0]) == COLUMNS[name]
    assert (out / f"{name}.png").is_file() == (name not in ("manual", "verdict"))
    monkeypatch.setattr(tunings, "tune", None)
    assert run(*arguments).table == report.table


@pytest.mark.parametrize(
    ("config", "settings", "labels"),
    [
        (
            "pretrained",
            {"model.backbone": RESNET, "model.image_size": 32},
            ["Pre-training only", "Channel only"],
        ),
        ("protonet", {"data.dataset": None}, ["Channel only"]),
    ],
)
def test_rows_suit_the_config_and_share_their_episodes(config, settings, labels, caltech, out, monkeypatch):
    results = []
    monkeypatch.setattr(
        experiments, "published_accuracy", lambda stage, config, result: results.append(result)
    )
    given = QUICK | SMALL | settings | {"text.encoder": "sbert", "text.model": MINILM}
    report = run("components", "--config", config, "--data", caltech, "--out", out, *options(given))
    assert [row[0] for row in report.table[1:]] == labels
    assert len({(result["data_fingerprint"], result["episodes_fingerprint"]) for result in results}) == 1


def test_a_run_with_other_settings_cannot_stand_in(cifar, pretrained, out):
    with pytest.raises(UserError, match="not pre-trained"):
        run("layer", "--data", cifar, "--init", pretrained, "--out", out)


RESULT = {"dataset": "cifar-fs", "resolution": "32×32", "split": "test", "ways": 5, "shots": 1, "queries": 15}
RESULT |= {"head": "prototype", "views": 1, "names": "true", "transductive": None, "imbalance": None}


@pytest.mark.parametrize(
    ("config", "settings", "result", "expected"),
    [
        ("cifar-fs", {"seed": 3}, {}, 82.18),
        ("cifar-fs", {"prompt.interaction": "channel"}, {}, 79.80),
        (
            "cifar-fs",
            {"text.encoder": "glove", "metatrain.shots": 5},
            {"shots": 5, "head": "logistic", "views": 10},
            88.32,
        ),
        ("tiered-imagenet", {}, {"dataset": "tiered-imagenet", "resolution": "mixed, median 500×375"}, 78.03),
        ("tiered-imagenet", {}, {"dataset": "tiered-imagenet", "resolution": "84×84"}, None),
        ("cifar-fs-cpu", {"text.encoder": "clip"}, {}, None),
        ("cifar-fs", {"pretrain.epochs": 100}, {}, None),
        ("cifar-fs", {}, {"head": "aligned"}, None),
        ("cifar-fs", {}, {"dataset": "cifar-fs (modified: 64/16/20 classes, 800 images)"}, None),
    ],
)
def test_a_published_figure_needs_the_published_settings(config, settings, result, expected):
    assert published_accuracy("metatrain", resolve_config(config, settings), RESULT | result) == expected
