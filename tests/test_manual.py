import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import MINILM, QUICK, installed_fsp, options

from fewshot_sp.cli.parser import build_parser
from fewshot_sp.config.files import parse_setting, to_config

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def folder(real_photos, tmp_path, monkeypatch):
    """With the photos that the README speaks of."""
    shutil.copytree(real_photos, tmp_path / "examples")
    (tmp_path / "new-photos").mkdir()
    for name in ("accordion", "butterfly"):
        max((tmp_path / "examples" / name).iterdir()).rename(tmp_path / "new-photos" / f"{name}.jpg")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_commands_run(folder, cifar):
    """In place of CIFAR-100's download, they get a few of its images and a short schedule."""
    added = {"pretrain": ["--data", cifar, *options(QUICK | {"text.model": MINILM})]}
    printed = {}
    for program, *arguments in commands(README):
        if program != "make":
            assert program == "fsp"
            done = installed_fsp(*arguments, *added.get(arguments[0], []))
            assert done.returncode == 0, done.stderr
            printed[arguments[0]] = done.stdout
    assert "5-way 1-shot" in printed["test"]
    assert (folder / "tsne.png").is_file()
    assert re.findall(r"(\w+)\.jpg +(\w+)", printed["predict"]) == [("accordion",) * 2, ("butterfly",) * 2]


def test_the_readmes_make_targets_lead_to_the_demo_and_the_tests():
    """They cannot run whole from inside `make test`. test_demo.py runs `fsp demo`."""
    targets = [each for each in commands(README) if each[0] == "make"]
    demo, test = (subprocess.check_output([*each, "--dry-run"], cwd=ROOT, text=True) for each in targets)
    assert "fsp demo" in demo
    assert "pytest" in test


def test_the_readmes_snippet_runs(folder, capsys):
    [snippet] = blocks(README, "python")
    exec(snippet, {})
    assert capsys.readouterr().out == "['accordion' 'butterfly']\n"


def test_the_manuals_commands_have_real_options_and_settings():
    found = [each for page in PAGES for each in commands(page)]
    ours = [each[each.index("--") + 1 :] for each in found if each[0] == "torchrun"]
    ours += [each[1:] for each in found if each[0] == "fsp"]
    assert len(ours) > 30
    for arguments in ours:
        to_config(dict(map(parse_setting, vars(build_parser().parse_args(arguments)).get("set", []))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
