"""Trees as people have them: each is read rightly or refused."""

import csv
import io
import itertools
import json
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import noise, opened, png
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from episodes.benchmarks import benchmarks
from episodes.errors import UserError
from episodes.sampler import sample_episodes
from episodes.settings import SPLITS, DataSettings
from episodes.sources import LAYOUTS, Source, find_source
from episodes.sources.base import file_record
from episodes.sources.tree import find_images
from episodes.splits import checked_split, split_classes

CIFAR_FS, FC100, MINI, TIERED, *_ = benchmarks().values()
PNG = png(noise(0, 2, 2))


def write(root, files):
    """`files` maps paths to content. A string of paths stands for images."""
    for name, content in (dict.fromkeys(files.split(), PNG) if isinstance(files, str) else files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = pickle.dumps(content) if ".json" not in name else json.dumps(content)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def source(path, benchmark=None, **options):
    return find_source(path, benchmark, DataSettings(**options))


def summary(found):
    """As in `cat:train:2 dog:test:1`."""
    tally = Counter((record.label, record.split or "") for record in found.records())
    return " ".join(f"{label}:{split}:{count}" for (label, split), count in sorted(tally.items()))


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


PETS = "cat/a.png cat/b.png dog/c.png dog/d.png"
FLAT = "a.png b.png c.png d.png"
TWO_EACH = "cat::2 dog::2"
BY_CLASS = "cat:train:2 dog:test:2"
BY_IMAGE = "cat:test:1 cat:train:1 dog:test:1 dog:train:1"
ROWS = "a.png,cat\nb.png,cat\nc.png,dog\nd.png,dog\n"
IDS = ROWS.replace(".png", "")
LABELS = dict(row.split(",") for row in ROWS.split())


def under(folder, files):
    return " ".join(f"{folder}/{file}" for file in files.split())


# The images, the other files, and what they hold.
READ = {
    "wrapped beside notes": (under("x/images", PETS), {"x/parts/p.txt": "1 beak", "README": "hi"}, TWO_EACH),
    "wrapper with a cover": (under("pets", PETS) + " pets/cover.png", {}, TWO_EACH),
    "prose about files": (PETS, {"notes.txt": "cat/a.png is blurry\nb.png too\nc.png: ok"}, TWO_EACH),
    "remarks on files": (PETS, {"log.csv": "file,comment\n" + ROWS.replace("cat", "dark")}, TWO_EACH),
    "unreadable notes": (PETS, {"notes.csv": b"caf\xe9", "config.json": "{", "empty.txt": ""}, TWO_EACH),
    "class names": ("0/0.png 0/2.png 1/1.png", {"labels.csv": "class,name\n0,cat\n1,dog"}, "0::2 1::1"),
    "a table that agrees": (PETS, {"labels.csv": ROWS}, TWO_EACH),
    "a table that names numbers": ("0/a.png 0/b.png 1/c.png 1/d.png", {"labels.csv": ROWS}, TWO_EACH),
    "a few predictions": (PETS + " q.png", {"labels.csv": "path,label\nq.png,cat"}, TWO_EACH),
    "a class called train": ("train/steam/a.png train/b.png cat/c.png", {}, "cat::1 train::2"),
    "classes that mention splits": (
        "test_tube/a.png train_station/b.png",
        {},
        "test_tube::1 train_station::1",
    ),
    "masks that people wear": ("mask/a.png no_mask/b.png", {}, "mask::1 no_mask::1"),
    "boxes beside classes": (under("Images", PETS), {"Annotation/cat/a": "<bndbox>"}, TWO_EACH),
    "one subfolder a class": ("cat/images/a.png dog/images/b.png", {}, "cat::1 dog::1"),
    "splits in classes": ("cat/train/a.png cat/test/b.png dog/train/a.png dog/test/b.png", {}, BY_IMAGE),
    "meta splits": ("meta_train/cat/a.png Meta-Test/dog/b.png", {}, "cat:train:1 dog:test:1"),
    "doubled splits": (
        "seg_train/seg_train/cat/a.png seg_test/seg_test/dog/b.png seg_pred/seg_pred/c.png",
        {},
        "cat:train:1 dog:test:1",
    ),
    "an unlabelled test folder": (under("train", PETS) + " test/e.png", {}, "cat:train:2 dog:train:2"),
    "a lone split": (under("x/train", PETS), {}, "cat:train:2 dog:train:2"),
    "odd suffixes": ("cat/a cat/b.jpg_large dog/c.PNG dog/d.png.1", {}, TWO_EACH),
    "no header": (FLAT, {"labels.csv": ROWS}, TWO_EACH),
    "unusual headings": (
        under("img", FLAT),
        {"x.tsv": ("Photo,Animal\n" + IDS).replace(",", "\t")},
        TWO_EACH,
    ),
    "an index column": (
        FLAT,
        {"x.csv": table([["", "y", "x"], *((1, y, x) for x, y in LABELS.items())])},
        TWO_EACH,
    ),
    "parts": (
        "part_1/a.png part_1/c.png part_2/b.png part_2/d.png",
        {"m.csv": "image_id,dx\n" + IDS},
        TWO_EACH,
    ),
    "kaggle": (
        under("train_images", FLAT) + " test_images/a.png",
        {"train.csv": "id,breed\n" + IDS, "test.csv": "id\na", "sample_submission.csv": "id,breed\na,cat"},
        "cat:train:2 dog:train:2",
    ),
    "kaggle with shared ids": (
        under("train", FLAT) + " test/a.png",
        {"labels.csv": "id,breed\n" + IDS, "sampleSubmission.csv": "id,cat,dog\na,0.5,0.5"},
        "cat:train:2 dog:train:2",
    ),
    "roboflow": (
        "train/a.png train/b.png valid/a.png",
        {
            "train/_classes.csv": "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1",
            "valid/_classes.csv": "filename, cat, dog\na.png, 0, 1",
            "README.roboflow.txt": "Exported",
        },
        "cat:train:1 dog:train:1 dog:val:1",
    ),
    "json objects": (FLAT, {"x.json": [{"image": x, "label": [y]} for x, y in LABELS.items()]}, TWO_EACH),
    "a json mapping": (FLAT, {"x.json": LABELS}, TWO_EACH),
    "json by class": (FLAT, {"x.json": {"cat": ["a.png", "b.png"], "dog": ["c", "d"]}}, TWO_EACH),
    "captions": (PETS, {"metadata.jsonl": '{"file_name": "cat/a.png", "text": "a cat"}'}, TWO_EACH),
    "paths and numbers": (
        PETS,
        {"train_list.txt": "cat/a.png 0\ndog/c.png 1", "test_list.txt": "cat/b.png 0\ndog/d.png 1"},
        BY_IMAGE,
    ),
    "deepemd": (
        under("images", FLAT),
        {"split/train.csv": "filename,label\n" + ROWS[:20], "split/test.csv": "filename,label\n" + ROWS[20:]},
        BY_CLASS,
    ),
    "r2d2": (
        under("c/data", PETS),
        {"c/splits/b/train.txt": "cat\n", "c/splits/b/test.txt": "dog\n"},
        BY_CLASS,
    ),
    "classes by split in json": (PETS, {"splits.json": {"base": ["cat"], "novel": ["dog"]}}, BY_CLASS),
    "classes by split in a table": (PETS, {"s.csv": "class,split\ncat,train\ndog,test"}, BY_CLASS),
    "a table and class lists": (FLAT, {"labels.csv": ROWS, "train.txt": "cat", "test.txt": "dog"}, BY_CLASS),
    "dtd": (
        under("images", PETS),
        {
            "labels/train1.txt": "cat/a.png\ndog/c.png",
            "labels/test1.txt": "cat/b.png\ndog/d.png",
            "labels/train10.txt": "cat/a.png\ncat/b.png",
            "labels/test10.txt": "dog/c.png\ndog/d.png",
            "labels/joint_anno.txt": "cat/a.png cat dog \ncat/b.png cat \ndog/c.png dog\ndog/d.png dog",
        },
        BY_IMAGE,
    ),
    "food-101": (
        under("images", PETS),
        {
            "meta/train.txt": "cat/a\ndog/c",
            "meta/test.txt": "cat/b\ndog/d",
            "meta/train.json": {"cat": ["cat/a"], "dog": ["dog/c"]},
            "meta/test.json": {"cat": ["cat/b"], "dog": ["dog/d"]},
            "meta/classes.txt": "cat\ndog",
        },
        BY_IMAGE,
    ),
    "cub with closer look's lists": (
        under("CUB/images", PETS),
        {
            "CUB/images.txt": "1 cat/a.png\n2 cat/b.png\n3 dog/c.png\n4 dog/d.png",
            "CUB/train_test_split.txt": "1 1\n2 0\n3 1\n4 0",
            **{
                f"{split}.json": {
                    "label_names": ["cat", "dog"],
                    "image_names": [f"/home/x/CUB/images/{file}" for file in PETS.split()[2 * n : 2 * n + 2]],
                    "image_labels": [n, n],
                }
                for n, split in enumerate(["base", "novel"])
            },
        },
        BY_CLASS,
    ),
}

# The images, the other files, and what the message says.
REFUSED = {
    "one class": ("cat/a.png cat/b.png", {}, "at most one class"),
    "no labels": (FLAT, {"notes.txt": "hi"}, "no table labels them"),
    "splits as classes": ("train/a.png test/b.png", {}, "test, train do not look like classes"),
    "images among classes": (under("images", PETS) + " docs/e.png", {}, "images do not look like classes"),
    "two levels": (under("pets", PETS) + " wild/fox/e.png", {}, "top for 2 classes.*leaf for 3"),
    "classes beside queries": (under("pets", PETS) + " query/e.png", {}, "ambiguous"),
    "a stray one-hot cell": (
        FLAT,
        {"x.csv": "file,cat,dog\na.png,1,0\nb.png,n/a,1\nc.png,0,1"},
        'line 3: "n/a"',
    ),
    "a table with no labels": (FLAT, {"x.csv": "file\na.png"}, "was found in x.csv"),
    "yolo": ("images/train/a.png images/val/b.png", {"labels/train/a.txt": "0 0.5 0.5 0.1 0.1"}, "YOLO"),
    "coco": (
        "train2017/a.png val2017/b.png",
        {"i.json": {"images": [], "annotations": [{"bbox": []}]}},
        "COCO",
    ),
    "voc": (
        under("JPEGImages", FLAT),
        {"Annotations/a.xml": "<bndbox>", "ImageSets/Main/cat_train.txt": "a  1\nb -1\nc -1"},
        "VOC",
    ),
    "masks": ("images/a.png masks/a.png", {}, "masks"),
    "masks in classes": ("cat/images/a.png cat/masks/a.png dog/images/b.png", {}, "masks"),
    "masks beside images": (PETS + " cat/a_mask.png", {}, "a_mask.png"),
    "boxes in a table": (FLAT, {"x.csv": "filename,class,xmin\na.png,cat,1\nc.png,dog,2"}, "boxes"),
    "multi-hot": (FLAT, {"x.csv": "file,cat,dog\na.png,1,0\nb.png,1,1"}, "line 3 marks cat, dog"),
    "tags": (FLAT, {"x.csv": "file,labels\n" + ROWS.replace("b.png,cat", "b.png,cat dog")}, "multi-label"),
    "lists of labels": (FLAT, {"x.json": LABELS | {"a.png": ["cat", "dog"]}}, "multi-label"),
    "two rows an image": (FLAT, {"x.csv": ROWS + "a.png,dog"}, 'both "cat" and "dog"'),
    "rival columns": (FLAT, {"x.csv": "file,colour,shape\na.png,red,big"}, "colour, shape.*--label-column"),
    "an empty label": (
        FLAT,
        {"x.csv": "file,label\na.png,cat\nb.png,\nc.png,dog"},
        "line 3: the label is empty",
    ),
    "an unknown split": (FLAT, {"x.csv": "file,label,split\na.png,cat,0"}, 'the split "0"'),
    "folders that are not the labels": (
        "ann/a.png ann/c.png bob/b.png bob/d.png",
        {"x.csv": ROWS},
        "--layout table",
    ),
    "folders finer than the labels": ("p/a.png q/b.png r/c.png r/d.png", {"x.csv": ROWS}, "--layout table"),
    "lists of other classes": (PETS, {"train.txt": "fox", "test.txt": "owl"}, "look like split lists"),
    "half a split": (PETS, {"test.txt": "dog"}, "look like split lists"),
    "a class in two lists": (PETS, {"train.txt": "cat\ndog", "test.txt": "dog"}, "in two splits"),
    "a class that is absent": (PETS, {"train.txt": "cat\nfox", "test.txt": "dog"}, "lists fox"),
    "a class that is absent from the top": (PETS, {"train.txt": "fox\ncat", "test.txt": "dog"}, "lists fox"),
}


@pytest.mark.parametrize("case", READ)
def test_a_tree_is_read(tmp_path, case):
    images, others, expected = READ[case]
    assert summary(source(write(write(tmp_path, images), others))) == expected


@pytest.mark.parametrize("case", REFUSED)
def test_a_tree_is_refused(tmp_path, case):
    images, others, message = REFUSED[case]
    root = write(write(tmp_path / "x", images), others)
    with pytest.raises(UserError) as refusal:
        source(root)
    assert re.search(message, str(refusal.value).replace(str(root), ""))


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        ("two levels", {"class_level": "top"}, "pets::4 wild::1"),
        ("two levels", {"class_level": "leaf"}, "pets/cat::2 pets/dog::2 wild/fox::1"),
        ("splits as classes", {"layout": "folders"}, "test::1 train::1"),
        ("folders that are not the labels", {"layout": "table"}, TWO_EACH),
        ("folders that are not the labels", {"layout": "folders"}, "ann::2 bob::2"),
        ("boxes in a table", {"label_column": "Class"}, "cat::1 dog::1"),
        ("half a split", {"layout": "folders"}, TWO_EACH),
    ],
)
def test_the_option_that_a_refusal_names_settles_it(tmp_path, case, options, expected):
    images, others, _ = REFUSED[case]
    assert summary(source(write(write(tmp_path, images), others), **options)) == expected


