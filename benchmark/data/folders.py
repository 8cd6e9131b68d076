"""Image files in folders, read as DOMAIN/CLASS/IMAGE."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.data.dataset import Sample
from benchmark.data.names import composed, some

# HEIC is listed so that such photos are named as unreadable, and not passed over in silence.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_PARTS = {"train", "training", "val", "valid", "validation", "crossval", "test", "testing", "full"}


@dataclass
class Folder:
    """Holds an image somewhere below it, unless it is the root."""

    name: str
    images: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    def all_images(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """(path below this folder, whole path)"""
        for path in self.images:
            yield prefix + composed(os.path.basename(path)), path
        for folder in self.folders:
            yield from folder.all_images(f"{prefix}{folder.name}/")

    def unwrapped(self) -> list["Folder"]:
        """This folder, and those that it merely wraps, down to the last that holds folders."""
        if len(self.folders) == 1 and self.folders[0].folders:
            return [self, *self.folders[0].unwrapped()]
        return [self]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def read_tree(root: Path) -> Folder:
    """Follows links, but for those that lead back up. A broken link counts as an image."""

    def read(path: str, real: str, above: tuple[str, ...]) -> Folder:
        folder, above = Folder(composed(os.path.basename(path))), (*above, real)
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                target = os.path.realpath(entry)
                if not any(Path(each).is_relative_to(target) for each in above):
                    inner = read(entry.path, target, above)
                    if inner.images or inner.folders:
                        folder.folders.append(inner)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                folder.images.append(entry.path)
        return folder

    return read(str(root), os.path.realpath(root), ())


def image_files(root: Path) -> list[Path]:
    """Every image file under `root`, sorted, without hidden and system files."""
    return [Path(path) for _, path in sorted(read_tree(root).all_images())]


def scan_folder(root: Path) -> tuple[list[Sample], list[str]]:
    """A user's own folder: its samples, and warnings."""
    tree = read_tree(root)
    if not (tree.images or tree.folders):
        raise UserError(f"{root} holds no images. Arrange them as DOMAIN/CLASS/IMAGE in it.")
    levels = tree.unwrapped()
    domains = {folder.name: folder for folder in levels[-1].folders if folder.folders}
    if len(domains) < 2:
        raise UserError(
            f"{root} is not arranged as DOMAIN/CLASS/IMAGE with two or more domains: an image lies "
            f"at {next(tree.all_images())[0]}. Name the folder that holds the domains, or list the "
            "images in a manifest with the columns path, label and domain."
        )
    samples, warnings = scan_domains(domains)
    loose = [path for level in levels for path in level.images]
    loose += [path for each in levels[-1].folders if not each.folders for path in each.images]
    return samples, _left_out(loose, root) + warnings


def scan_domains(domains: Mapping[str, Folder]) -> tuple[list[Sample], list[str]]:
    deepest = {name: _class_names(folder.unwrapped()[-1]) for name, folder in domains.items()}
    samples, warnings, nested = [], [], []
    for domain, folder in domains.items():
        # A lone subfolder is a wrapper, unless other domains know it as a class.
        known = set().union(*(names for other, names in deepest.items() if other != domain))
        levels = folder.unwrapped()
        depth = max(range(len(levels)), key=lambda i: (len(_class_names(levels[i]) & known), i))
        for label in _class_folders(levels[depth]):
            samples += [Sample(domain, label.name, key, path) for key, path in label.all_images()]
            if len(label.unwrapped()[-1].folders) > 1:
                nested.append(f"{domain}/{label.name}")
        above = levels[: depth + 1] + _parts(levels[depth])
        if loose := [path for level in above for path in level.images]:
            warnings += _left_out(loose, Path(loose[0]).parent.parent)
    if nested:
        warnings.append(f"Subfolders of {some(nested, 3)} count as part of those classes.")
    return samples, warnings


def _parts(folder: Folder) -> list[Folder]:
    """A domain that comes split into train, val and so on is read whole, and split afresh."""
    if not all(each.name.lower() in _PARTS and each.folders for each in folder.folders):
        return []
    # Dassl's `full` repeats `train` and `crossval`.
    repeats = {"train", "crossval"} <= {each.name.lower() for each in folder.folders}
    unwanted = {"full"} if repeats else set()
    if not repeats and any(each.name.lower() == "full" for each in folder.folders):
        unwanted = {"train", "crossval"}
    return [each for each in folder.folders if each.name.lower() not in unwanted]


def _class_folders(folder: Folder) -> list[Folder]:
    parts = [part.unwrapped()[-1] for part in _parts(folder)]
    return [label for part in parts or [folder] for label in part.folders]


def _class_names(folder: Folder) -> set[str]:
    return {label.name for label in _class_folders(folder)}


def _left_out(paths: list[str], root: Path) -> list[str]:
    if not paths:
        return []
    names = some((composed(os.path.relpath(path, root)) for path in paths), 3)
    return [f"{len(paths):,} image(s) outside any class folder are left out: {names}."]
