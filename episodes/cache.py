"""The cache of things that can be made again."""

import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from episodes.files import remove_temporaries

KINDS = ("archives", "downloads", "features", "images", "text")

# An entry is KEY or OWNER+KEY. Beside it lie the list of its files, and the lock of its owner or key.
_LISTING, _PARTIAL, _LOCK = ".fsp-files", ".partial", ".lock"
_OURS = re.compile(r"[0-9a-f]{24}(\+[0-9a-f]{24})?(\.(lock|partial|safetensors|np[yz]))?")
_stamped: ContextVar[list[str | Path] | None] = ContextVar("stamped", default=None)


def cache_root() -> Path:
    return Path(os.environ.get("FSP_CACHE") or user_cache_path("fewshot-sp")).expanduser().absolute()


def cache_dir(kind: str) -> Path:
    """The folder for one of `KINDS`. Name what goes in it by `digest`, so that `clear_cache` knows it."""
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    _tidy_once(folder)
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

    files = list(files)
    if (stamped := _stamped.get()) is not None:
        stamped += files
    return digest([(str(file), state(file)) for file in files])


@contextmanager
def stamped_files() -> Iterator[list[str | Path]]:
    """Gathers every file that the block stamps. A reader stamps all that it reads."""
    files: list[str | Path] = []
    token = _stamped.set(files)
    try:
        yield files
    finally:
        _stamped.reset(token)


def cached_folder(kind: str, key: str, fill: Callable[[Path], None], owner: str = "") -> Path:
    """A folder that never appears half-written, and is made again if a file is missing or cut short.

    Args:
        kind: One of `KINDS`.
        key: Changes whenever the content would.
        fill: Writes the content into the folder that it is given.
        owner: What the entry is made from, such as a path. It replaces that owner's earlier entry.
    """
    folder = cache_dir(kind) / (f"{digest(owner)}+{key}" if owner else key)
    if _is_whole(folder):
        return folder
    _tidy(folder.parent)
    with FileLock(_lock(folder)):
        if _is_whole(folder):
            return folder
        listing, partial = _beside(folder, _LISTING), _beside(folder, _PARTIAL)
        # A download by a release that listed no files may be impossible to fetch again.
        if kind != "downloads" or listing.exists() or not folder.exists():
            _remove(partial)
            partial.mkdir()
            try:
                fill(partial)
                _remove(folder)
                partial.rename(folder)
            finally:
                _remove(partial)
        listing.write_text(json.dumps(_sizes(folder)), encoding="utf-8")
        for earlier in list(folder.parent.glob(f"{digest(owner)}+*")) if owner else ():
            if earlier not in (folder, listing):
                _remove(earlier)  # A process that has its pixels mapped keeps them.
    return folder


def cache_report() -> dict[str, Any]:
    """The cache's `path`, its `bytes` and `entries`, and the same two for each of its `kinds`."""
    kinds = {}
    for kind in KINDS:
        paths = _ours(cache_root() / kind)
        entries = [path for path in paths if path.suffix not in (_LISTING, _PARTIAL, _LOCK)]
        kinds[kind] = {"entries": len(entries), "bytes": sum(sum(_sizes(path).values()) for path in paths)}
    totals = {key: sum(counts[key] for counts in kinds.values()) for key in ("bytes", "entries")}
    return {"path": str(cache_root()), **totals, "kinds": kinds}


def clear_cache() -> dict[str, Any]:
    """Deletes the entries, but no other file and none that is being written. Returns the report before."""
    report = cache_report()
    for folder in (cache_root() / kind for kind in KINDS):
        remove_temporaries(folder)
        paths = _ours(folder)
        for path in [*paths, *set(map(_lock, paths))]:
            _remove_unless_locked(path)
        with suppress(OSError):
            folder.rmdir()
    return report


def _ours(folder: Path) -> list[Path]:
    """$FSP_CACHE may be a folder that holds other things too."""
    paths = list(folder.glob("*"))
    listed = {path.stem for path in paths if path.suffix == _LISTING}
    if folder.name == "downloads":
        listed |= {"cifar-100", "wordnet"} & {path.stem for path in paths if path.suffix in (_LOCK, _PARTIAL)}
    names = {name + end for name in listed for end in ("", _LISTING, _PARTIAL, _LOCK)}
    return [path for path in paths if path.name in names or _OURS.fullmatch(path.name)]


def _tidy(folder: Path) -> None:
    """Removes what killed processes left."""
    remove_temporaries(folder)
    for path in _ours(folder):
        if path.suffix == _PARTIAL:
            _remove_unless_locked(path)


_tidy_once = functools.cache(_tidy)


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads(_beside(folder, _LISTING).read_bytes())
        return folder.is_dir() and all(os.stat(f"{folder}/{name}").st_size == sizes[name] for name in sizes)
    except (OSError, TypeError, ValueError):
        return False


def _sizes(path: Path) -> dict[str, int]:
    """Of each file in a folder, or of one file."""
    files = [os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names]
    sizes = {}
    for file in files if path.is_dir() else [str(path)]:
        with suppress(OSError):  # Another process has just removed it.
            sizes[file[len(str(path)) + 1 :]] = os.stat(file).st_size
    return sizes


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(folder.name + suffix)


def _lock(path: Path) -> Path:
    name = path.stem if path.suffix in (_LISTING, _PARTIAL, _LOCK) else path.name
    return path.with_name(name.partition("+")[0] + _LOCK)


def _remove(path: Path) -> None:
    """As far as it can: Windows keeps a file that is mapped."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _remove_unless_locked(path: Path) -> None:
    with suppress(OSError), FileLock(_lock(path), timeout=0):  # A lock's Timeout is an OSError.
        _remove(path)
