"""The manual's own examples, taken from its page and run as it says."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from generated import picture, write_thumbnails
from helpers import QUICK, installed_fsp, options, weights

from fewshot_sp.cli import main
from fewshot_sp.evaluation import evaluate

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
SECTIONS = {section.partition("\n")[0]: section for section in PAGE.split("\n## ")}
PARTS = [title for title, section in SECTIONS.items() if "```python" in section]
NEW = ["fox", "rose", "whale"]


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    return [shlex.split(line)[1:] for block in blocks(text, "sh") for line in block.splitlines()]


MODULES = {re.match(r"# (\w+)\.py", code)[1]: code for code in blocks(PAGE, "python")}
SHORT = {
    "pretrain": options(QUICK | {"pretrain.epochs": 4, "model.image_size": 32, "validation.align": False})
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extending")
    write_thumbnails(folder / "photos", [f"thing {letter}" for letter in "abcdefghijklmnopqrst"], 18)
    write_thumbnails(folder / "examples", NEW, 4)
    (folder / "examples/fox/fox_3.png").unlink()  # Classes may be unequal.
    (folder / "new").mkdir()
    (folder / "flat").mkdir()
    for index in range(10, 26):
        for name in NEW:
            picture(name, index).save(folder / f"new/{name}--{index}.png")
        for name in [*NEW, "bed", "man"]:
            picture(name, index).save(folder / f"flat/{name}--{index}.png")
    for module, code in MODULES.items():
        (folder / f"{module}.py").write_text(code, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*commands(PAGE)[0], *SHORT["pretrain"]]) == 0
    return folder


def share_right(predictions):
    return sum(Path(row["path"]).name.startswith(row["label"]) for row in predictions) / len(predictions)


def forget_modules():
    for module in MODULES:
        sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def _inside(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    forget_modules()


def test_the_page_has_five_short_examples():
    assert len(PARTS) == len(MODULES) == 5
    assert max(len(code.splitlines()) for code in MODULES.values()) <= 40


@pytest.mark.parametrize("part", PARTS)
def test_an_example_runs_and_no_stored_file_imports_it_alone(part, fsp):
    for arguments in commands(SECTIONS[part]):
        forget_modules()
        if "--allow" in arguments:
            place = arguments.index("--allow")
            refusal = fsp(*arguments[:place], *arguments[place + 2 :], fails=True)
            assert f"--allow {arguments[place + 1]}" in refusal
            assert not MODULES.keys() & sys.modules.keys()
        result = fsp(*arguments, *SHORT.get(arguments[0], []))
        assert MODULES.keys() & sys.modules.keys()
        if arguments[0] in ("test", "compare"):
            assert min(row["accuracy"] for row in result.get("rows", [result])) > 40
        if arguments[-1] == "new":
            assert share_right(result["predictions"]) > 0.5


@pytest.mark.parametrize("head", ["my_head:Vote", "my_head:nearest_example"])
def test_either_form_of_head_validates_and_is_saved(head, fsp, tmp_path):
    training = ["--init", "runs/base", "--run", tmp_path / "run", "--text-encoder", "none"]
    assert fsp("metatrain", *training, "--set", f"validation.head={head}")["val_accuracy"] > 40
    support = ["--run", "runs/base", "--support", "examples", "--head", head]
    fitted = fsp("predict", *support, "--save", tmp_path / "a.fsp", "new")["predictions"]
    assert fsp("predict", "--classifier", tmp_path / "a.fsp", "--allow", head, "new")["predictions"] == fitted
    assert share_right(fitted) > 0.5


def test_all_the_parts_work_together_and_resume(fsp, tmp_path):
    run, allowed = ["--run", tmp_path / "run"], [word for module in MODULES for word in ("--allow", module)]
    fsp("pretrain", *run, "--data", "photos", "--backbone", "my_backbone:Small", *SHORT["pretrain"])
    parts = ["--method", "my_method:Metric", "--text-encoder", "my_text:Trigrams", "--allow", "my_backbone"]
    assert not fsp("metatrain", *run, *parts, "--max-steps", 2)["finished"]
    assert fsp("metatrain", *run, *allowed)["finished"]
    assert weights(tmp_path / "run", "metatrain")["method.change.weight"].any()
    result = evaluate(tmp_path / "run", settings={"allow": list(MODULES)})
    used = [result[key] for key in ("backbone", "method", "text_encoder", "names")]
    assert used == ["my_backbone:Small", "my_method:Metric", "my_text:Trigrams", "true"]
    assert fsp("plot", "attention", *run, *allowed, "--map", "emphasis", "--out", tmp_path / "a.png")
    assert "my_text:Trigrams" in fsp(
        "test", *run, "--allow", "my_method", "--allow", "my_backbone", fails=True
    )


@pytest.mark.parametrize(
    "setting",
    ["data.layout", "model.backbone", "text.encoder", "metatrain.method", "validation.head", "test.head"],
)
def test_a_config_file_alone_imports_nothing(setting, fsp, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(".")
    (tmp_path / "config.yaml").write_text(f"extends: photos\n{setting}: my_head:Vote")
    for command in ("data", "pretrain", "metatrain", "test"):
        run = shutil.copytree("runs/base", tmp_path / command)
        arguments = ["--config", tmp_path / "config.yaml", *["--run", run] * (command != "data")]
        assert "--allow my_head:Vote" in fsp(command, *arguments, fails=True)
    assert "my_head" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--head", "absent:Head"], "No module named 'absent'"),
        (["--head", "my_head:Absent"], "no attribute 'Absent'"),
        (["--head", "my_head:torch"], "neither"),
        (["--allow", "my_head.py"], "Cannot load"),
        (["--allow", "my-head"], "Cannot load"),
        (["--head", "nearest"], "your own package:Name"),
    ],
)
def test_a_wrong_name_is_explained(arguments, message, fsp):
    assert message in fsp("test", "--run", "runs/base", *arguments, fails=True)


def test_the_installed_command_finds_a_module_in_the_working_directory():
    done = installed_fsp("data", "--data", "flat", "--layout", "my_layout:prefixes")
    assert "labels in file names" in done.stdout, done.stderr
