"""Omniglot as the few-shot literature uses it: at 28 px, with each quarter turn of a character a class."""

import re
from collections.abc import Iterator

import numpy as np
from PIL import Image

from episodes.benchmarks import TURNS
from episodes.cache import stamp
from episodes.decoding import decode
from episodes.errors import UserError
from episodes.sources.base import Record, Source
from episodes.sources.tree import Tree

_SIDE = 28
_DRAWING = re.compile(r"([^/]+/character\d\d)/[^/]+$")


def omniglot(tree: Tree) -> Source | None:
    """From `<alphabet>/character<NN>/<drawing>` at any depth, and only for `--dataset omniglot`."""
    if not (tree.benchmark and tree.benchmark.name == "omniglot" and tree.path.is_dir()):
        return None
    labels = {file: found[1] for file in tree.files[0] if (found := _DRAWING.search(tree.relative(file)))}

    def records() -> Iterator[Record]:
        for file, label in labels.items():
            try:
                drawing = decode(file).convert("L").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
            except UserError:
                yield Record(file, f"{label}/{TURNS[0]}", None, file)  # Packing reports why.
                continue
            ink = np.repeat(255 - np.asarray(drawing)[..., None], 3, axis=2)
            for count, turn in enumerate(TURNS):
                yield Record(file, f"{label}/{turn}", None, np.ascontiguousarray(np.rot90(ink, count)))

    return (
        Source("Omniglot's alphabets", stamp(labels), records, len(TURNS) * len(labels)) if labels else None
    )
