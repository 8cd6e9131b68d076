"""Unpack zip and tar archives, with nothing written or linked outside the folder."""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from benchmark.common.console import progress_bar
from benchmark.data.names import strip_case_and_punctuation

MAX_BYTES = 32 * 2**30  # in all, once unpacked
MAX_ENTRIES = 1_000_000
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MAX_LINK_BYTES = 4096  # A zip stores a link's target as its content; only so much is read.
_DAMAGED_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)
# Each link's name, and its target from the top of the archive.
_Links = dict[str, Path]


class SourceError(Exception):
    """A download or an archive is unusable. The message is a clause that follows its name.

    A *source* here is where a data set's files come from, and not a training domain.
    """


def check_limits(entries: int, size: int) -> None:
    if entries > MAX_ENTRIES:
        raise SourceError(f"it has more entries than the limit of {MAX_ENTRIES:,}")
    if size > MAX_BYTES:
        raise SourceError(f"it is larger than the limit of {MAX_BYTES / 2**30:g} GiB")


def safe_name(name: str) -> str:
    """Return an entry's name with forward slashes, and refuse one that leaves the folder.

    zipfile and tarfile would silently rewrite such a name to lie inside the folder.
    """
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise SourceError(f"its entry {name!r} points outside the folder, so it is refused")
    return path.as_posix()


def names_in_zip(path: Path) -> set[str] | None:
    """Return the normalised names of a zip's folders and files, or None if it is not a zip."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {part for name in archive.namelist() for part in PureWindowsPath(name).parts}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return None
    return set(map(strip_case_and_punctuation, names))


def unpack_archive(path: Path, folder: Path) -> None:
    """Unpack a zip or tar into a new or empty folder, which the caller removes on an error."""
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("rb") as file:
        extract = _extract_zip if file.read(4) == b"PK\x03\x04" else _extract_tar  # zip's signature
    try:
        links = extract(path, folder)
        _make_links(folder.resolve(), links)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise SourceError("it uses the same name for a file and for a folder or link") from None
    except (RuntimeError, UnicodeError) as error:
        raise SourceError(f"it can't be unpacked here ({error})") from None
    except (*_DAMAGED_ARCHIVE_ERRORS, OSError) as error:
        if getattr(error, "errno", None):  # It is a disk error. gzip and bz2 set no errno.
            raise
        raise SourceError(
            "it is cut off, damaged, or not an archive (perhaps a web page)"
        ) from None


def _extract_zip(path: Path, folder: Path) -> _Links:
    """Extract a zip's regular files, and return its links without creating them."""
    links = {}
    with zipfile.ZipFile(path) as archive, progress_bar(None, "Unpacking", "file") as progress:
        members = archive.infolist()
        # zipfile never reads past the size that an entry states.
        check_limits(len(members), sum(member.file_size for member in members))
        for member in (each for each in members if not each.filename.endswith(("/", "\\"))):
            name = member.filename = safe_name(member.filename)
            if stat.S_ISLNK(member.external_attr >> 16):  # The upper 16 bits are the Unix mode.
                with archive.open(member) as link:
                    target = os.fsdecode(link.read(_MAX_LINK_BYTES).partition(b"\0")[0])
                links[name] = Path(name).parent / target
            else:
                archive.extract(member, folder)
            progress.update()
    return links


def _extract_tar(path: Path, folder: Path) -> _Links:
    """Extract a tar's regular files, and return its links without creating them."""
    links = {}
    size = 0
    with tarfile.open(path) as archive, progress_bar(None, "Unpacking", "file") as progress:
        for count, member in enumerate(archive, 1):
            size += member.size
            check_limits(count, size)
            if member.isfile():
                member.name = safe_name(member.name)
                archive.extract(member, folder, set_attrs=False, filter="data")
            elif member.issym() or member.islnk():
                name = safe_name(member.name)
                links[name] = Path(Path(name).parent if member.issym() else "", member.linkname)
            progress.update()
        # gzip checks its sum at the very end, which tarfile stops short of.
        assert archive.fileobj is not None
        archive.fileobj.read(2**20)
    return links


def _make_links(folder: Path, links: _Links) -> None:
    """Create an archive's links, and refuse any that points outside the folder.

    zipfile creates no links, and in many Python versions chains of links get past tarfile's `data`
    filter.
    """

    def resolve_inside(path: Path, name: str) -> Path:
        resolved = Path(os.path.realpath(folder / path))
        if path.anchor or not resolved.is_relative_to(folder):
            raise SourceError(f"its link {name!r} points outside the folder, so it is refused")
        return resolved

    for name, target in links.items():
        parent = resolve_inside(Path(name).parent, name)
        parent.mkdir(parents=True, exist_ok=True)
        # Link by the shortest relative path, so that it stays inside when the folder is moved.
        (parent / Path(name).name).symlink_to(os.path.relpath(resolve_inside(target, name), parent))
    for name, target in links.items():  # A later link may have redirected an earlier one.
        resolve_inside(target, name)
