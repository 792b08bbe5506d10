import io
import os
import pickle
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import counts, opened, write_folders

from episodes.cache import cached_folder, stamp
from episodes.errors import UserError
from episodes.sources import archives
from episodes.sources.safe_pickle import load_pickle


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_data_loads_from_a_pickle(tmp_path, protocol):
    content = {"array": np.arange(6).reshape(2, 3).T, "number": np.int32(4), "bytes": b"\xff", "set": {1}}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_equal(load_pickle(tmp_path / "a.pkl"), content)


def test_a_pickle_cannot_call_anything_else(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "FC100_train.pickle").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match="mkdir"):
        opened(tmp_path)
    assert not (tmp_path / "made").exists()


def test_arrays_of_objects_are_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([None])))
    with pytest.raises(UserError, match="type object"):
        load_pickle(tmp_path / "a.pkl")


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_archives_stay_inside_the_cache(tmp_path, empty_cache, kind):
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("../../escaped.png", b"x")
    else:
        member = tarfile.TarInfo("../../escaped.png" if kind == "tar" else "cat")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            archive.addfile(member, io.BytesIO())
    with pytest.raises(UserError, match=r"outside|symbolic link"):
        opened(tmp_path)
    assert {path.suffix for path in empty_cache.rglob("*") if path.name != "archives"} <= {".lock"}


def test_an_archive_that_swells_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_ANY_EXPANSION_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/a.png", bytes(5_000_000))
    with pytest.raises(UserError, match="past the limit"):
        opened(tmp_path / "a.zip")


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"Cannot unpack .*a\.zip"):
        opened(tmp_path / "a.zip")


def test_an_interrupted_pack_leaves_nothing(tmp_path, empty_cache, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    write_folders(tmp_path, "ab")
    with monkeypatch.context() as patch:
        patch.setattr("episodes.store.read", interrupt)
        with pytest.raises(KeyboardInterrupt):
            opened(tmp_path)
    assert not [path for path in (empty_cache / "images").iterdir() if path.is_dir()]
    assert counts(opened(tmp_path)) == {"a": 3, "b": 3}


def test_concurrent_packs_fill_one_folder_once(empty_cache):
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        (folder / "whole").touch()

    (empty_cache / "images/key.partial/left-by-a-killed-process").mkdir(parents=True)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: os.listdir(cached_folder("images", "key", fill)), range(4)))
    assert (len(fills), found) == (1, [["whole"]] * 4)


def test_the_users_files_are_untouched(tmp_path):
    write_folders(tmp_path, "ab")
    before = stamp(sorted(tmp_path.rglob("*")))
    opened(tmp_path)
    assert stamp(sorted(tmp_path.rglob("*"))) == before
