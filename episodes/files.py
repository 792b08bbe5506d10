"""Reading text, JSON and arrays with clear errors, and writes that are whole or absent."""

import json
import os
import re
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from episodes.errors import UserError, first_line

MAX_TEXT_BYTES = 500_000_000
TEMPORARY = re.compile(r"(\.unfinished-[0-9a-f]{8})(-.*|\.lock)")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes `path`'s place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".unfinished-{uuid.uuid4().hex[:8]}"
    temporary, lock = path.with_name(f"{stem}-{path.name[-60:]}"), path.with_name(f"{stem}.lock")
    try:
        with FileLock(lock):  # Tells `remove_temporaries` that this process is alive.
            temporary.touch()
            yield temporary
            with temporary.open("rb+") as file:  # After a power cut, a rename can outlive the content.
                os.fsync(file.fileno())
            temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def remove_temporaries(folder: Path) -> None:
    """Removes those that a killed process left in `folder`, and leaves those that are being written."""
    for file in folder.glob(".unfinished-*"):
        if match := TEMPORARY.fullmatch(file.name):
            lock = folder / f"{match[1]}.lock"
            with suppress(OSError):  # A lock's Timeout is one.
                with FileLock(lock, timeout=0):
                    file.unlink(missing_ok=True)
                lock.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(
            f'{path} is not UTF-8 text. Save it as UTF-8; a spreadsheet calls that "CSV UTF-8".'
        ) from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {first_line(error)}.") from None


@contextmanager
def arrays_in(path: Path, wanted: str) -> Iterator[Mapping[str, np.ndarray]]:
    """A `.npz` file. An array that the block finds absent or malformed is reported as the file's fault."""
    try:
        with np.load(path, allow_pickle=False) as file:
            yield file
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {path}: {first_line(error)}. It must be a .npz with the plain arrays {wanted}."
        ) from None


def write_arrays(path: Path, **arrays: Any) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