def test_rival_split_lists_are_chosen_by_their_folder(tmp_path):
    lists = {"a/train.txt": "cat", "a/test.txt": "dog", "b/train.txt": "dog", "b/test.txt": "cat"}
    write(write(tmp_path, under("data", PETS)) / "splits", lists)
    with pytest.raises(UserError, match="several folders"):
        source(tmp_path)
    assert summary(source(tmp_path / "splits/a")) == BY_CLASS


def test_one_class_is_read_for_a_caller_that_asks(tmp_path):
    write(tmp_path, "x/cat/a.png x/cat/indoors/b.png")
    assert summary(find_source(tmp_path, fewest_classes=1)) == "cat::2"


def test_the_stamp_covers_the_labels(tmp_path):
    write(tmp_path, under("pets", PETS) + " wild/fox/e.png")
    assert source(tmp_path, class_level="top").stamp != source(tmp_path, class_level="leaf").stamp


def test_nothing_is_skipped_in_silence(tmp_path):
    write(write(tmp_path, PETS + " loose"), {"cat/notes": "BMW", "dog/clip.mp4": "video"})
    assert source(tmp_path).notes == [
        "Left out, as no class or split is given for them: loose.",
        "Ignored, as not images: cat/notes, dog/clip.mp4.",
    ]
    images, others = find_images(tmp_path)
    assert (len(images), len(others)) == (5, 2)


