"""Each layout, written here to its source's specification."""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import counts, noise, opened, png, write_folders
from PIL import Image
from pyarrow import parquet

from episodes.benchmarks import benchmarks
from episodes.dataset import open_dataset
from episodes.errors import UserError
from episodes.names import imagenet_lemmas
from episodes.settings import SPLITS, DataSettings
from fewshot_sp.evaluation import evaluate

CIFAR_FS, FC100, MINI, TIERED, *_ = benchmarks().values()


def dump(path, content, protocol=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))


def read_all(cifar):
    """Pixels and fine labels, in an order unlike the folders'."""
    files = np.random.RandomState(0).permutation(sorted(cifar.glob("*/*.png")))
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    return pixels, [CIFAR_FS.ids.index(file.parent.name) for file in files]


def as_zip(cifar, root):
    return shutil.make_archive(root / "cifar", "zip", cifar.parent, cifar.name)


def as_pickles(cifar, root):
    pixels, labels = read_all(cifar)
    rows = pixels.transpose(0, 3, 1, 2).reshape(-1, 3072)
    folder = root / "cifar-100-python"
    dump(folder / "train", {b"data": rows[:600], b"fine_labels": labels[:600]})
    dump(folder / "test", {"data": rows[600:], "fine_labels": labels[600:]}, protocol=5)
    dump(folder / "meta", {b"fine_label_names": [name.encode() for name in CIFAR_FS.ids]})
    return root


def as_tarred_pickles(cifar, root):
    with tarfile.open(root / "cifar-100-python.tar.gz", "w:gz") as archive:
        archive.add(as_pickles(cifar, root / "loose") / "cifar-100-python", "cifar-100-python")
    return root / "cifar-100-python.tar.gz"


def as_parquet(cifar, root):
    pixels, labels = read_all(cifar)
    features = {
        "img": {"_type": "Image"},
        "fine_label": {"names": CIFAR_FS.ids},
        "coarse_label": {"names": ["x"]},
    }
    images = [{"bytes": png(image), "path": None} for image in pixels]
    table = pa.table({"img": images, "coarse_label": [0] * len(labels), "fine_label": labels})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    (root / "cifar100").mkdir()
    parquet.write_table(table[:500], root / "cifar100/train-00000-of-00001.parquet")
    parquet.write_table(table[500:], root / "cifar100/test-00000-of-00001.parquet")
    return root


def as_csv(cifar, root):
    rows = [f"{file.parent.name};{file}" for file in cifar.glob("*/*.png")]
    (root / "labels.csv").write_text("\r\n".join(["My photos;", "", "Label;File Name", *rows]), "utf-8-sig")
    return root / "labels.csv"


def as_numbered_split_folders(cifar, root):
    for split, folder in zip(SPLITS, ["base", "VAL", "Novel"], strict=True):
        for name in CIFAR_FS.classes[split]:
            shutil.copytree(cifar / name, root / folder / str(CIFAR_FS.ids.index(name)))
    return root


def as_learn2learn_cifarfs(cifar, root):
    (root / "cifarfs/cifar100/data").mkdir(parents=True)
    for split in SPLITS:
        for name in CIFAR_FS.classes[split]:
            shutil.copytree(cifar / name, root / "cifarfs/processed" / split / name)
    return root


def as_learn2learn_fc100(cifar, root):
    pixels, labels = read_all(cifar)
    for split in SPLITS:
        chosen = [row for row, label in enumerate(labels) if FC100.ids[label] in FC100.classes[split]]
        dump(
            root / f"FC100_{split}.pickle",
            {"data": pixels[chosen], "labels": [labels[row] for row in chosen]},
        )
    return root


@pytest.mark.parametrize(
    "write",
    [
        as_zip,
        as_pickles,
        as_tarred_pickles,
        as_parquet,
        as_csv,
        as_numbered_split_folders,
        as_learn2learn_cifarfs,
        as_learn2learn_fc100,
    ],
)
def test_cifar_gives_the_same_classes_pixels_and_accuracy(
    write, cifar, cifar_fs, prompted, tmp_path, empty_cache
):
    path = write(cifar, tmp_path)
    dataset = opened(path, dataset="cifar-fs")
    for split in SPLITS:
        ours, folders = dataset.splits[split], cifar_fs.splits[split]
        assert ours.classes == folders.classes
        assert np.array_equal(ours.store.pixels[ours.rows], folders.store.pixels[folders.rows])
    result = evaluate(prompted, settings={"data.dataset": "cifar-fs", "data.path": path})
    shutil.rmtree(empty_cache / "features")
    assert result["accuracy"] == evaluate(prompted)["accuracy"]


def test_learn2learn_mini_imagenet(tmp_path):
    for split, mode in zip(SPLITS, ["train", "validation", "test"], strict=True):
        ids = MINI.classes[split][:2]
        images = np.stack([noise([len(mode), index], 84, 84) for index in range(4)])
        content = {"image_data": images, "class_dict": {ids[0]: [0, 2, 3], ids[1]: [1]}}
        dump(tmp_path / f"mini-imagenet-cache-{mode}.pkl", content)
    dataset = opened(tmp_path, dataset="mini-imagenet")
    test = dataset.splits["test"]
    assert [image_class.name for image_class in test.classes] == ["nematode", "king crab"]
    assert np.array_equal(test.image(3), images[1])
    assert test.resolution == "84×84"
    assert dataset.title == "mini-imagenet (modified: 2/2/2 classes, 12 images)"


