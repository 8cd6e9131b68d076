"""Fetch one source's files, and check them."""

import hashlib
import json
import os
import re
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from benchmark.common.console import progress_bar
from benchmark.data.archives import SourceError, check_limits, refuse_web_page
from benchmark.data.cards import Source

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16
_HEADERS = {"User-Agent": "shiftbed"}


class _DroppedError(Exception):
    """The transfer began and did not end."""


def _hub() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def address(source: Source) -> str:
    """Where a person would go for it."""
    if source.hugging_face:
        return f"{_hub()}/datasets/{source.hugging_face}/tree/{source.revision}"
    if source.google_drive:
        return f"https://drive.google.com/uc?id={source.google_drive}"
    return source.url + ("{" + ",".join(source.files) + "}" if source.files else "")


def is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")


def fetch(source: Source, folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    if source.google_drive:
        _from_drive(source.google_drive, folder / "archive")
        return [_checked(folder / "archive", source.checksum)]
    paths = []
    for index, (url, checksum) in enumerate(_files_of(source).items()):
        path = folder / str(index) / (urlsplit(url).path.rpartition("/")[2] or "archive")
        path.parent.mkdir()
        _download(url, path)
        paths.append(_checked(path, checksum))
    return paths


def _files_of(source: Source) -> dict[str, str]:
    """url: checksum"""
    if source.hugging_face:
        base = f"{_hub()}/datasets/{source.hugging_face}/resolve/{source.revision}/"
        return {base + quote(name): sum_ for name, sum_ in (source.files or _list(source)).items()}
    return {source.url + quote(name): sum_ for name, sum_ in source.files.items()} or {
        source.url: source.checksum
    }


def _list(source: Source) -> dict[str, str]:
    """The Parquet files of a revision, with the SHA-256 that the hub states for each."""
    url = f"{_hub()}/api/datasets/{source.hugging_face}/tree/{source.revision}?recursive=true"
    try:
        with urlopen(Request(url, headers=_HEADERS), timeout=_TIMEOUT_SECONDS) as response:
            listed = {
                each["path"]: each.get("lfs", {}).get("oid", "") for each in json.load(response)
            }
        files = {name: listed[name] for name in sorted(listed) if name.endswith(".parquet")}
    except (OSError, HTTPException) as error:
        raise _unreachable(error) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SourceError("its answer is not a list of files") from None
    if not files:
        raise SourceError("it lists no Parquet files")
    return files


def _unreachable(error: Exception) -> SourceError:
    if isinstance(error, HTTPError):
        error.close()
        return SourceError(f"the server answered {error.code} {error.reason}")
    return SourceError(f"no connection ({error.reason if isinstance(error, URLError) else error})")


def _download(url: str, path: Path) -> None:
    path.touch()
    for _ in range(_ATTEMPTS):
        try:
            return _go_on(url, path)
        except _DroppedError:
            continue
    raise SourceError(f"the connection dropped {_ATTEMPTS} times")


def _go_on(url: str, path: Path) -> None:
    """Add the rest to `path`, or start afresh if the server can't resume."""
    have = path.stat().st_size
    headers = _HEADERS | ({"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except (OSError, HTTPException) as error:
        raise _unreachable(error) from None
    with response:
        have = have if response.status == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if re.fullmatch("[0-9]+", length) else None
        with (
            path.open("ab" if have else "wb") as file,
            progress_bar(total, f"Downloading {path.name}", "B", have) as progress,
        ):
            while True:
                check_limits(0, total or have)
                try:
                    chunk = response.read(_CHUNK_BYTES)
                except (OSError, HTTPException):
                    raise _DroppedError from None
                if not chunk:
                    break
                have += file.write(chunk)
                progress.update(len(chunk))
    if total is not None and have < total:
        raise _DroppedError


def _from_drive(file_id: str, path: Path) -> None:
    try:
        import gdown
    except ImportError:
        raise SourceError("Google Drive needs gdown: pip install 'shiftbed[drive]'") from None
    try:
        gdown.download(id=file_id, output=str(path), use_cookies=False)
    except Exception as error:  # gdown's errors and those of its HTTP library share no base.
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise SourceError(f"Google Drive did not give the file ({reason})") from None
    if not path.is_file():
        raise SourceError("Google Drive did not give the file")


def _checked(path: Path, checksum: str) -> Path:
    refuse_web_page(path)
    if checksum:
        kind = "md5" if len(checksum) == 32 else "sha256"
        with path.open("rb") as file:
            hasher = hashlib.file_digest(file, lambda: hashlib.new(kind, usedforsecurity=False))
        if (found := hasher.hexdigest()) != checksum.lower():
            raise SourceError(f"its {kind} checksum is {found}, where {checksum} is expected")
    return path