def test_a_missing_image_is_reported_even_in_the_first_row(tmp_path):
    write(write(tmp_path, FLAT), {"x.csv": "gone.png,cat\n" + ROWS})
    assert summary(source(tmp_path)) == "cat::3 dog::2"


def test_archives_beside_a_table_and_within_an_archive(tmp_path):
    shutil.make_archive(tmp_path / "all/photos", "zip", write(tmp_path / "loose", FLAT))
    write(tmp_path / "all", {"labels.csv": ROWS})
    assert summary(source(tmp_path / "all")) == TWO_EACH
    assert (
        summary(source(Path(shutil.make_archive(tmp_path / "outer", "gztar", tmp_path / "all")))) == TWO_EACH
    )


def test_one_archive_of_bare_images_for_each_class(tmp_path):
    for name, kind in [("cat", "zip"), ("dog", "gztar")]:
        shutil.make_archive(tmp_path / "all" / name, kind, write(tmp_path / name, "a.png b.png"))
    assert summary(source(tmp_path / "all")) == TWO_EACH


def test_parquet_in_hugging_faces_cache(tmp_path):
    parquet.write_table(
        pa.table({"image": [PNG, PNG], "label": ["cat", "dog"], "age": [1, 2]}), tmp_path / "3fa9"
    )
    (link := tmp_path / "test-0.parquet").symlink_to(tmp_path / "3fa9")
    assert summary(source(link)) == "cat:test:1 dog:test:1"
    assert summary(source(tmp_path / "3fa9", label_column="age")) == "1::1 2::1"


