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
LAYERS = ["episodes", "tables", "team", "runtime", "config", "config_files", "recipes", "seen", "runs"]
LAYERS += ["text", "models", "knowledge", "heads", "learner", "evaluation", "training"]
LAYERS += ["figures", "prediction", "tuning", "demo", "inspection", "cli", "__main__"]


def test_the_wheel_holds_every_file(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(build, cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = {Path(name) for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert packed == {file for file in SOURCES if "__pycache__" not in file.parts}


def layer(parts):
    return LAYERS.index(parts[0] if parts[0] == "episodes" else parts[1])


def test_imports_run_one_way():
    modules = [file for file in SOURCES if file.suffix == ".py" and file != Path("fewshot_sp/__init__.py")]
    upward = [
        f"{file} imports {node.module}"
        for file in modules
        for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("fewshot_sp.")
        and layer(node.module.split(".")) > layer(file.with_suffix("").parts)
    ]
    assert len(modules) > 100
    assert not upward
