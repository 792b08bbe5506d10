"""Photos copied or linked into a folder for each answer. Nothing is ever moved or replaced."""

import filecmp
import itertools
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from episodes.errors import UserError
from episodes.files import replacing
from fewshot_sp.prediction.answers import Answers

NONE_OF_THESE = "none of these"
_MOST_BYTES = 200
# What some file system forbids, or would take for a path, a hidden folder or a device.
_UNSAFE = re.compile(
    r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.IGNORECASE
)


def claim_folder(folder: str | Path, labelled: Iterable[str | Path | None]) -> Path:
    """Refuses a folder within `labelled` data, where guesses would pass for labels."""
    path = Path(folder).expanduser().resolve()
    for data in filter(None, labelled):
        if path.is_relative_to(Path(data).expanduser().resolve()):
            raise UserError(
                f"--sort-into {folder} would put guesses among the files of {data}. Name another folder."
            )
    if not (existing := next(parent for parent in (path, *path.parents) if parent.exists())).is_dir():
        raise UserError(f"--sort-into takes a folder, and {existing} is a file.")
    return path


def folder_names(labels: Sequence[Any]) -> list[str]:
    """One for each label and a last for none of these, distinct even where letter case is ignored."""
    names, taken = [], set()
    for label in [*labels, NONE_OF_THESE]:
        short = str(label).encode(errors="replace")[: _MOST_BYTES // 3].decode(errors="ignore")
        text = str(label) if len(_escaped(str(label)).encode()) <= _MOST_BYTES else short
        name = next(name for name in _numbered(_escaped(text) or "%") if _folded(name) not in taken)
        names.append(name)
        taken.add(_folded(name))
    return names


def sort_into(answers: Answers, folder: Path, link: bool = False) -> dict[int, Path]:
    """Where each readable photo now also is. One that is there from an earlier sorting is not added again."""
    names, places = folder_names(answers.labels), {}
    sources = {index: Path(answers.photos.origin(index)) for index in answers.readable}
    if not all(map(Path.is_file, sources.values())):
        raise UserError("Only files can be sorted into folders. Pass the images' paths.")
    for index, source in sources.items():
        (home := folder / names[answers.choices[index]]).mkdir(parents=True, exist_ok=True)
        targets = (home / f"{stem}{source.suffix}" for stem in _numbered(source.stem))
        places[index] = next(target for target in targets if _placed(source, target, link))
    return places


def _placed(source: Path, target: Path, link: bool) -> bool:
    try:
        if link:
            target.symlink_to(source.resolve())
            return True
        target.touch(exist_ok=False)  # Claims the name, which no other process can then have.
    except FileExistsError:
        return target.is_file() and filecmp.cmp(source, target, shallow=False)
    try:
        with replacing(target) as temporary:
            shutil.copy2(source, temporary)
            temporary.chmod(temporary.stat().st_mode | 0o200)
    except BaseException:
        target.unlink()
        raise
    return True


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _numbered(name: str) -> Iterable[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
