"""The cache of things that can be made again."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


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
