import itertools
import logging
import pickle
import shutil

import numpy as np
import pytest
from helpers import counts, noise, opened, png, shared, write_folders
from PIL import Image

from episodes.benchmarks import Benchmark, benchmarks
from episodes.dataset import open_dataset
from episodes.errors import UserError
from episodes.settings import SPLITS, DataSettings
from episodes.sources.shapes import split_names
from episodes.torch_data import LabelledImages

LETTERS = list("abcdefghijklmnopqrst")


def ids(dataset):
    return {split: {each.id for each in images.classes} for split, images in dataset.splits.items()}


def disjoint(splits):
    return all(not set(first) & set(second) for first, second in itertools.combinations(splits.values(), 2))


@pytest.mark.parametrize("name", ["cifar-fs", "fc100", "mini-imagenet", "tiered-imagenet"])
def test_benchmarks_have_the_official_splits(name):
    classes = benchmarks()[name].classes
    assert disjoint(classes)
    for split in SPLITS:
        official = shared(f"data/splits/{name.replace('-', '_')}/{split}.txt").read_text().split()
        assert classes[split] == sorted(official)


def test_shapes_tests_unseen_combinations_of_seen_words():
    names = split_names(0)
    assert disjoint(names)
    assert {word for name in names["test"] for word in name.split()} <= set(" ".join(names["train"]).split())


def test_only_the_whole_benchmark_gets_its_name(tmp_path, monkeypatch):
    classes = {"train": ["apple", "bear"], "val": ["cup"], "test": ["fox"]}
    small = Benchmark("cifar-fs", classes, {"train": 6, "val": 3, "test": 3})
    monkeypatch.setattr("episodes.dataset.benchmarks", lambda: {"cifar-fs": small})
    write_folders(tmp_path, small.ids)
    assert opened(tmp_path, dataset="cifar-fs").title == "cifar-fs"
    (tmp_path / "apple/0.png").rename(tmp_path / "bear/9.png")
    assert opened(tmp_path, dataset="cifar-fs").title == "cifar-fs (modified: 2/1/1 classes, 12 images)"


def test_other_images_under_a_benchmarks_recipe_are_refused(caltech):
    with pytest.raises(UserError, match="data.dataset=null"):
        opened(caltech, dataset="cifar-fs")


def test_own_classes_are_split_by_seed(tmp_path):
    write_folders(tmp_path, LETTERS, count=1)
    first = ids(opened(tmp_path))
    assert disjoint(first)
    assert [len(first[split]) for split in SPLITS] == [10, 5, 5]
    assert first == ids(opened(tmp_path)) != ids(opened(tmp_path, split_seed=1))
    assert ids(opened(tmp_path, all_test=True))["test"] == set(LETTERS)


def test_split_folders_are_kept_and_validation_classes_come_from_training(tmp_path):
    write_folders(tmp_path / "Train", LETTERS[:15], 1)
    write_folders(tmp_path / "test", LETTERS[15:], 1, first_seed=1)
    found = ids(opened(tmp_path))
    assert (found["test"], len(found["val"])) == (set(LETTERS[15:]), 5)


def test_split_folders_that_share_classes_are_pooled(tmp_path):
    write_folders(tmp_path / "train", LETTERS, 2)
    write_folders(tmp_path / "valid", LETTERS, 1, first_seed=1)
    dataset = opened(tmp_path)
    assert disjoint(ids(dataset))
    assert list(counts(dataset).values()) == [3] * 20
    assert any("pooled" in note for note in dataset.notes)


def test_numbers_that_restart_in_each_split_are_ambiguous(tmp_path):
    write_folders(tmp_path / "train", "0123", 1)
    write_folders(tmp_path / "test", "01", 1, first_seed=1)
    with pytest.raises(UserError, match="one number"):
        opened(tmp_path)


def test_clutter_is_neither_image_nor_class(tmp_path):
    write_folders(
        tmp_path, ["cat", "cat/indoors", "train", "__MACOSX", ".ipynb_checkpoints", "cat/.ipynb_checkpoints"]
    )
    for name in [".DS_Store", "cat/.DS_Store", "cat/Thumbs.db", "cat/._0.png", "cat/notes.txt"]:
        (tmp_path / name).write_text("clutter")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    dataset = opened(tmp_path)
    assert counts(dataset) == {"cat": 6, "train": 3}
    assert not any(dataset.unreadable.values())
    assert "notes.txt" in dataset.notes[0]


def test_every_fault_is_listed_at_once(tmp_path):
    write_folders(tmp_path, LETTERS[:6], count=4)
    write_folders(tmp_path, ["tiny"], count=1, first_seed=1)
    (tmp_path / "a/cut.png").write_bytes(png(noise(0))[:99])
    (tmp_path / "b/raw.CR2").write_bytes(b"raw")
    (tmp_path / "c/link.jpg").symlink_to(tmp_path / "gone")
    (tmp_path / "hopeless").mkdir()
    (tmp_path / "hopeless/empty.jpg").touch()
    with pytest.raises(UserError) as error:
        opened(tmp_path).check(dict.fromkeys(SPLITS, 4))
    for fault in [
        "cut.png: corrupt",
        "raw.CR2: unsupported",
        "link.jpg: No such",
        "empty.jpg",
        '"tiny" has 1',
    ]:
        assert fault in str(error.value)
    shutil.rmtree(tmp_path / "hopeless")
    opened(tmp_path, skip_unreadable=True).check(dict.fromkeys(SPLITS, 1))