def mine(tree):
    files = sorted(tree.path.glob("*.png"))
    return Source.of_files("prefixes", [file_record(file, file.name[:3], None) for file in files])


def test_a_users_own_layout(tmp_path):
    write(tmp_path, "cat1.png cat2.png dog1.png dog2.png")
    assert summary(source(tmp_path, layout=f"{__name__}:mine")) == TWO_EACH
    with pytest.raises(UserError, match="Choose from cifar-100"):
        source(tmp_path, layout="mine")


def test_listing_the_layouts_imports_no_torch():
    code = "import sys, episodes.sources; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_labels_that_look_alike_stay_apart():
    ids = ["A", "a", "A-", "007", "b_c"]
    assert checked_split({"train": ["A", "7"], "test": ["a", "B C"]}, ids) == {
        "train": ["A", "007"],
        "val": [],
        "test": ["a", "b_c"],
    }
    with pytest.raises(UserError, match="could be any of"):
        checked_split({"test": ["B C"]}, ["b_c", "b c"])
    forwards, backwards = (split_classes({id: {None} for id in order}, 0) for order in (ids, ids[::-1]))
    assert forwards == backwards


# Writers of (label, split, pixels) in each layout.


def numbered(items):
    return [(f"{n}.png", label, split, png(pixels)) for n, (label, split, pixels) in enumerate(items)]


