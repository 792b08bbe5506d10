"""Variable episodes, other datasets, and the benchmarks that meta-learning adds."""

import shutil

import numpy as np
import pytest
import torch
from generated import write_thumbnails
from helpers import opened, shared, write_folders
from PIL import Image

from episodes.benchmarks import benchmarks
from episodes.sampler import variable_batches
from fewshot_sp.evaluation import evaluate
from fewshot_sp.evaluation.trial import Trial


def test_variable_episodes_cover_their_ranges_whatever_the_batch(cifar_fs):
    def drawn(size):
        return list(variable_batches(cifar_fs.splits["test"], range(2, 5), range(1, 4), 2, 20, 0, size=size))

    parts = drawn(None)
    assert [tuple(part.classes.shape) for part in parts] == [(7, 2), (7, 3), (6, 4)]
    assert set(parts[0].shots.flatten().tolist()) == {1, 2, 3}
    assert (parts[2].shots.diff(dim=1) != 0).any()
    for name in ("support", "query", "labels"):
        whole, single = (torch.cat([getattr(part, name).flatten() for part in drawn(n)]) for n in (None, 1))
        assert torch.equal(whole, single)


def test_a_variable_test_scores_only_the_drawn_shots(pretrained, fsp):
    settings = {"ways": 3, "max_ways": 6, "shots": 1, "max_shots": 4, "episodes": 8, "head": "euclidean"}
    trial, expected = Trial.prepare(pretrained, {"test": settings}), []
    features = trial.features(*[torch.arange(len(trial.images))] * 2).plain[:, 0]
    for episode in trial.batches(1):
        ways = zip(episode.support[0], episode.shots[0], strict=True)
        centres = torch.stack([features[images[:shots]].mean(dim=0) for images, shots in ways])
        guesses = torch.cdist(features[episode.query[0]], centres).argmin(dim=1)
        expected.append(100 * (guesses == episode.answers[0]).double().mean().item())
    flags = ["--run", pretrained, "--ways", "3-6", "--shots", "1-4", "--episodes", 8, "--head", "euclidean"]
    result = fsp("test", *flags)
    assert result["accuracy"] == pytest.approx(np.mean(expected))
    assert {key: result[key] for key in settings} == settings
    assert "one shape" in fsp("test", *flags, "--save", pretrained / "saved.npz", fails=True)
    assert "--ways 30 needs" in fsp("test", "--run", pretrained, "--ways", "5-30", fails=True)


def test_another_dataset_is_scored_without_the_classes_that_training_saw(pretrained, cifar, tmp_path):
    write_thumbnails(tmp_path, ["Apple", "kettle", "ladder", "zebra"], 4)
    shutil.copytree(cifar / "bear", tmp_path / "bruin")
    result = evaluate(pretrained, settings={"data.path": tmp_path, "test.ways": 3})
    assert (result["classes"], result["left_out_classes"]) == (3, ["Apple", "bruin"])


def test_omniglot_has_vinyals_split():
    for split, classes in benchmarks()["omniglot"].classes.items():
        characters = shared(f"data/splits/omniglot/{split}.txt").read_text().split()
        assert [id.rpartition("/")[0] for id in classes] == sorted(characters * 4)


@pytest.mark.parametrize("packed", [False, True])
def test_omniglots_rotations_are_classes(packed, tmp_path):
    for number, folder in enumerate(["images_background/Greek", "images_evaluation/Keble"]):
        (folder := tmp_path / "data" / folder / "character02").mkdir(parents=True)
        paper = np.ones((105, 105), bool)
        paper[:30, : 20 + 10 * number] = False
        Image.fromarray(paper).save(folder / "0001_01.png")
    path = (
        shutil.make_archive(tmp_path / "omniglot", "zip", tmp_path / "data") if packed else tmp_path / "data"
    )
    images = opened(path, dataset="omniglot").splits["test"]
    assert [entry.id for entry in images.classes] == [f"Keble/character02/rot{90 * n:03}" for n in range(4)]
    upright, turned = (np.asarray(images.image(index)) for index in (0, 1))
    assert (upright.shape, upright[0, 0, 0], upright[-1, -1, 0]) == ((28, 28, 3), 255, 0)
    assert np.array_equal(np.rot90(upright), turned)


def test_cub_is_split_by_class_number(tmp_path):
    numbers = {split: [int(id[:3]) for id in ids] for split, ids in benchmarks()["cub"].classes.items()}
    assert numbers == {"train": [*range(1, 201, 2)], "val": [*range(2, 201, 4)], "test": [*range(4, 201, 4)]}
    birds = ["001.Black_footed_Albatross", "Laysan Albatross", "004.Groove_billed_Ani"]
    dataset = opened(write_folders(tmp_path, birds), dataset="cub")
    names = [images.classes[0].name for images in dataset.splits.values()]
    assert names == ["Black footed Albatross", "Laysan Albatross", "Groove billed Ani"]
