"""Progress bars, on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A bar with the time remaining. Quick jobs show none, and a log file gets few updates."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, description, delay=1, mininterval=interval, leave=False, smoothing=0.1, **options)
