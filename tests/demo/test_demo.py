"""All that needs the demo's run, which is trained once."""

import json
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from episodes.names import ImageClass
from episodes.sources import shapes
from fewshot_sp.evaluation import evaluate
from fewshot_sp.figures.attention import image_maps
from fewshot_sp.methods.learner import load_learner
from fewshot_sp.runs.weights import find_weights

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def test_the_demo_shows_that_names_help(demo_run):
    printed = (demo_run.parents[1] / "printed").read_text()
    assert "synthetic" in printed
    assert "cifar-fs-cpu" in printed
    results = (json.loads(file.read_text()) for file in (demo_run / "metatrain/results").iterdir())
    accuracy = {result["names"]: result["accuracy"] for result in results}
    assert accuracy["true"] > max(accuracy["none"], accuracy["shuffled"]) + 4


@pytest.mark.parametrize("kind", ["attention", "emphasis"])
def test_attention_moves_towards_the_object_named(demo_run, kind):
    """Two unseen objects lie in two quadrants. Without an effect of the name, half the images would pass."""
    weights = find_weights(demo_run)
    learner, random = load_learner(weights, weights.config(None, {})), np.random.RandomState(0)
    moved, peaked = [], []
    for _ in range(100):
        names = random.choice(shapes.split_names(0)["test"], 2, replace=False).tolist()
        quadrants = random.permutation(4)[:2]
        centres = (np.stack([quadrants % 2, quadrants // 2], axis=1) + 0.5) * shapes.SIZE / 2
        classes = [ImageClass(name, name) for name in names]
        maps = image_maps(learner, [shapes.draw(names, centres, random)], classes, kind)[0, -2:]
        shares = maps.view(2, 2, 2, 2, 2).sum(dim=(2, 4)).flatten(1).numpy()  # (names, quadrants)
        lead = shares[:, quadrants[0]] - shares[:, quadrants[1]]
        moved.append(lead[0] > lead[1])
        peaked += list(shares.argmax(axis=1) == quadrants)
    assert np.mean(moved) > 0.75
    assert np.mean(peaked) > 0.6


def test_bf16_moves_accuracy_by_under_a_fifth_of_a_point(demo_run):
    fp32, bf16 = (
        evaluate(demo_run, settings={"precision": each}, per_episode=True) for each in ("fp32", "bf16")
    )
    assert fp32["episode_accuracies"] != bf16["episode_accuracies"]
    assert abs(fp32["accuracy"] - bf16["accuracy"]) < 0.2


def executed(name, folder, parameters=""):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    [cell] = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += f"\n{parameters}"
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", ()) for output in outputs), str(outputs)


FIGURES = {"quick_start": 3, "tsne": 3, "attention": 2}


@pytest.mark.parametrize("name", FIGURES)
def test_a_notebook_falls_back_to_the_demo(demo_run, name):
    assert executed(name, demo_run.parents[1])[0] == FIGURES[name]


def test_the_knowledge_notebook_takes_a_run(prompted, tmp_path):
    figures, text = executed("knowledge", tmp_path, f"RUN = {str(prompted)!r}")
    assert figures == 1
    assert f"{prompted.name}-cpkp" in text
    assert not (tmp_path / "runs").exists()
    assert {file.stem for file in NOTEBOOKS.glob("*.ipynb")} == {*FIGURES, "knowledge"}
