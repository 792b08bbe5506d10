"""The cache of things that can be made again, and writes that are whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

_TEMPORARY = ".unfinished-"


def cache_dir(kind: str) -> Path:
    root = Path(os.environ.get("FSP_CACHE") or user_cache_path("fewshot-sp"))
    folder = root.expanduser().absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def stamp(files: Iterable[str | Path]) -> str:
    """Changes when any of the files does. The change time catches edits that keep the modification time."""

    def state(file: str | Path) -> tuple[int, ...]:
        try:
            status = os.stat(file)
        except OSError:  # Whoever reads the file reports it.
            return ()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return digest([(str(file), state(file)) for file in files])


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `fill` writes once. It never appears half-written."""
    folder = cache_dir(kind) / key
    if folder.exists():
        return folder
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{_TEMPORARY}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:  # After a power cut, a rename can outlive the content.
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def remove_temporaries(folder: Path) -> None:
    """Those that a killed process left. No other may be writing there."""
    for file in folder.glob(f"{_TEMPORARY}*"):
        file.unlink()
