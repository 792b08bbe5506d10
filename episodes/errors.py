"""The error for mistakes that a user can put right."""

from collections.abc import Iterable
from pathlib import Path


class UserError(Exception):
    """Its message names the cause and the remedy; the command line prints it without a traceback."""


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few of `names`, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def listing(lines: Iterable[object], most: int = 20) -> str:
    """The first few of `lines`, each indented on a new line, for a message."""
    listed = list(lines)
    rest = [f"and {len(listed) - most:,} more"] if len(listed) > most else []
    return "".join(f"\n  {line}" for line in listed[:most] + rest)


def first_line(error: BaseException) -> str:
    """What a library's error says, without its advice."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def require_suffix(path: str | Path | None, option: str, *suffixes: str) -> None:
    if path and Path(path).suffix.lower() not in suffixes:
        raise UserError(f"{option} takes a {' or '.join(suffixes)} file, not {path}.")