def test_learn2learn_tiered_imagenet(tmp_path):
    for split in SPLITS:
        ids = ["n02012849", "n03710721"] if split == "train" else TIERED.classes[split][:2]
        buffers = [np.frombuffer(png(noise([len(split), n], 84, 84)), np.uint8)[:, None] for n in range(3)]
        labels = {
            "label_specific": np.array([1, 0, 1]),
            "label_specific_str": [imagenet_lemmas()[id] for id in ids],
        }
        dump(tmp_path / f"tiered-imagenet/{split}_images_png.pkl", buffers)
        dump(tmp_path / f"tiered-imagenet/{split}_labels.pkl", labels)
    train = opened(tmp_path, dataset="tiered-imagenet").splits["train"]
    assert [(image_class.id, image_class.name) for image_class in train.classes] == [
        ("n02012849", "crane"),
        ("n03710721", "maillot"),
    ]
    assert np.array_equal(train.image(0), noise([5, 1], 84, 84))


def write_ravi_lists(root, numbers):
    for split in SPLITS:
        id = MINI.classes[split][0]
        rows = [f"{id}{number:08}.jpg,{id}" for number in numbers]
        (root / f"{split}.csv").write_text("\n".join(["filename,label", *rows]))
        yield id


def test_ravi_and_larochelle(tmp_path):
    (tmp_path / "images").mkdir()
    ids = list(write_ravi_lists(tmp_path, [1, 5]))
    for seed, name in enumerate(f"{id}{number:08}.jpg" for id in ids for number in (1, 5, 7)):
        Image.fromarray(noise(seed, 150, 200)).save(tmp_path / "images" / name)
    assert counts(opened(tmp_path, dataset="mini-imagenet")) == dict.fromkeys(ids, 2)


def write_ilsvrc(root, ids):
    for id in ids:
        (root / "train" / id).mkdir(parents=True)
        for number in (9, 10, 200):
            Image.fromarray(noise([int(id[1:]), number], 140, 150)).save(
                root / "train" / id / f"{id}_{number}.JPEG"
            )
    write_folders(root / "val", ids)


def test_tiered_imagenet_takes_every_training_image_of_its_classes(tmp_path):
    ids = [TIERED.classes[split][0] for split in SPLITS]
    write_ilsvrc(tmp_path, [*ids, "n09999999"])
    assert counts(opened(tmp_path, dataset="tiered-imagenet")) == dict.fromkeys(ids, 3)


def test_mini_imagenet_maps_its_lists_to_ilsvrc_by_rank(tmp_path):
    write_ilsvrc(tmp_path, [MINI.classes[split][0] for split in SPLITS])
    with pytest.raises(UserError, match="Put Ravi"):
        opened(tmp_path, dataset="mini-imagenet")
    *_, id = write_ravi_lists(tmp_path, [1, 3])
    test = opened(tmp_path, dataset="mini-imagenet").splits["test"]
    assert {Path(test.origin(index)).name for index in range(len(test))} == {f"{id}_9.JPEG", f"{id}_200.JPEG"}


def test_coop(tmp_path):
    write_folders(tmp_path / "101_ObjectCategories", ["Faces", "ant"])
    splits = {
        split: [[f"Faces/{index}.png", 0, "face"], [f"ant/{index}.png", 1, "ant"]]
        for index, split in enumerate(SPLITS)
    }
    (tmp_path / "split_zhou_Caltech101.json").write_text(json.dumps(splits))
    assert counts(opened(tmp_path)) == {"ant": 3, "face": 3}


def test_aircraft(tmp_path):
    write_folders(tmp_path, ["images"], count=4)
    (tmp_path / "images_variant_train.txt").write_text("0 DC-3\n1 Falcon 900\n")
    (tmp_path / "images_variant_test.txt").write_text("2 DC-3\n3 Falcon 900\n")
    for file in list((tmp_path / "images").iterdir()):
        file.rename(file.with_suffix(".jpg"))
    assert counts(opened(tmp_path)) == {"DC-3": 2, "Falcon 900": 2}


def test_a_folder_of_archive_parts(tmp_path):
    for seed, name in enumerate(["cat", "dog"]):
        shutil.make_archive(tmp_path / "parts" / name, "zip", write_folders(tmp_path / name, [name], 2, seed))
    assert counts(opened(tmp_path / "parts")) == {"cat": 2, "dog": 2}


def test_cifar_downloads_itself_once(cifar, tmp_path, empty_cache, monkeypatch):
    from torchvision.datasets import CIFAR100
    from torchvision.datasets.utils import calculate_md5

    archive = as_tarred_pickles(cifar, tmp_path)
    monkeypatch.setattr(CIFAR100, "url", archive.as_uri())
    monkeypatch.setattr("torchvision.datasets.utils._get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(
        "torchvision.datasets.utils._urlretrieve", lambda _, to, **__: shutil.copy(archive, to)
    )
    with pytest.raises(UserError, match="Cannot download CIFAR-100"):  # Not the real file's checksum.
        open_dataset(DataSettings(dataset="fc100"))
    monkeypatch.setattr(CIFAR100, "tgz_md5", calculate_md5(archive))
    assert len(open_dataset(DataSettings(dataset="fc100")).splits["train"]) == 60 * 8
    archive.unlink()
    assert len(open_dataset(DataSettings(dataset="cifar-fs")).splits["train"]) == 64 * 8


def test_imagenet_says_what_to_obtain():
    with pytest.raises(UserError, match="Obtain ILSVRC-2012"):
        open_dataset(DataSettings(dataset="mini-imagenet"))