def per_split(items):
    return {split: [item for item in items if item[1] == split] for split in SPLITS}


def as_folders(root, items):
    write(root, {f"meta-{split}/{label}/{name}": data for name, label, split, data in numbered(items)})


def as_table(root, items):
    files = numbered(items)
    rows = [
        ("Species", "Image ID", "subset"),
        *((label, name[:-4], split) for name, label, split, _ in files),
    ]
    write(root, {"labels.csv": table(rows, ";")} | {f"photos/{name}": data for name, *_, data in files})


def as_one_hot(root, items):
    files, classes = numbered(items), sorted({label for label, *_ in items})
    for split in SPLITS:
        own = [(name, label, data) for name, label, where, data in files if where == split]
        rows = [[name, *(int(label == other) for other in classes)] for name, label, _ in own]
        write(
            root / split, {"_classes.csv": table([["filename", *classes], *rows])} | {x[0]: x[2] for x in own}
        )


def as_imagefolder(root, items):
    for split in SPLITS:
        own = [(name, label, data) for name, label, where, data in numbered(items) if where == split]
        lines = "\n".join(json.dumps({"file_name": name, "label": label}) for name, label, _ in own)
        write(root / "data" / split, {"metadata.jsonl": lines} | {name: data for name, _, data in own})


def as_class_lists(root, items):
    write(root, {f"data/{label}/{name}": data for name, label, _, data in numbered(items)})
    for split, own in per_split(items).items():
        write(root, {f"splits/mine/{split}.txt": "\n".join(sorted({label for label, *_ in own}))})


def as_parquet(root, items):
    for split, own in per_split(items).items():
        columns = {"image": [png(pixels) for *_, pixels in own], "label": [label for label, *_ in own]}
        parquet.write_table(pa.table(columns), root / f"{split}-0.parquet")


def as_coop(root, items):
    files = numbered(items)
    lists = {
        split: [[name, 0, label] for name, label, where, _ in files if where == split] for split in SPLITS
    }
    write(root, {"split_zhou_X.json": lists} | {f"jpg/{name}": data for name, *_, data in files})


def as_aircraft(root, items):
    files = numbered(items)
    write(root, {f"images/{name[:-4]}.jpg": data for name, *_, data in files})
    for split in SPLITS:
        lines = [f"{name[:-4]} {label}" for name, label, where, _ in files if where == split]
        write(root, {f"images_variant_{split}.txt": "\n".join(lines)})


