"""The one decision on whether an output may be written."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from episodes.errors import UserError
from episodes.files import remove_temporaries


def claim_output(
    path: str | Path, is_earlier: Callable[[Path], bool], kind: str, inputs: Iterable[str | Path] = ()
) -> Path:
    """Refuses an output that would lose a file or cannot be written. Call it before the work starts.

    Args:
        path: The output, as the user gave it.
        is_earlier: Whether an existing file is an earlier output of this kind. An error counts as no.
        kind: What the output is, for messages, such as "classifier".
        inputs: The files that the work reads. A folder stands for every file that is in it now.

    Returns:
        The path to write to. Links are followed, so a link stays and its target is replaced.
    """
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise UserError(f"{path} is a folder. Name a file for the {kind}.")
        if os.path.exists(os.path.expanduser(path)) or target.exists():
            _check_replaceable(path, target, is_earlier, kind, inputs)
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir():
            raise UserError(f"Cannot write {path}: {folder} is a file, not a folder.")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    remove_temporaries(target.parent)
    return target


def _check_replaceable(
    path: str | Path,
    target: Path,
    is_earlier: Callable[[Path], bool],
    kind: str,
    inputs: Iterable[str | Path],
) -> None:
    remedy = f"Give the {kind} another name."
    if not target.is_file():
        raise UserError(f"{path} is not an ordinary file. {remedy}")
    status = target.stat()
    for file in _files(inputs):
        with suppress(OSError):  # Whoever reads a missing input reports it.
            if os.path.samestat(status, os.stat(file)):
                raise UserError(f"Writing {path} would replace the input {file}. {remedy}")
    may_replace = not status.st_size
    with suppress(Exception):  # Any reader may fail in its own way on a file of another kind.
        may_replace = may_replace or is_earlier(target)
    if not may_replace:
        raise UserError(f"{path} exists and is not an earlier {kind}, so it is kept. {remedy}")
    if not os.access(target, os.W_OK):
        raise UserError(f"{path} is read-only. {remedy}")


def _files(inputs: Iterable[str | Path]) -> Iterator[str]:
    for given in map(os.path.expanduser, inputs):
        yield given
        for parent, _, names in os.walk(given):
            yield from (os.path.join(parent, name) for name in names)
