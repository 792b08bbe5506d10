"""Identical images, which must count once."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from episodes.errors import listing
from episodes.settings import SPLITS, Split
from episodes.store import ImageStore

Rows = Mapping[str, list[int]]  # Each class's rows in the store.
_LISTED = 5


def without_copies(
    store: ImageStore, rows: Rows, split: Mapping[Split, list[str]]
) -> tuple[dict[str, list[int]], list[str]]:
    """The rows with each image at most once, and notes on the rest.

    An image under two labels stays in the earliest split that has it, so that test classes never change
    training. If two classes of that split have it, one label is wrong, and it is left out of both.
    """

    def preference(row: int) -> tuple:
        """`fsp tune` must not train on a copy of the files' test images. An original has the shorter name."""
        return store.splits[row] != "test", store.splits[row] != "val", len(store.origins[row]), row

    dropped: set[int] = set()
    within: list[list[int]] = []
    across: list[list[int]] = []
    for group in _groups(store, rows, split):
        ids = {id for _, id, _ in group}
        earliest = {id for place, id, _ in group if place == group[0][0]}
        copies = [row for _, _, row in group]
        kept = min((row for _, id, row in group if {id} == earliest), key=preference, default=None)
        dropped.update(row for row in copies if row != kept)
        (within if len(ids) == 1 else across).append(copies)

    notes = []
    if within:
        count = sum(map(len, within)) - len(within)
        notes.append(f"Copies of an image count once, which leaves out {count:,}:{_listed(store, within)}")
    if across:
        notes.append(
            f"Identical images have two labels, {len(across):,} in all. Each is used only in the earliest "
            f"split that has it, and not at all if it has two labels there:{_listed(store, across)}"
        )
    return {id: [row for row in own if row not in dropped] for id, own in rows.items()}, notes


def published_copies(store: ImageStore, rows: Rows, split: Mapping[Split, list[str]]) -> list[str]:
    """A note on a benchmark's copies, which stay so that its figures compare with published ones."""
    groups = [[row for _, _, row in group] for group in _groups(store, rows, split)]
    note = f"The benchmark repeats {len(groups):,} images, which are kept as it was published:"
    return [note + _listed(store, groups)] if groups else []


def _groups(
    store: ImageStore, rows: Rows, split: Mapping[Split, list[str]]
) -> list[list[tuple[int, str, int]]]:
    """For each repeated image, the split's number, the class and the row of its copies, split by split."""
    digests, found = store.digests.tolist(), defaultdict(list)
    for place, name in enumerate(SPLITS):
        for id in split[name]:
            for row in rows[id]:
                found[digests[row]].append((place, id, row))
    return [group for group in found.values() if len(group) > 1]


def _listed(store: ImageStore, groups: list[list[int]]) -> str:
    def line(rows: list[int]) -> str:
        origins = ["/".join(Path(store.origins[row]).parts[-3:]) for row in rows[:3]]
        return " = ".join(origins + ["…"] * (len(rows) > 3))

    return listing(map(line, groups), _LISTED)
