import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("episodes", "fewshot_sp")
SOURCES = [file.relative_to(ROOT) for name in PACKAGES for file in (ROOT / name).rglob("*") if file.is_file()]

# Each may import only those before it.
COMMANDS = ["training", "evaluation", "tuning", "prediction", "figures", "demo", "inspection"]
LAYERS = ["episodes", "config", "team", "runtime", "runs", "models", "text", "features", "heads", "methods"]
LAYERS += [*COMMANDS, "cli", "__main__"]


def test_the_wheel_holds_every_file(tmp_path):
    for name in (*PACKAGES, "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(build, cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = {Path(name) for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    recipes = {"fewshot_sp" / file.relative_to(ROOT) for file in (ROOT / "configs").rglob("*.yaml")}
    assert Path("fewshot_sp/configs/methods/protonet.yaml") in recipes
    assert packed == recipes | {file for file in SOURCES if "__pycache__" not in file.parts}

    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    script = (
        "from fewshot_sp.config import files as f; print(f.__file__, f.read_config('fc100')['data.dataset'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "installed", text=True)
    assert printed.strip() == f"{tmp_path / 'installed/fewshot_sp/config/files.py'} fc100"


def layer(module):
    return module[0] if module[0] == "episodes" else module[1]


def imports():
    """Each of our modules with each of ours that it imports, as their dotted names' parts."""
    modules = [file for file in SOURCES if file.suffix == ".py" and file != Path("fewshot_sp/__init__.py")]
    assert len(modules) > 100
    known = {file.with_suffix("").parts for file in modules} | {file.parent.parts for file in modules}
    for file in modules:
        for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    whole = (*start, *alias.name.split("."))
                    imported = whole if whole in known else tuple(start)
                    if imported in known and imported[-1] not in PACKAGES:
                        yield file.with_suffix("").parts, imported


def test_imports_run_one_way():
    assert not [pair for pair in imports() if LAYERS.index(layer(pair[1])) > LAYERS.index(layer(pair[0]))]


def test_no_command_imports_anothers_insides():
    across = [
        (user, used) for user, used in imports() if layer(user) != layer(used) and layer(used) in COMMANDS
    ]
    assert (("fewshot_sp", "figures", "tsne"), ("fewshot_sp", "evaluation")) in across
    assert not [(user, used) for user, used in across if len(used) > 2]
