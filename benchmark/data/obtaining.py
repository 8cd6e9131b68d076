"""Obtain a public data set's files: find them in the data folder, unpack them or download them.

A data set's *card* is the YAML file in `datasets/` that describes it. Its *components* are what
must all be present: its domain folders, or MNIST's IDX files. These fields of a card are used here:

- `folders` are the accepted names of its folder.
- `sources` are the places to download it from, not domains. `SourceError` says that a download or
  an archive is unusable.
- `terms` are its terms of use, and `by_hand` says how to get a set that can't be downloaded.
- `builder` names the generator of a set that is made in memory, such as ColoredMNIST.
- `wilds` is its name in the WILDS benchmark, if it comes from there.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.common.files import PARTIAL_SUFFIX, digest, nearest_existing
from benchmark.data.archives import ARCHIVE_SUFFIXES, SourceError, names_in_zip, unpack_archive
from benchmark.data.cards import DatasetCard
from benchmark.data.layouts import component_names, find_components, visible_entries
from benchmark.data.names import strip_case_and_punctuation
from benchmark.data.parquet import unpack_parquet
from benchmark.data.wilds import wilds_folder
from benchmark.store.files import lock_while_creating

# Files that are unpacked together: one archive, or the shards of a Parquet table.
_Bundle = list[Path]


def obtain_dataset(card: DatasetCard, data_dir: Path, cache_dir: Path) -> dict[str, Path]:
    """Return the paths of the set's components, after unpacking or downloading if needed."""
    if data_dir.is_file():
        raise UserError(f"data_dir is the file {data_dir}. Name the folder that holds it.")
    search = partial(_find_fullest_copy, card, data_dir, cache_dir)
    if _is_complete(card, components := search()):
        return components
    bundles = _find_archives(card, data_dir)
    if components and not bundles:
        missing = ", ".join(name for name in component_names(card) if name not in components)
        raise UserError(
            f"The copy of {card.name} in {next(iter(components.values())).parent} lacks {missing}. "
            "Complete it, or move it away to have the set downloaded."
        )
    destination = _install_folder(card, data_dir)
    if not _can_create(destination):
        destination = _install_folder_in_cache(card, bundles, cache_dir)
    with lock_while_creating(destination, destination.with_name(f".{destination.name}.lock")):
        if not _is_complete(card, search()):  # Another process may have been quicker.
            if visible_entries(destination):
                raise UserError(f"{destination} is not a complete copy of {card.name}. Remove it.")
            if bundles:
                _unpack_any(card, bundles, destination)
            else:
                _download_any(card, data_dir, destination)
    return search()


def is_available_offline(card: DatasetCard, data_dir: Path, cache_dir: Path) -> bool:
    """Return whether the set is available without a download, unpacked or as an archive."""
    if card.wilds:
        return wilds_folder(card, data_dir) is not None
    return _is_complete(card, _find_fullest_copy(card, data_dir, cache_dir)) or bool(
        _find_archives(card, data_dir)
    )


def _is_complete(card: DatasetCard, components: dict[str, Path]) -> bool:
    return len(components) == len(component_names(card))


def _folder_names(card: DatasetCard) -> tuple[str, ...]:
    return tuple(map(strip_case_and_punctuation, [*card.folders, card.name]))


def _folders_named_after(card: DatasetCard, data_dir: Path) -> list[Path]:
    """Return the folders in `data_dir` that are named after the set, the preferred first."""
    names = _folder_names(card)
    folders = [
        path for path in visible_entries(data_dir) if strip_case_and_punctuation(path.name) in names
    ]
    folders.sort(key=lambda path: names.index(strip_case_and_punctuation(path.name)))
    # data_dir may be the set's own folder.
    return [*folders, data_dir] if strip_case_and_punctuation(data_dir.name) in names else folders


def _find_fullest_copy(card: DatasetCard, data_dir: Path, cache_dir: Path) -> dict[str, Path]:
    """Return the components of the first complete copy, or else of the fullest one."""
    best: dict[str, Path] = {}
    for folder in _folders_named_after(card, data_dir):
        if _is_complete(card, best := max(best, find_components(card, folder), key=len)):
            return best
    if _is_complete(card, directly_in_data_dir := find_components(card, data_dir, depth=0)):
        return directly_in_data_dir
    cached = find_components(
        card, _install_folder_in_cache(card, _find_archives(card, data_dir), cache_dir)
    )
    return cached if _is_complete(card, cached) else best


