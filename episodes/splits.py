"""Which of a user's own classes train, validate and test."""

from collections import Counter, defaultdict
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
    spellings = defaultdict(list)
    for id in ids:
        spellings[canonical(id)].append(id)

    def spelt(name: str) -> str | None:
        alike = [name] if name in ids else spellings[canonical(name)]
        if len(alike) > 1:
            raise UserError(
                f'"{name}" in data.classes could be any of {some(alike)}. Spell it as one of them.'
            )
        return alike[0] if alike else None

    if missing := [name for names in chosen.values() for name in names if spelt(name) is None]:
        raise UserError(f"The data lacks classes of the split recorded in data.classes: {some(missing)}.")
    classes = {split: [spelt(name) or name for name in chosen.get(split, [])] for split in SPLITS}
    counts = Counter(id for split in classes.values() for id in split)
    if repeated := sorted(id for id, count in counts.items() if count > 1):
        raise UserError(f"data.classes names these classes more than once: {some(repeated)}.")
    return classes


def _seeded(ids: list[str], seed: int) -> ClassSplit:
    ids = _shuffled(ids, seed)
    test, val = _share(len(ids), 0.2, parts=3), _share(len(ids), 0.16, parts=3)
    return {"train": ids[test + val :], "val": ids[test : test + val], "test": ids[:test]}


def _shuffled(ids: list[str], seed: int) -> list[str]:
    return sorted(ids, key=lambda id: (digest(seed, canonical(id)), id))


def _share(total: int, fraction: float, parts: int) -> int:
    """That fraction of the classes, but enough for 5-way episodes where an equal share allows."""
    return max(round(total * fraction), min(5, total // parts))


def _refuse_restarted_numbers(splits: list[list[str]]) -> None:
    """Classes 0-63, 0-15 and 0-19 are most likely 100 classes, which pooling would mix up."""
    keys = [{canonical(id) for id in ids} for ids in splits]
    for first in (0, 1):
        counted = all(numbers == {str(first + step) for step in range(len(numbers))} for numbers in keys)
        if counted and len(set(map(len, keys))) > 1:
            raise UserError(
                f"Each split numbers its classes from {first}, but they have different counts, so one number "
                "may mean several classes. Give every class a label of its own."
            )
