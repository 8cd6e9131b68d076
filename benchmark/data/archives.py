"""Unpack zip and tar archives, with nothing written or linked outside the folder."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Literal

from benchmark.common.console import progress_bar
from benchmark.data.names import bare

MAX_BYTES = 32 * 2**30
MAX_ENTRIES = 1_000_000
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_LONGEST_LINK = 4096
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


class SourceError(Exception):
    """Why a download or an archive is of no use, as a clause that follows its name."""


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: Literal["file", "symlink", "hardlink"]
    content: IO[bytes] | None = None
    target: str = ""


def check_limits(entries: int, size: int) -> None:
    if entries > MAX_ENTRIES:
        raise SourceError(f"it has more entries than the limit of {MAX_ENTRIES:,}")
    if size > MAX_BYTES:
        raise SourceError(f"it is larger than the limit of {MAX_BYTES / 2**30:g} GiB")


def refuse_web_page(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<body", b"<!--")):
        raise SourceError("it is a web page, such as a quota or sign-in notice, and not the data")


def names_in_zip(path: Path) -> set[str] | None:
    """The bare names of its folders and files; None if it is no zip."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {part for name in archive.namelist() for part in PureWindowsPath(name).parts}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return None
    return set(map(bare, names))


def unpack_archive(path: Path, folder: Path) -> None:
    """`folder` is new or empty, and is the caller's to remove after an error."""
    refuse_web_page(path)
    folder.mkdir(parents=True, exist_ok=True)
    folder, links = folder.resolve(), []
    with path.open("rb") as file:
        entries = _zip_entries(path) if file.read(4) == b"PK\x03\x04" else _tar_entries(path)
    try:
        with progress_bar(None, f"Unpacking {path.name}", "file") as progress:
            for entry in entries:
                if entry.content is None:
                    links.append(entry)
                    continue
                place = _place(folder, entry.name)
                place.parent.mkdir(parents=True, exist_ok=True)
                with entry.content, place.open("wb") as copy:
                    shutil.copyfileobj(entry.content, copy)
                progress.update()
        # Last, so that no file is written through one.
        _make_links(folder, links)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise SourceError("it uses one name for two kinds of entry") from None
    except (RuntimeError, NotImplementedError, UnicodeError) as error:
        raise SourceError(f"it can't be unpacked here ({error})") from None
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # The disk's fault; gzip and bz2 give no number.
            raise
        raise SourceError("it is cut off, damaged, or neither a zip nor a tar archive") from None


def _is_rooted(name: str) -> bool:
    return bool(PureWindowsPath(name).anchor)


def _place(folder: Path, name: str) -> Path:
    # Read as Windows would, which takes both kinds of slash.
    parts = PureWindowsPath(name).parts
    if _is_rooted(name) or ".." in parts or not folder.joinpath(*parts).is_relative_to(folder):
        raise _points_outside(name)
    return folder.joinpath(*parts)


def _points_outside(name: str) -> SourceError:
    return SourceError(f"its entry {name!r} points outside the folder, so it is refused")


def _make_links(folder: Path, links: list[_Entry]) -> None:
    def inside(path: Path, link: _Entry) -> Path:
        real = Path(os.path.realpath(path))
        if _is_rooted(link.target) or not real.is_relative_to(folder):
            raise _points_outside(link.name)
        return real

    made = []
    for link in links:
        place = _place(folder, link.name)
        place = inside(place.parent, link) / place.name
        target = (place.parent if link.kind == "symlink" else folder) / link.target
        inside(target, link)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(target)
        made.append((place, link))
    # One link can redirect another, so judge them again when all are there. Rewritten by the
    # direct way, they stay inside when the folder is moved.
    for place, target in [(place, inside(place, link)) for place, link in made]:
        place.unlink()
        place.symlink_to(os.path.relpath(target, place.parent))


def _zip_entries(path: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # zipfile never reads past the size that an entry states.
        check_limits(len(members), sum(member.file_size for member in members))
        for member in members:
            if stat.S_ISLNK(member.external_attr >> 16):
                with archive.open(member) as link:
                    target = os.fsdecode(link.read(_LONGEST_LINK).partition(b"\0")[0])
                yield _Entry(member.filename, "symlink", target=target)
            elif not member.filename.endswith(("/", "\\")):
                yield _Entry(member.filename, "file", archive.open(member))


def _tar_entries(path: Path) -> Iterator[_Entry]:
    with tarfile.open(path) as archive:
        size = 0
        for count, member in enumerate(archive, 1):
            size += member.size
            check_limits(count, size)
            if member.isfile():
                yield _Entry(member.name, "file", archive.extractfile(member))
            elif member.issym():
                yield _Entry(member.name, "symlink", target=member.linkname)
            elif member.islnk():
                yield _Entry(member.name, "hardlink", target=member.linkname)
        # gzip checks its sum at the very end, which tarfile stops short of.
        assert archive.fileobj is not None
        archive.fileobj.read(2**20)