def as_cub(root, items):
    files = numbered(items)
    write(root, {f"CUB/images/{label}/{name}": data for name, label, _, data in files})
    lists = {
        "images.txt": [f"{n} {label}/{name}" for n, (name, label, *_) in enumerate(files, 1)],
        "train_test_split.txt": [f"{n} {n % 2}" for n in range(1, len(files) + 1)],
        "parts/parts.txt": ["1 beak"],
    }
    write(root / "CUB", {name: "\n".join(lines) for name, lines in lists.items()})


def arrays(items, ids):
    return {"data": np.stack([pixels for *_, pixels in items]), "labels": [ids.index(x[0]) for x in items]}


def as_cifar100(root, items):
    data, labels = arrays(items, CIFAR_FS.ids).values()
    train = {"data": data.transpose(0, 3, 1, 2).reshape(-1, 3072), "fine_labels": labels}
    write(root, {"train": train, "meta": {"fine_label_names": CIFAR_FS.ids}})


def as_cifar_pickles(root, items):
    write(
        root,
        {f"CIFAR_FS_{split}.pickle": arrays(own, CIFAR_FS.ids) for split, own in per_split(items).items()},
    )


def as_category_split(root, items):
    for split, own in per_split(items).items():
        content = arrays(own, MINI.ids) | {"catname2label": {id.encode(): n for n, id in enumerate(MINI.ids)}}
        phases = [f"train_phase_{phase}" for phase in SPLITS] if split == "train" else [split]
        write(root, {f"miniImageNet_category_split_{phase}.pickle": content for phase in phases})


def as_mini_cache(root, items):
    for split, own in per_split(items).items():
        classes = {label: [n for n, item in enumerate(own) if item[0] == label] for label, *_ in own}
        content = {"image_data": arrays(own, MINI.ids)["data"], "class_dict": classes}
        write(root, {f"mini-imagenet-cache-{split}.pkl": content})


def as_tiered_arrays(root, items, names=True):
    for split, own in per_split(items).items():
        data, labels = arrays(own, TIERED.classes[split]).values()
        np.savez(root / f"{split}_images.npz", images=data)
        named = {"label_specific_str": TIERED.classes[split]} if names else {}
        write(root, {f"{split}_labels.pkl": {"labels": labels} | named})


def as_tar_of_tars(root, items):
    loose = write(root.with_name("loose"), {f"{x[1]}/{x[1]}_{x[0]}": x[3] for x in numbered(items)})
    with tarfile.open(root / "ILSVRC2012_img_train.tar", "w") as outer:
        for folder in list(loose.iterdir()):
            outer.add(shutil.make_archive(folder, "tar", folder), f"{folder.name}.tar")


ANY_LABELS = [
    as_folders,
    as_table,
    as_one_hot,
    as_imagefolder,
    as_class_lists,
    as_parquet,
    as_coop,
    as_aircraft,
]
WRITERS = {
    "cifar-100": [(as_cifar100, CIFAR_FS)],
    "cifar-pickles": [(as_cifar_pickles, CIFAR_FS)],
    "mini-imagenet": [(as_category_split, MINI), (as_mini_cache, MINI)],
    "tiered-imagenet": [(as_tiered_arrays, TIERED)],
    "ilsvrc": [(as_tar_of_tars, TIERED)],
    "parquet": [(as_parquet, FC100)],
    "coop": [(as_coop, FC100)],
    "aircraft": [(as_aircraft, FC100)],
    "cub": [(as_cub, FC100)],
    "table": [(as_table, FC100), (as_one_hot, FC100), (as_imagefolder, FC100)],
    "split-lists": [(as_class_lists, CIFAR_FS)],
    "folders": [(as_folders, FC100)],
}


def labelled(classes, side=32):
    pairs = [(label, split) for split, labels in classes.items() for label in labels] * 2
    return [(label, split, noise(n, side, side)) for n, (label, split) in enumerate(pairs)]


def contents(dataset):
    return {
        split: (
            [image_class.id for image_class in images.classes],
            [np.asarray(images.image(index)).tobytes() for index in range(len(images))],
            sample_episodes(images, 2, 1, 1, count=4, seed=0).support.tolist(),
        )
        for split, images in dataset.splits.items()
    }


