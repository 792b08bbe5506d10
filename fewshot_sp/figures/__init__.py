"""`fsp plot`. Each `KIND_figure` returns a matplotlib figure, and is imported only when it is asked for."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodes.errors import UserError
from fewshot_sp.config.files import flatten
from fewshot_sp.figures.style import claim_figure, save_figure
from fewshot_sp.runs import DEFAULT_RUN

_FROM_MODEL = ("tsne", "attention", "confusion", "episode")
_FROM_RECORDS = ("curves", "knowledge")
KINDS = (*_FROM_MODEL, *_FROM_RECORDS)
_MODULES = {f"{kind}_figure": kind for kind in KINDS} | {"contact_sheet": "sheet"}


def plot(
    kind: str = "knowledge",
    *,
    run: str | Path = DEFAULT_RUN,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    **options: Any,
) -> dict[str, Any]:
    """Draws one kind of figure and saves it.

    Args:
        kind: One of `KINDS`.
        run: A run or one of its stages.
        out: A `.png`, `.jpg`, `.pdf` or `.svg` file, by default `KIND.png`.
        settings: Dotted keys and their values, as --set takes them.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        options: The further arguments of that kind's function.
    """
    if kind not in KINDS:
        raise UserError(f'There is no figure "{kind}". Choose from {", ".join(KINDS)}.')
    if kind in _FROM_MODEL:
        options |= {"settings": settings, "device": device}
    elif set(settings or {}) - {"seed"}:
        raise UserError(f"`fsp plot {kind}` has no settings to --set.")
    path = out or f"{kind}.png"
    files = [image for image in options.get("images", ()) if isinstance(image, str | Path)]
    data = flatten(settings or {}).get("data.path")
    claim_figure(path, [*files, *(Path(data).expanduser().glob("*/") if data else ())])
    save_figure(__getattr__(f"{kind}_figure")(run, **options), path)
    return {"out": str(path)}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
