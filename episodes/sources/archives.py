"""Zip and tar archives, unpacked into the cache."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from episodes.cache import cached_folder, digest, stamp
from episodes.decoding import IMAGE_SUFFIXES, suffix
from episodes.errors import UserError, first_line
from episodes.progress import progress

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_MEMBERS = 3_000_000
# Images hardly compress, so a large archive that swells this much holds something else.
MAX_EXPANSION = 100
_ANY_EXPANSION_BYTES = 2**30

_FORMAT = 2
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def unpack(archives: Sequence[Path]) -> Path:
    """One folder that holds the contents of all the archives."""

    def fill(folder: Path) -> None:
        for archive in archives:
            extract = _unzip if archive.suffix.lower() == ".zip" else _untar
            try:
                # Among several archives, one of bare images is a class or a split, and its name says which.
                named = len(archives) > 1 and _holds_bare_images(archive)
                target = folder / archive.stem.removesuffix(".tar") if named else folder
                target.mkdir(exist_ok=True)
                extract(archive, target)
            except UnicodeDecodeError:
                raise UserError(f"The file names in {archive} are not UTF-8. Unpack it yourself.") from None
            except _DAMAGE as error:
                raise UserError(f"Cannot unpack {archive}: {first_line(error)}.") from None

    return cached_folder("archives", digest(_FORMAT, stamp(archives)), fill, owner=str(list(archives)))


def _holds_bare_images(archive: Path) -> bool:
    def first_is_bare(names: Iterable[str]) -> bool:
        images = (PureWindowsPath(name) for name in names if suffix(name) in IMAGE_SUFFIXES)
        return len(next(images, PureWindowsPath()).parts) == 1

    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            return first_is_bare(sorted(zipped.namelist(), key=lambda name: "/" not in name))
    with tarfile.open(archive) as tarred:
        return first_is_bare(member.name for member in tarred)


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as opened:
        members = opened.infolist()
        _check_size(
            archive, len(members), sum(member.file_size for member in members), _room(archive, folder)
        )
        for member in progress(members, f"Unpacking {archive.name}", unit="file"):
            member.filename = member.filename.replace("\\", "/")  # As some Windows tools write paths.
            _check_name(archive, member.filename, member.is_dir(), folder)
            opened.extract(member, folder)


def _untar(archive: Path, folder: Path) -> None:
    room, size = _room(archive, folder), 0
    with tarfile.open(archive) as opened:
        members = progress(_members(opened, folder), f"Unpacking {archive.name}", unit="file")
        for count, (tar, member, target) in enumerate(members, 1):
            size += member.size
            _check_size(archive, count, size, room)
            _check_name(archive, member.name, member.isdir(), target)
            if member.issym():
                raise UserError(f"{archive} holds a symbolic link, {member.name}. Unpack it yourself.")
            tar.extract(member, target, filter="data")


def _members(tar: tarfile.TarFile, folder: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, Path]]:
    """Each member, its tar and its destination. ILSVRC's inner tars are streamed, which saves 138 GB."""
    for member in tar:
        if member.isfile() and (id := re.fullmatch(r"(?:\./)?(n[0-9]{8})\.tar", member.name)):
            with tarfile.open(fileobj=tar.extractfile(member)) as inner:
                yield from ((inner, image, folder / "train" / id[1]) for image in inner)
        else:
            yield tar, member, folder


def _room(archive: Path, folder: Path) -> int:
    plausible = max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * archive.stat().st_size)
    return min(MAX_UNPACKED_BYTES, plausible, shutil.disk_usage(folder).free)


def _check_size(archive: Path, members: int, size: int, room: int) -> None:
    if members > MAX_MEMBERS:
        raise UserError(f"{archive} holds more than the limit of {MAX_MEMBERS:,} files.")
    if size > room:
        raise UserError(
            f"{archive} unpacks to at least {size:,} bytes, past the limit of {room:,} that its own size "
            "and the cache's free space set. If you trust it, unpack it yourself."
        )


def _check_name(archive: Path, name: str, is_folder: bool, folder: Path) -> None:
    path = PureWindowsPath(name)  # Knows both separators, and drives.
    if path.anchor or ".." in path.parts:
        raise UserError(f"{archive} holds a path that leads outside it: {name}.")
    if not is_folder and not path.name.startswith(".") and (folder / name).exists():
        raise UserError(f"{name} comes twice, the second time in {archive}. Name one archive with --data.")
