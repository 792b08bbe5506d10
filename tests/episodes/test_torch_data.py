import pickle
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from helpers import QUICK, counts, noise, opened, png, unavailable
from torch.utils.data import TensorDataset
from torchvision import datasets, transforms

from episodes.benchmarks import benchmarks
from episodes.errors import UserError
from episodes.names import imagenet_lemmas
from episodes.settings import SPLITS, DataSettings
from episodes.torch_data import LabelledImages, from_torch
from fewshot_sp.evaluation import evaluate
from fewshot_sp.training import pretrain

MODES = dict(zip(SPLITS, ["train", "validation", "test"], strict=True))


@pytest.fixture
def l2l():
    if not find_spec("learn2learn"):
        unavailable("learn2learn is not installed: run tools/install_learn2learn.py")
    import learn2learn

    return learn2learn


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray])
def test_a_torch_dataset_gives_the_same_images_as_its_files(caltech, transform):
    ours = from_torch(datasets.ImageFolder(caltech, transform), all_test=True).splits["test"]
    files = opened(caltech, all_test=True).splits["test"]
    assert (ours.classes, ours.fingerprint) == (files.classes, files.fingerprint)
    assert np.array_equal(ours.image(5), files.image(5))


def test_normalised_tensors_are_refused():
    with pytest.raises(UserError, match="without normalisation"):
        from_torch(TensorDataset(torch.randn(4, 3, 8, 8), torch.arange(4)))


def test_a_torch_dataset_trains_and_tests(caltech, tmp_path):
    dataset = from_torch(datasets.ImageFolder(caltech, transforms.Resize((32, 32))))
    assert pretrain(tmp_path, dataset=dataset, settings=QUICK)["dataset"] == "own classes"
    assert evaluate(tmp_path, dataset=dataset)["classes"] == 5


def test_our_splits_make_learn2learn_tasks(l2l, cifar_fs):
    images = cifar_fs.splits["test"]
    meta = l2l.data.MetaDataset(LabelledImages(images))
    steps = l2l.data.transforms
    tasks = l2l.data.TaskDataset(meta, [steps.NWays(meta, 5), steps.KShots(meta, 2), steps.LoadData(meta)])
    pixels, labels = tasks.sample()
    assert pixels.shape == (10, 3, 32, 32)
    assert labels.unique(return_counts=True)[1].tolist() == [2] * 5
    own = [
        transforms.functional.to_tensor(images.image(i))
        for i in np.flatnonzero(images.labels == int(labels[0]))
    ]
    assert any(torch.equal(pixels[0], image) for image in own)


def test_learn2learns_cifarfs(l2l, cifar, cifar_fs, tmp_path):
    for split, images in cifar_fs.splits.items():
        for each in images.classes:
            shutil.copytree(cifar / each.id, tmp_path / "cifarfs/processed" / split / each.id)
    parts = {
        mode: l2l.data.MetaDataset(l2l.vision.datasets.CIFARFS(tmp_path, mode)) for mode in MODES.values()
    }
    dataset = from_torch(parts, DataSettings(dataset="cifar-fs"))
    assert [images.fingerprint for images in dataset.splits.values()] == [
        images.fingerprint for images in cifar_fs.splits.values()
    ]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("mini-imagenet", "MiniImagenet"), ("tiered-imagenet", "TieredImagenet"), ("fc100", "FC100")],
)
def test_learn2learns_objects_equal_our_reading_of_their_files(l2l, tmp_path, name, kind):
    benchmark = benchmarks()[name]
    (tmp_path / "tiered-imagenet").mkdir()
    for split, mode in MODES.items():
        first, second = benchmark.classes[split][:2]
        images = np.stack([noise([len(mode), index]) for index in range(3)])
        if name == "mini-imagenet":
            classes = {second: [0, 2], first: [1]}
            files = {f"mini-imagenet-cache-{mode}.pkl": {"image_data": images, "class_dict": classes}}
        elif name == "fc100":
            labels = [benchmark.ids.index(id) for id in (second, first, second)]
            files = {f"FC100_{split}.pickle": {"data": images, "labels": labels}}
        else:
            names = [imagenet_lemmas()[second], imagenet_lemmas()[first]]
            files = {
                f"{name}/{split}_images_png.pkl": [np.frombuffer(png(image), np.uint8) for image in images],
                f"{name}/{split}_labels.pkl": {
                    "label_specific": np.array([0, 1, 0]),
                    "label_specific_str": names,
                },
            }
        for file, content in files.items():
            (tmp_path / file).write_bytes(pickle.dumps(content))
    parts = {mode: getattr(l2l.vision.datasets, kind)(str(tmp_path), mode) for mode in MODES.values()}
    theirs, ours = from_torch(parts, DataSettings(dataset=name)), opened(tmp_path, dataset=name)
    assert counts(theirs) == counts(ours)
    assert counts(ours)[second] == 2
    assert theirs.splits["test"].fingerprint == ours.splits["test"].fingerprint