def _find_archives(card: DatasetCard, data_dir: Path) -> list[_Bundle]:
    """Return the archives and Parquet shards of this set that the user put in `data_dir`.

    A zip is recognised by its content, and other files by their name or folder.
    """
    names = _folder_names(card)
    folders = _folders_named_after(card, data_dir)
    inside = [path for folder in folders for path in visible_entries(folder)]
    inside += [path for folder in folders for path in visible_entries(folder / "data")]
    bundles, shards = [], []
    for path in dict.fromkeys([*visible_entries(data_dir), *inside]):
        is_of_dataset = path in inside or strip_case_and_punctuation(path.name).startswith(names)
        if path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file():
            if path.suffix.lower() == ".zip" and (zipped_names := names_in_zip(path)) is not None:
                is_of_dataset = all(
                    zipped_names & spellings for spellings in component_names(card).values()
                )
            if is_of_dataset:
                bundles.append([path])
        elif is_of_dataset and path.suffix.lower() == ".parquet" and not card.builder:
            shards.append(path)
    return [*bundles, shards] if shards else bundles


def _install_folder(card: DatasetCard, data_dir: Path) -> Path:
    """Return the folder in `data_dir` that the set is installed into."""
    return data_dir / (card.folders or [card.name])[0]


def _install_folder_in_cache(
    card: DatasetCard, bundles: Sequence[_Bundle], cache_dir: Path
) -> Path:
    """Return the cache folder to install the set into, which differs for each archive."""
    files = [(path.resolve(), path.stat()) for bundle in bundles for path in bundle]
    file_stats = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files]
    destination = _install_folder(card, cache_dir / "data")
    return (
        destination.with_name(f"{destination.name}-{digest(file_stats)}")
        if file_stats
        else destination
    )


def _can_create(destination: Path) -> bool:
    """Return whether a new folder can be made here. Even root respects a read-only mode."""
    if os.path.lexists(destination):
        return False
    nearest = nearest_existing(destination)
    return os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def _unpack_any(card: DatasetCard, bundles: Sequence[_Bundle], destination: Path) -> None:
    """Install the first bundle that unpacks, or raise a UserError with all failures."""
    failures = []
    for bundle in bundles:
        say(f"Unpacking {bundle[0]} into {destination}")
        try:
            with _temporary_path(destination) as scratch:
                return _install(card, bundle, scratch / "content", destination)
        except SourceError as error:
            failures.append(f"  {bundle[0]}: {error}.\n")
    raise UserError(
        f"{card.name} could not be unpacked.\n{''.join(failures)}"
        "Put a good copy there, or move this one away to have the set downloaded."
    )


def _download_any(card: DatasetCard, data_dir: Path, destination: Path) -> None:
    """Install from the first source that works, or raise a UserError with all failures."""
    from benchmark.data.download import fetch, is_offline, manual_download_url

    failures = []
    for source in card.sources:
        try:
            if is_offline():
                raise SourceError("not tried, since HF_HUB_OFFLINE is set")
            say(
                f"{card.name} is not in {data_dir}. Trying {manual_download_url(source)}\n"
                f"{card.terms}".strip()
            )
            with _temporary_path(destination) as scratch:
                return _install(
                    card, fetch(source, scratch / "files"), scratch / "content", destination
                )
        except SourceError as error:
            failures.append(f"  {manual_download_url(source)}: {error}.\n")
    folder = _install_folder(card, data_dir)
    components = ", ".join(component_names(card))
    if card.builder:
        remedy = f"put the files {components}, gzipped or not, in {folder}"
    else:
        remedy = (
            f"put it there as {data_dir / card.name}.zip or .tar.gz, as Parquet files in {folder}, "
            f"or unpacked as {folder / 'DOMAIN' / 'CLASS' / 'IMAGE'} with the domains {components}"
        )
    raise UserError(
        f"{card.name} is not in {data_dir}, and could not be downloaded.\n{''.join(failures)}"
        f"{card.by_hand or 'Fetch it by hand from anywhere'}, and {remedy}. If it is elsewhere, "
        "set data_dir."
    )


@contextmanager
def _temporary_path(destination: Path) -> Iterator[Path]:
    """Yield a temporary path beside `destination`, then remove it. The caller holds the lock."""
    scratch = destination.with_name(f".{destination.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(scratch, ignore_errors=True)  # What a killed process left.
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _install(card: DatasetCard, files: _Bundle, content: Path, destination: Path) -> None:
    """Unpack the files into `content` and rename it, so that no partial copy is ever seen."""
    content.mkdir(parents=True)
    if files[0].suffix.lower() == ".parquet":
        unpack_parquet(card, files, content)
    elif card.builder and len(files) > 1:
        for path in files:
            path.rename(content / path.name)
    else:
        for path in files:
            unpack_archive(path, content / path.name if len(files) > 1 else content)
    components = find_components(card, content)
    if missing := [name for name in component_names(card) if name not in components]:
        raise SourceError(f"it does not hold {card.name}: it lacks {', '.join(missing)}")
    content.rename(destination)