def test_identical_images_in_two_splits_are_reported(tmp_path):
    write_folders(tmp_path / "train", "abcd")
    write_folders(tmp_path / "test", "ef", first_seed=1)
    Image.open(tmp_path / "train/a/0.png").save(tmp_path / "test/e/copy.bmp")
    dataset = opened(tmp_path)
    assert (counts(dataset)["a"], counts(dataset)["e"]) == (3, 3)
    [note] = [note for note in dataset.notes if "Identical" in note]
    assert "a/0.png" in note
    assert "e/copy.bmp" in note


def test_photos_keep_their_resolution(tmp_path):
    write_folders(tmp_path, "ab")
    assert opened(tmp_path).splits["train"].store.pixels.shape == (6, 32, 32, 3)
    (tmp_path / "b/large.png").write_bytes(png(noise(9, 300, 200)))
    images = opened(tmp_path, all_test=True).splits["test"]
    assert any(np.array_equal(images.image(index), noise(9, 300, 200)) for index in range(7))
    assert images.resolution == "mixed, median 32×32"


def test_shapes_is_fixed_by_its_seed(empty_cache):
    def fingerprint():
        return open_dataset(DataSettings(dataset="shapes")).splits["test"].fingerprint

    first = fingerprint()
    shutil.rmtree(empty_cache / "images")
    assert fingerprint() == first


def test_labels_never_merge(tmp_path):
    labels = ["010", "10", "A", "A-", "a", "A+", "sea horse", "sea_horse"]
    dataset = opened(write_folders(tmp_path, labels, 1), all_test=True)
    assert [image_class.id for image_class in dataset.classes] == labels
    assert '"sea horse" and "sea_horse"' in dataset.notes[0]


def test_copies_count_once_with_one_short_note(tmp_path):
    plain = opened(write_folders(tmp_path, LETTERS), all_test=True).pooled()
    for file in list(tmp_path.glob("*/*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} - Copy"))
    dataset = opened(tmp_path, all_test=True)
    assert dataset.pooled().fingerprint == plain.fingerprint
    assert not any("Copy" in dataset.pooled().origin(index) for index in range(60))
    [note] = dataset.notes
    assert "leaves out 60" in note
    assert len(note.splitlines()) == 7


def test_an_image_with_two_labels_in_one_split_is_left_out(tmp_path):
    shutil.copy(write_folders(tmp_path, "ab") / "a/0.png", tmp_path / "b/9.png")
    assert counts(opened(tmp_path, all_test=True)) == {"a": 2, "b": 3}


def test_a_whole_benchmark_keeps_its_copies(tmp_path, monkeypatch):
    classes = {"train": ["apple"], "val": ["cup"], "test": ["fox"]}
    small = Benchmark("cifar-fs", classes, dict.fromkeys(SPLITS, 3))
    monkeypatch.setattr("episodes.dataset.benchmarks", lambda: {"cifar-fs": small})
    shutil.copy(write_folders(tmp_path, small.ids) / "fox/0.png", tmp_path / "fox/1.png")
    dataset = opened(tmp_path, dataset="cifar-fs")
    assert (dataset.title, counts(dataset)["fox"], dataset.notes) == ("cifar-fs", 3, [])
    assert "repeats 1" in dataset.remarks[0]


def test_notes_are_capped_and_said_once(tmp_path, caplog):
    write_folders(tmp_path, "ab")
    for number in range(50):
        (tmp_path / f"a/bad{number}.png").write_text("bad")
    with pytest.raises(UserError, match="and 30 more"):
        opened(tmp_path, all_test=True).check({"test": 1})
    dataset = opened(tmp_path, all_test=True, skip_unreadable=True)
    with caplog.at_level(logging.INFO, "episodes"):
        dataset.check({"test": 1})
        dataset.check({"test": 2})
    assert caplog.text.count("and 30 more") == 1


def test_advice_fits_the_smallest_class(tmp_path):
    dataset = opened(write_folders(tmp_path, LETTERS, 5))
    with pytest.raises(UserError, match="metatrain.shots=1 metatrain.queries=4 test.shots=1 test.queries=4"):
        dataset.check({"train": 16}, later={"test": 16})
    with pytest.raises(UserError, match=r"Mend or remove these.$"):
        dataset.check({"train": 16}, advise=False)


def test_a_dataset_lists_the_files_that_it_read(tmp_path):
    folder = write_folders(tmp_path / "data", "ab", 1)
    (names := tmp_path / "names.csv").write_text("a,ant\nb,bee\n")
    (table := folder / "labels.csv").write_text("path,label\na/0.png,a\nb/0.png,b\n")
    found = set(map(str, opened(table, class_names=str(names)).files()))
    assert found == set(map(str, [names, table, *folder.glob("*/*.png")]))
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", write_folders(tmp_path / "other", "ab"))
    assert archive in map(str, opened(archive).files())


def test_workers_are_sent_no_pixels(tmp_path):
    pairs = LabelledImages(opened(write_folders(tmp_path, LETTERS), all_test=True).pooled())
    assert len(sent := pickle.dumps(pairs)) < 4 * 32 * 32 * 3
    assert pickle.loads(sent)[7][0].equal(pairs[7][0])


def test_one_folder_and_a_name_may_be_two_classes(tmp_path):
    (names := tmp_path / "names.csv").write_text("class,name\nowl,barn owl\n")
    settings = DataSettings(path=str(write_folders(tmp_path / "data", ["cat"])), class_names=str(names))
    dataset = open_dataset(settings, all_test=True, extra_names=True, fewest_classes=1)
    assert (counts(dataset), [extra.id for extra in dataset.extra_classes]) == ({"cat": 3}, ["owl"])
