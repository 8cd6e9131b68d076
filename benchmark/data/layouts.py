"""Find a public data set's files in a folder, in any of its usual layouts."""

import os
from dataclasses import replace
from pathlib import Path

from benchmark.data.cards import DatasetCard
from benchmark.data.digits import FILE_NAMES
from benchmark.data.folders import Folder, ScanResult, is_hidden, read_tree, scan_domains
from benchmark.data.names import strip_case_and_punctuation

_DEEPEST = 4


def visible_entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def piece_names(card: DatasetCard) -> dict[str, set[str]]:
    """Return the set's pieces, domain folders or IDX files, with their normalised spellings."""
    if card.builder:
        return {
            name: {strip_case_and_punctuation(name), strip_case_and_punctuation(f"{name}.gz")}
            for name in FILE_NAMES
        }
    return {
        each.name: set(map(strip_case_and_punctuation, [each.name, *each.spellings]))
        for each in card.domains
    }


def find_pieces(card: DatasetCard, root: Path, depth: int = _DEEPEST) -> dict[str, Path]:
    """Return the pieces, in the card's order, from the folder under `root` that has most.

    `root` itself is searched too.
    """
    wanted, level = piece_names(card), [root]
    is_piece = os.path.isfile if card.builder else _has_folders
    best: dict[str, Path] = {}
    for _ in range(depth + 1):
        below = []
        for folder in level:
            entries = visible_entries(folder)
            names = [strip_case_and_punctuation(path.name) for path in entries]
            found = {
                piece: path
                for piece, spellings in wanted.items()
                for name, path in zip(names, entries, strict=True)
                if name in spellings and is_piece(path)
            }
            if len(found) == len(wanted):
                return found
            best = max(best, found, key=len)
            below += [path for path in entries if path not in found.values() and path.is_dir()]
        level = below
    return best


def _has_folders(path: Path) -> bool:
    return any(entry.is_dir() for entry in visible_entries(path))


def scan_pieces(card: DatasetCard, pieces: dict[str, Path]) -> ScanResult:
    """Collect the samples under the card's class names, since some copies number the classes."""
    domains = {name: read_tree(path.resolve()) for name, path in pieces.items()}
    others = [path for folder in domains.values() for path in folder.others]
    scan = scan_domains(domains, Folder("", folders=list(domains.values()), others=others), [])
    samples = scan.samples
    spelling = {str(index): name for index, name in enumerate(card.classes)}
    spelling |= {strip_case_and_punctuation(name): name for name in card.classes}
    labels = {
        label: spelling.get(strip_case_and_punctuation(label), label)
        for label in {s.label for s in samples}
    }
    return replace(scan, samples=[replace(x, label=labels[x.label]) for x in samples])
