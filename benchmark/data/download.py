"""Fetch one source's files, and check them.

A *source* is one of the places that a data set's card lists: a URL, Google Drive or Hugging Face.

The *hub* is Hugging Face's. `check_limits` refuses a number of files, or a size in bytes, that is
too great. A `SourceError` says why one source is unusable.
"""

import hashlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import huggingface_hub
import requests
from requests.exceptions import ChunkedEncodingError, ConnectionError, Timeout

from benchmark.common.console import progress_bar
from benchmark.data.archives import SourceError, check_limits, safe_name
from benchmark.data.cards import DownloadSource

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 30
_REACHABILITY_TIMEOUT_SECONDS = 5
_HEADERS = {"User-Agent": "shiftbed", "Accept-Encoding": "identity"}
_Checksums = dict[Path, str]  # each downloaded file's expected checksum, or "" if none is known


def _hub_endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _headers_for(url: str) -> dict[str, str]:
    """Return the request headers for a URL. Only the Hugging Face hub gets the user's token."""
    return (
        huggingface_hub.utils.build_hf_headers()
        if url.startswith(f"{_hub_endpoint()}/")
        else _HEADERS
    )


def manual_download_url(source: DownloadSource) -> str:
    """Return the address at which a person could download the source by hand."""
    if source.hugging_face:
        return f"{_hub_endpoint()}/datasets/{source.hugging_face}/tree/{source.revision}"
    if source.google_drive:
        return f"https://drive.google.com/uc?id={source.google_drive}"
    return source.url + ("{" + ",".join(source.files) + "}" if source.files else "")


def is_offline() -> bool:
    """Return whether the user has turned off network access, with Hugging Face's variable."""
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")


def first_url(source: DownloadSource) -> str:
    """Return the URL of the source's first file if it names any, or else its address.

    A server may refuse to list a folder.
    """
    name = quote(next(iter(source.files), ""))
    if source.hugging_face and name:
        return f"{_hub_endpoint()}/datasets/{source.hugging_face}/resolve/{source.revision}/{name}"
    return source.url + name if name else manual_download_url(source)


def why_unreachable(url: str) -> str:
    """Return why a URL does not answer, or "" if it does. No content is read."""
    if is_offline():
        return "not tried, since HF_HUB_OFFLINE is set"
    headers = _headers_for(url)
    try:
        with requests.get(
            url, headers=headers, stream=True, timeout=_REACHABILITY_TIMEOUT_SECONDS
        ) as reply:
            return "" if reply.ok else f"HTTP {reply.status_code}"
    except requests.RequestException as error:
        return "no connection" if type(error) is ConnectionError else type(error).__name__


def fetch(source: DownloadSource, folder: Path) -> list[Path]:
    """Download a source's files into a new folder, verify their checksums, and return them."""
    folder.mkdir(parents=True)
    if source.hugging_face:
        download = _from_hub
    elif source.google_drive:
        download = _from_drive
    else:
        download = _from_url
    try:
        files = download(source, folder)
    except Exception as error:  # The errors of these libraries share no base.
        if isinstance(error, OSError) and error.errno:  # It is a disk error.
            raise
        raise SourceError(" ".join(str(error).split())[:300].rstrip(".") or repr(error)) from None
    for path, checksum in files.items():
        check_limits(0, path.stat().st_size)
        hash_name = "md5" if len(checksum) == 32 else "sha256"
        with path.open("rb") as file:
            actual = hashlib.file_digest(file, hash_name).hexdigest()
        if checksum and actual != checksum.lower():
            raise SourceError(f"its {hash_name} checksum is {actual}, where {checksum} is expected")
    return list(files)


def _from_hub(source: DownloadSource, folder: Path) -> _Checksums:
    """Download a data set's files from the hub. `safe_name` refuses a path outside the folder."""
    hub = huggingface_hub.HfApi(_hub_endpoint())  # With HF_TOKEN, or the token of `hf auth login`.
    repository = source.hugging_face
    revision = source.revision
    files = source.files or _parquet_files(source)
    if not files:
        raise SourceError("it lists no Parquet files")
    for name in map(safe_name, files):
        hub.hf_hub_download(
            repository, name, revision=revision, repo_type="dataset", local_dir=folder
        )
    return {folder / safe_name(name): checksum for name, checksum in files.items()}


def _parquet_files(source: DownloadSource) -> dict[str, str]:
    """Return the names and checksums of a hub data set's Parquet files.

    The hub's own client would wait for ever on a stalled listing.
    """
    revision = quote(source.revision, safe="")
    shards: dict[str, Any] = {}
    url = f"{_hub_endpoint()}/api/datasets/{source.hugging_face}/tree/{revision}?recursive=true"
    while url:
        reply = requests.get(url, headers=_headers_for(url), timeout=_TIMEOUT_SECONDS)
        reply.raise_for_status()
        shards |= {each["path"]: each for each in reply.json() if each["path"].endswith(".parquet")}
        check_limits(len(shards), sum(shard["size"] for shard in shards.values()))
        url = reply.links.get("next", {}).get("url", "")
    # For a file in Git LFS, the object id "oid" is its SHA-256.
    return {name: (shards[name].get("lfs") or {}).get("oid", "") for name in sorted(shards)}


def _from_drive(source: DownloadSource, folder: Path) -> _Checksums:
    try:
        import gdown
    except ImportError:
        raise SourceError("Google Drive needs gdown: pip install 'shiftbed[drive]'") from None
    retry_options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "retries": _ATTEMPTS - 1}
    gdown.download(
        id=source.google_drive, output=str(folder / "archive"), use_cookies=False, **retry_options
    )
    return {folder / "archive": source.checksum}


def _from_url(source: DownloadSource, folder: Path) -> _Checksums:
    """Download `source.url`, or each of `source.files` (names with checksums) under that URL."""
    urls = {source.url + quote(name): checksum for name, checksum in source.files.items()}
    files = {}
    for index, (url, checksum) in enumerate((urls or {source.url: source.checksum}).items()):
        path = folder / str(index) / (urlsplit(url).path.rpartition("/")[2] or "archive")
        path.parent.mkdir()
        _download(url, path)
        files[path] = checksum
    return files


def _download(url: str, path: Path) -> None:
    """Download a file, resuming a dropped or stalled transfer, unlike the library pooch."""
    with path.open("wb") as file, progress_bar(None, f"Downloading {path.name}", "B") as progress:
        for _ in range(_ATTEMPTS):
            headers = _HEADERS | ({"Range": f"bytes={file.tell()}-"} if file.tell() else {})
            try:
                with requests.get(
                    url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
                ) as reply:
                    reply.raise_for_status()
                    if reply.status_code != requests.codes.partial_content:
                        file.truncate(file.seek(0))
                        progress.reset(int(reply.headers.get("Content-Length", 0)) or None)
                    for chunk in reply.iter_content(2**16):
                        progress.update(file.write(chunk))
                        check_limits(0, max(file.tell(), progress.total or 0))
                return
            except (ChunkedEncodingError, ConnectionError, Timeout) as error:
                cause = error
    raise SourceError(f"the connection failed or dropped {_ATTEMPTS} times ({cause})")
