import csv
import io
import json

import method_table
import numpy as np
import pytest

from episodes.errors import UserError
from fewshot_sp.evaluation import compare, evaluate
from fewshot_sp.runs.tables import FORMATS


def test_differences_are_paired(pretrained, prompted, fsp):
    first, second = (
        np.array(evaluate(run, per_episode=True)["episode_accuracies"]) for run in (pretrained, prompted)
    )
    reference, row = fsp("compare", pretrained, prompted)["rows"]
    assert reference["difference"] is None
    assert row["difference"] == pytest.approx((second - first).mean())
    assert row["difference_ci95"] == pytest.approx(1.96 * (second - first).std(ddof=1) / 30**0.5)


def test_saved_results_join_but_only_of_the_same_episodes_and_kind(pretrained, prompted, tmp_path):
    result = evaluate(prompted, settings={"test.transductive": "tim"}, per_episode=True)
    (tmp_path / "theirs.json").write_text(json.dumps(result | {"outside_data": True}))
    compared = compare([tmp_path / "theirs.json", pretrained, prompted])
    assert [(row["outside_data"], row["difference"] is None) for row in compared["rows"]] == [
        (False, True),
        (False, False),
        (True, True),
    ]
    assert "transductive tim" in compared["table"]
    with pytest.raises(UserError, match="not scored on the same episodes"):
        compare([pretrained, tmp_path / "theirs.json"], settings={"test.seed": 5})


def test_text_stays_text_in_every_format():
    table = [["run", "gain"], ["=1+1|a_b&\\input{x}", -1.5]]
    assert list(csv.reader(io.StringIO(FORMATS["csv"](table))))[1] == ["'=1+1|a_b&\\input{x}", "-1.5"]
    assert r"=1+1$|$a\_b\&\textbackslash{}input\{x\} & -1.50 \\" in FORMATS["latex"](table)
    assert r"| =1+1\|a\_b\&\\input{x} | -1.50 |" in FORMATS["markdown"](table)


def test_a_researchers_head_joins_but_not_through_a_file(prompted, tmp_path, monkeypatch, fsp):
    (tmp_path / "my_method.py").write_text(
        "from fewshot_sp.heads.prototype import cosine\n"
        "class Mine:\n"
        "    def __call__(self, features):\n"
        "        return cosine(features.plain_support.mean(dim=2), features.query)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    expected = fsp("test", "--run", prompted, "--head", "prototype", "--names", "none")["accuracy"]
    assert fsp("test", "--run", prompted, "--head", "my_method:Mine")["accuracy"] == expected
    (tmp_path / "config.yaml").write_text("extends: cifar-fs-cpu\ntest: {head: 'my_method:Mine', queries: 3}")
    assert "may not name code" in fsp(
        "test", "--run", prompted, "--config", tmp_path / "config.yaml", fails=True
    )


def test_episodes_and_features_go_to_other_code_and_come_back(prompted, tmp_path, fsp):
    ours = fsp("test", "--run", prompted, "--imbalance", 2, "--seed", 3, "--save", tmp_path / "ours.npz")
    again = fsp("test", "--run", prompted, "--episodes-from", tmp_path / "ours.npz")
    assert (again["accuracy"], again["episodes_fingerprint"]) == (
        ours["accuracy"],
        ours["episodes_fingerprint"],
    )

    saved = dict(np.load(tmp_path / "ours.npz"))
    assert saved["accuracies"].mean() == pytest.approx(ours["accuracy"])
    np.savez(
        tmp_path / "oracle.npz", indices=np.arange(160)[::-1], features=np.eye(20)[saved["labels"][::-1]]
    )
    assert fsp("test", "--run", prompted, "--features-from", tmp_path / "oracle.npz")["accuracy"] == 100

    saved["query"][0, 0] = saved["support"][0, 0, 0]
    np.savez(tmp_path / "leaky.npz", **saved)
    assert "repeats an image" in fsp(
        "test", "--run", prompted, "--episodes-from", tmp_path / "leaky.npz", fails=True
    )


def test_names_alone_need_no_support_image(prompted):
    one, three = (
        evaluate(prompted, settings={"test": {"names": "only", "shots": shots}}) for shots in (1, 3)
    )
    assert one["accuracy"] == three["accuracy"] > 20


def test_seeds_make_one_row_and_shots_make_columns(pretrained, metatrain_cifar, tmp_path, fsp):
    quick = {"metatrain.method": "r2d2", "metatrain.cached_images": 1, "text.encoder": "none"}
    runs = {"a": {"seed": 1}, "other": {"seed": 2, "metatrain.lr": 0.1}, "b": {"seed": 2}}
    for name, settings in runs.items():
        metatrain_cifar(tmp_path / name, quick | settings, validate=False)
    metatrain_cifar(tmp_path / "cut", quick | {"seed": 3}, validate=False, max_steps=1)
    folders = [tmp_path / name for name in (*runs, "cut")]
    compared = fsp("compare", "--format", "latex", "--shots", 1, 3, pretrained, *folders)
    assert [len(row["runs"]) for row in compared["rows"]] == [1, 2, 1, 1]
    assert [row["stopped_early"] for row in compared["rows"]] == [False, False, False, True]

    start, *seeds = (
        np.array(evaluate(run, settings={"test.shots": 3}, per_episode=True)["episode_accuracies"])
        for run in (pretrained, tmp_path / "a", tmp_path / "b")
    )
    cell, means = compared["rows"][1]["columns"][1], np.mean(seeds, axis=0)
    assert cell["accuracy"] == pytest.approx(means.mean())
    assert cell["seed_std"] == pytest.approx(np.mean(seeds, axis=1).std(ddof=1))
    assert cell["difference_ci95"] == pytest.approx(1.96 * (means - start).std(ddof=1) / 30**0.5)
    for text in ("& method & none & 2 &", "stopped early", rf"{means.mean():.2f} $\pm$"):
        assert text in compared["table"]


def test_the_table_tool_repeats_no_work(pretrained, clip_vectors, tmp_path, monkeypatch):
    arguments = [tmp_path, "--init", pretrained, "--methods", "am3", "--text-encoder", clip_vectors]
    arguments += ["--seeds", 0, 1, "--shots", 1, 2, "--set", "metatrain.cached_images=1"]
    options = method_table.build_parser().parse_args(map(str, arguments))
    first = method_table.table(options)
    assert [len(cell["seed_accuracies"]) for row in first["rows"] for cell in row["columns"]] == [1, 1, 2, 2]
    assert [cell["training_shots"] for cell in first["rows"][1]["columns"]] == ["1", "2"]
    monkeypatch.setattr(method_table, "evaluate", None)
    assert method_table.table(options) == first


def test_runs_trained_at_other_shots_are_not_seeds_of_one_row(metatrain_cifar, tmp_path):
    quick = {"metatrain.method": "r2d2", "metatrain.cached_images": 1, "text.encoder": "none"}
    for shots in (1, 2):
        metatrain_cifar(
            tmp_path / str(shots), quick | {"seed": shots, "metatrain.shots": shots}, validate=False
        )
    compared = compare([tmp_path / "1", tmp_path / "2"], shots=[1, 2])
    shots = [[cell["training_shots"] for cell in row["columns"]] for row in compared["rows"]]
    assert shots == [["1", "1"], ["2", "2"]]
    assert "training shots" in compared["table"]
