import os
import shutil

import numpy as np
import pytest
from helpers import noise, opened, png, write_folders

from episodes.cache import cache_dir, cache_report, cached_folder, clear_cache, digest


def entries(kind):
    return cache_report()["kinds"][kind]["entries"]


@pytest.mark.parametrize("name", ["pixels", "index.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 10)])
def test_a_damaged_entry_is_rebuilt(tmp_path, empty_cache, name, damage):
    images = opened(write_folders(tmp_path, "ab")).pooled()
    last = np.array(images.image(5))
    damage(images.store.folder / name)
    assert np.array_equal(opened(tmp_path).pooled().image(5), last)


def test_a_pack_replaces_the_earlier_one_of_its_path(tmp_path, empty_cache):
    opened(write_folders(tmp_path / "other", "ab"))
    earlier = opened(write_folders(tmp_path / "data", "ab")).pooled()
    pixels = np.array(earlier.store.pixels)
    (tmp_path / "data/a/0.png").write_bytes(png(noise(99)))
    assert opened(tmp_path / "data").pooled().fingerprint != earlier.fingerprint
    assert entries("images") == 2
    assert np.array_equal(earlier.store.pixels, pixels)


def test_an_archive_is_unpacked_in_place_of_its_earlier_state(tmp_path, empty_cache):
    for classes in ("ab", "abc"):
        archive = shutil.make_archive(
            str(tmp_path / "data"), "zip", write_folders(tmp_path / "data", classes)
        )
        assert len(opened(archive).classes) == len(classes)
    assert (entries("archives"), entries("images")) == (1, 1)


def test_leftovers_of_a_kill_are_removed(empty_cache):
    (partial := cache_dir("text") / f"{digest(1)}.partial").mkdir()
    (temporary := cache_dir("text") / ".unfinished-0123abcd-vectors").touch()
    cached_folder("text", digest(2), lambda folder: None)
    assert (partial.exists(), temporary.exists()) == (False, False)


def test_clearing_deletes_only_our_files(tmp_path, empty_cache):
    theirs = [
        empty_cache / "notes.txt",
        cache_dir("images") / "cat.png",
        cache_dir("downloads") / "x.partial",
    ]
    for file in theirs:
        file.write_text("theirs")
    (cache_dir("features") / digest(1)).write_bytes(bytes(100))
    cached_folder("downloads", "words", lambda folder: (folder / "a").touch())
    opened(write_folders(tmp_path, "ab"))
    report = clear_cache()
    assert (report["entries"], report["kinds"]["features"]["bytes"]) == (3, 100)
    assert {path for path in empty_cache.rglob("*") if path.is_file()} == set(theirs)
    assert cache_report()["bytes"] == 0