# Omniglot's reader turns and shrinks its images, so test_protocols.py tests it.
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "omniglot"])
def test_every_layout_is_recognised_and_can_be_named(tmp_path, layout):
    for writer, benchmark in WRITERS[layout]:
        items = labelled({split: ids[:2] for split, ids in benchmark.classes.items()})
        (root := tmp_path / writer.__name__).mkdir()
        writer(root, items)
        as_folders(plain := tmp_path / "plain", items)
        expected = contents(opened(plain, dataset=benchmark.name))
        for named in (None, layout):
            assert contents(opened(root, dataset=benchmark.name, layout=named)) == expected
    with pytest.raises(UserError, match=f"not in the layout {layout}"):
        source(write(tmp_path / "other", FLAT), layout=layout)


def test_tiered_arrays_without_names_keep_their_split(tmp_path):
    as_tiered_arrays(tmp_path, labelled({split: TIERED.classes[split][:2] for split in SPLITS}), names=False)
    assert summary(source(tmp_path)) == "0:train:2 1:train:2 2:val:2 3:val:2 4:test:2 5:test:2"
    with pytest.raises(UserError, match="without --dataset"):
        opened(tmp_path, dataset="tiered-imagenet")


def test_cifar_pickles_numbered_otherwise_get_no_false_names(tmp_path):
    write(tmp_path, {"CIFAR_FS_test.pickle": {"data": np.stack([noise(0), noise(1)]), "labels": [0, 1]}})
    with pytest.raises(UserError, match="not CIFAR-100's numbers"):
        opened(tmp_path)


AWKWARD = [
    "heron",
    "sea_horse",
    "Big Cat",
    "707-320",
    "010",
    "柴犬",
    "it's",
    "a,b",
    "train",
    "1.5",
    "C++",
    "NA",
]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(AWKWARD), min_size=6, max_size=7, unique=True), st.booleans())
def test_one_set_gives_the_same_classes_splits_and_episodes_in_any_layout(tmp_path_factory, labels, zipped):
    classes = {"train": labels[4:], "val": labels[:2], "test": labels[2:4]}
    found = []
    for writer in ANY_LABELS:
        (root := tmp_path_factory.mktemp("set") / "x").mkdir()
        writer(root, labelled(classes, side=4))
        found.append(contents(opened(shutil.make_archive(root, "zip", root.parent, "x") if zipped else root)))
        assert found[-1] == found[0], writer.__name__
    assert {split: sorted(found[0][split][0]) for split in SPLITS} == {
        x: sorted(y) for x, y in classes.items()
    }


@settings(max_examples=400)
@given(
    wrappers=st.lists(st.sampled_from(["images", "my set", "v2", "data"]), max_size=2),
    splits=st.sampled_from([[""], ["train"], ["train", "test"], ["Training_set", "meta-val"]]),
    place=st.sampled_from(["{label}", "{label}/shoot{n}", "images/{label}", "", "images", "part_{n}"]),
    labels=st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=4, unique=True),
    listing=st.sampled_from([None, "file,label", "id,species", "picture,kind"]),
    clutter=st.sets(st.sampled_from(["README.txt", "docs/notes.csv", "info.json", "LICENSE"])),
)
def test_any_tree_is_read_rightly_or_refused(
    tmp_path_factory, wrappers, splits, place, labels, listing, clutter
):
    root = tmp_path_factory.mktemp("tree").resolve()
    inner = root.joinpath(*wrappers)
    truth = {
        inner / split / place.format(label=label, n=n) / f"p{number}.png": label
        for number, (split, label, n) in enumerate(itertools.product(splits, labels, range(2)))
    }
    write(root, dict.fromkeys(map(str, truth), PNG) | dict.fromkeys(clutter, "Taken in 2020, by me"))
    if listing:
        write(
            inner, {"list.csv": table([listing.split(","), *((file.stem, y) for file, y in truth.items())])}
        )
    try:
        found = {Path(record.origin): record.label for record in source(root).records()}
    except UserError:
        plain = place in ("{label}", "images/{label}") or listing
        assert not plain or len(labels) == 1 or "shoot" in place
    else:
        assert found == truth or (len(labels) == 1 and "shoot" in place)  # Those are two class folders.
