"""Which of a user's own classes train, validate and test."""

from collections.abc import Collection, Mapping

from episodes.cache import digest
from episodes.errors import UserError, some
from episodes.names import canonical
from episodes.settings import SPLITS, Split

ClassSplit = dict[Split, list[str]]


def split_classes(found_in: Mapping[str, Collection[Split | None]], seed: int) -> tuple[ClassSplit, str]:
    """A split of the classes, given the splits that the files put each in, and a note on how it was made."""
    given = {split: [id for id, splits in found_in.items() if split in splits] for split in SPLITS}
    used = [ids for ids in given.values() if ids]
    if len(used) < 2 or any(None in splits for splits in found_in.values()):
        return _seeded(list(found_in), seed), f"The classes were split with seed {seed}."
    if any(len(splits) > 1 for splits in found_in.values()):
        _refuse_restarted_numbers(used)
        return _seeded(list(found_in), seed), (
            "The data's own splits share classes, and a few-shot test needs unseen ones. "
            f"So the images were pooled and the classes split with seed {seed}."
        )
    if given["train"] and not given["val"]:
        train = _shuffled(given["train"], seed)
        held_out = _share(len(train), 0.2, parts=2)
        given |= {"train": train[held_out:], "val": train[:held_out]}
        return given, f"{held_out} training classes were set aside for validation with seed {seed}."
    return given, ""


def checked_split(chosen: Mapping[Split, list[str]], ids: Collection[str]) -> ClassSplit:
    """The split that `data.classes` spells out, in the data's own spelling."""
    spelling = {canonical(id): id for id in ids}
    named = [canonical(id) for split in chosen.values() for id in split]
    if missing := [id for id in named if id not in spelling]:
        raise UserError(f"The data lacks classes of the split recorded in data.classes: {some(missing)}.")
    if len(set(named)) < len(named):
        repeated = sorted({id for id in named if named.count(id) > 1})
        raise UserError(f"data.classes names these classes more than once: {some(repeated)}.")
    return {split: [spelling[canonical(id)] for id in chosen.get(split, [])] for split in SPLITS}


def _seeded(ids: list[str], seed: int) -> ClassSplit:
    ids = _shuffled(ids, seed)
    test, val = _share(len(ids), 0.2, parts=3), _share(len(ids), 0.16, parts=3)
    return {"train": ids[test + val :], "val": ids[test : test + val], "test": ids[:test]}


def _shuffled(ids: list[str], seed: int) -> list[str]:
    return sorted(ids, key=lambda id: digest(seed, canonical(id)))


def _share(total: int, fraction: float, parts: int) -> int:
    """That fraction of the classes, but enough for 5-way episodes where an equal share allows."""
    return max(round(total * fraction), min(5, total // parts))


def _refuse_restarted_numbers(splits: list[list[str]]) -> None:
    """Classes 0-63, 0-15 and 0-19 are most likely 100 classes, which pooling would mix up."""
    keys = [{canonical(id) for id in ids} for ids in splits]
    for first in (0, 1):
        counted = all(each == {str(first + number) for number in range(len(each))} for each in keys)
        if counted and len(set(map(len, keys))) > 1:
            raise UserError(
                f"Each split numbers its classes from {first}, but they have different counts, so one number "
                "may mean several classes. Give every class a label of its own."
            )
