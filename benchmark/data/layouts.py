"""Find a public data set's files in a folder, in any of its usual layouts.

A data set's *components* are what must all be present: its domain folders, or MNIST's IDX files.
Its *card* is the YAML file in `datasets/` that describes it.
"""

import os
from dataclasses import replace
from pathlib import Path

from benchmark.data.cards import DatasetCard
from benchmark.data.digits import FILE_NAMES
from benchmark.data.folders import Folder, ScanResult, is_hidden, read_tree, scan_domains
from benchmark.data.names import strip_case_and_punctuation

# The components are searched for down to this many levels of folders.
_MAX_DEPTH = 4


def visible_entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def component_names(card: DatasetCard) -> dict[str, set[str]]:
    """Return the name of each of the data set's components, with its normalised spellings."""
    # A set with a builder, such as ColoredMNIST, is generated from MNIST's files.
    if card.builder:
        return {
            name: {strip_case_and_punctuation(name), strip_case_and_punctuation(f"{name}.gz")}
            for name in FILE_NAMES
        }
    return {
        each.name: set(map(strip_case_and_punctuation, [each.name, *each.spellings]))
        for each in card.domains
    }


def find_components(card: DatasetCard, root: Path, depth: int = _MAX_DEPTH) -> dict[str, Path]:
    """Return the components' paths, in the card's order, from the folder that has most of them.

    It searches `root` and the folders under it.
    """
    spellings_by_component = component_names(card)
    folders_at_depth = [root]
    is_component = os.path.isfile if card.builder else _has_folders
    best: dict[str, Path] = {}
    for _ in range(depth + 1):
        subfolders = []
        for folder in folders_at_depth:
            entries = visible_entries(folder)
            names = [strip_case_and_punctuation(path.name) for path in entries]
            paths = {
                component: path
                for component, spellings in spellings_by_component.items()
                for name, path in zip(names, entries, strict=True)
                if name in spellings and is_component(path)
            }
            if len(paths) == len(spellings_by_component):
                return paths
            best = max(best, paths, key=len)
            subfolders += [path for path in entries if path not in paths.values() and path.is_dir()]
        folders_at_depth = subfolders
    return best


def _has_folders(path: Path) -> bool:
    return any(entry.is_dir() for entry in visible_entries(path))


def scan_components(card: DatasetCard, components: dict[str, Path]) -> ScanResult:
    """Collect the samples under the card's class names, since some copies number the classes."""
    domains = {name: read_tree(path.resolve()) for name, path in components.items()}
    # A folder's `others` are its files that are not images.
    non_images = [path for folder in domains.values() for path in folder.others]
    scan = scan_domains(domains, Folder("", folders=list(domains.values()), others=non_images), [])
    samples = scan.samples
    class_by_spelling = {str(index): name for index, name in enumerate(card.classes)}
    class_by_spelling |= {strip_case_and_punctuation(name): name for name in card.classes}
    class_by_folder_name = {
        label: class_by_spelling.get(strip_case_and_punctuation(label), label)
        for label in {s.label for s in samples}
    }
    return replace(scan, samples=[replace(x, label=class_by_folder_name[x.label]) for x in samples])
