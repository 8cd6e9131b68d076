"""Image files in folders, read as DOMAIN/CLASS/IMAGE.

A *split* is a folder such as `train` or `val`. Names go through `to_nfc`, which gives accents the
same Unicode form on every system.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.common.errors import UserError, join_first_few
from benchmark.data.dataset import Sample
from benchmark.data.images import is_image
from benchmark.data.names import append_example_paths, is_split, to_nfc

# HEIC is listed so that such photos are named as unreadable, and not passed over in silence.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
# This matches the names of files that often lie beside images and are not samples.
NOTES = re.compile(
    r"(?is)(readme|licen[cs]e|copying|citation|makefile|icon\r|(md5|sha\d+)sums?)|.*\.(txt|md|rst"
    r"|[ct]sv|jsonl?|xml|xmp|ya?ml|toml|xlsx?|html?|log|db|ini|cfg|py|ipynb|sh|md5|sha\d+|lock)"
)
_SUFFIX = re.compile(r"(?i)\.[a-z][a-z0-9]{0,9}$|~$")
_UNSUPPORTED_FORMAT = "not an image in a supported format"


@dataclass
class Folder:
    """A node of a folder tree. Every node but the root has an image somewhere below it."""

    name: str
    images: list[str] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # files of other kinds, at any depth

    def all_images(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield (path relative to this folder, full path) for each image at any depth."""
        for path in self.images:
            yield prefix + to_nfc(os.path.basename(path)), path
        for folder in self.folders:
            yield from folder.all_images(f"{prefix}{folder.name}/")

    def single_child_chain(self) -> list["Folder"]:
        """Return this folder and its chain of only children, while they have subfolders."""
        if len(self.folders) == 1 and self.folders[0].folders:
            return [self, *self.folders[0].single_child_chain()]
        return [self]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def read_tree(root: Path, n_separate_levels: int = 2) -> Folder:
    """Read the tree of images under `root`.

    It follows links, except those that lead back up. A broken link counts as an image. A folder
    that several links lead to is read once below each folder of the top `n_separate_levels`.
    """
    seen: set[tuple[str, ...]] = set()

    def read(path: str, real: str, ancestors: tuple[str, ...]) -> Folder:
        folder = Folder(to_nfc(os.path.basename(path)))
        ancestors = (*ancestors, real)
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                real_inner = os.path.realpath(entry)
                visit = (real_inner, *Path(entry).relative_to(root).parts[:n_separate_levels])
                if visit not in seen and not any(
                    Path(x).is_relative_to(real_inner) for x in ancestors
                ):
                    seen.add(visit)
                    inner = read(entry.path, real_inner, ancestors)
                    folder.others += inner.others
                    if inner.images or inner.folders:
                        folder.folders.append(inner)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                folder.images.append(entry.path)
            elif not NOTES.fullmatch(entry.name):
                # Only files without a suffix are opened to see if they are images:
                # raw photos look like TIFFs, and backups are copies.
                is_sample = not _SUFFIX.search(entry.name) and is_image(entry.path)
                (folder.images if is_sample else folder.others).append(entry.path)
        return folder

    return read(str(root), os.path.realpath(root), ())


def image_files(root: Path) -> list[Path]:
    """Return every image file under `root`, sorted, without hidden and system files."""
    return [Path(path) for _, path in sorted(read_tree(root, n_separate_levels=0).all_images())]


@dataclass(frozen=True)
class ScanResult:
    """The samples found in a folder or a list, with warnings and the files that were left out."""

    samples: list[Sample]
    warnings: list[str]
    others: Mapping[str, str] = field(default_factory=dict)  # files of other kinds, with a reason


def scan_folder(root: Path) -> ScanResult:
    """Find the samples in a user's own folder, or raise a UserError about its layout."""
    tree = read_tree(root)
    format_warning = "".join(f" {warning}" for warning in _warn_of_other_formats(tree.others))
    if not (tree.images or tree.folders):
        raise UserError(
            f"{root} holds no images. Arrange them as DOMAIN/CLASS/IMAGE in it.{format_warning}"
        )
    top = tree.single_child_chain()[-1]
    notes = []
    if domains := _domains_inside_splits(top):
        splits = join_first_few(each.name for each in _split_folders(top) if each.folders)
        notes.append(
            f"The folders {splits} are taken for splits, and the folders in them for domains. Each "
            "domain's splits are merged, and it is split again."
        )
    else:
        domains = {folder.name: folder for folder in top.folders if folder.folders}
    if len(domains) < 2:
        raise UserError(
            f"{root} is not arranged as DOMAIN/CLASS/IMAGE with two or more domains: an image lies "
            f"at {next(tree.all_images())[0]}. Name the folder that holds the domains, or list the "
            f"images in a manifest with the columns path, label and domain.{format_warning}"
        )
    return scan_domains(domains, tree, notes)


def scan_domains(domains: Mapping[str, Folder], tree: Folder, notes: list[str]) -> ScanResult:
    """Collect the samples in the domains' class folders, and warn of all else in `tree`.

    `notes` are warnings that the caller already has.
    """
    classes_by_domain = {
        name: _class_names(folder.single_child_chain()[-1]) for name, folder in domains.items()
    }
    n_domains_with = Counter(label for names in classes_by_domain.values() for label in names)
    samples = []
    nested_classes = []
    duplicate_paths = set()
    for domain, folder in domains.items():
        # A lone subfolder is a wrapper, unless other domains know it as a class.
        levels = folder.single_child_chain()
        # For each level, count the class names that some other domain has too.
        own_names = classes_by_domain[domain]
        n_shared_classes = [
            sum(n_domains_with[name] > int(name in own_names) for name in _class_names(each))
            for each in levels
        ]
        level = levels[max(range(len(levels)), key=lambda depth: (n_shared_classes[depth], depth))]
        for label in _class_folders(level):
            # A sample's key is its path within its class's folder, by which it is ordered.
            samples += [Sample(domain, label.name, key, path) for key, path in label.all_images()]
            if len(label.single_child_chain()[-1].folders) > 1:
                nested_classes.append(f"{domain}/{label.name}")
        duplicate_paths |= {
            path for each in _duplicate_splits(level) for _, path in each.all_images()
        }
    used_paths = duplicate_paths | {sample.path for sample in samples}
    warnings = [*notes, *_warn_of_other_formats(tree.others)]
    if loose_images := [path for _, path in tree.all_images() if path not in used_paths]:
        unlabelled = "image(s) outside any domain's class folders are unlabelled, and left out."
        warnings.append(append_example_paths(f"{len(loose_images):,} {unlabelled}", loose_images))
    if nested_classes:
        warnings.append(
            f"Subfolders of {join_first_few(nested_classes, 3)} count as part of those classes."
        )
    return ScanResult(samples, warnings, dict.fromkeys(tree.others, _UNSUPPORTED_FORMAT))


def _split_folders(folder: Folder) -> list[Folder]:
    """Return the subfolders if they are splits, such as train and val, or an empty list.

    A single subfolder with such a name may be a class.
    """
    nested_splits = [each for each in folder.folders if each.folders and is_split(each.name)]
    n_split_names = sum(is_split(each.name) for each in folder.folders)
    with_classes = [each.name.lower() for each in nested_splits if len(each.folders) > 1]
    # A flat folder has no subfolders. Two of them beside `train` may be the classes bus and car.
    n_flat = sum(not each.folders for each in folder.folders)
    beside_one_flat = with_classes == ["train"] and n_flat == 1 and len(folder.folders) == 2
    # Either every subfolder is a split that holds classes, or several are named like splits.
    subfolders_are_splits = (nested_splits and n_split_names == len(folder.folders)) or (
        with_classes and n_split_names > 1
    )
    return folder.folders if subfolders_are_splits or beside_one_flat else []


def _duplicate_splits(folder: Folder) -> list[Folder]:
    """Return the splits that duplicate others: Dassl's `full` repeats `train` and `crossval`.

    Dassl is a library whose layout several public data sets follow.
    """
    names = {each.name.lower() for each in _split_folders(folder) if each.folders}
    halves = {"train", "crossval"}
    if halves <= names:
        unwanted = {"full"}
    elif "full" in names:
        unwanted = halves
    else:
        return []
    return [each for each in folder.folders if each.name.lower() in unwanted]


def _domains_inside_splits(top: Folder) -> dict[str, Folder]:
    """Rearrange SPLIT/DOMAIN/CLASS as DOMAIN/SPLIT/CLASS. Return {} for any other layout."""
    domains: dict[str, Folder] = {}
    for split in _split_folders(top):
        levels = [
            level for level in split.single_child_chain() if any(x.folders for x in level.folders)
        ]
        for inner in levels[-1].folders if levels else []:
            if inner.folders:
                domain = domains.setdefault(inner.name, Folder(inner.name))
                domain.folders.append(Folder(split.name, folders=inner.folders))
    # Domains have classes in common, which the subfolders of classes seldom do.
    n_domains_with = Counter(name for domain in domains.values() for name in _class_names(domain))
    return domains if sum(count > 1 for count in n_domains_with.values()) > 1 else {}


def _class_folders(folder: Folder) -> list[Folder]:
    """Return a domain's class folders, from all of its splits, since it is split afresh."""
    if not (splits := _split_folders(folder)):
        return folder.folders
    repeats = {each.name for each in _duplicate_splits(folder)}
    by_split = {x.name: x.single_child_chain()[-1].folders for x in splits if x.name not in repeats}
    main_split = max(
        by_split, key=lambda x: (len(by_split[x]) > 1, "train" in x.lower(), len(by_split[x]))
    )
    classes = {label.name for label in by_split[main_split]}
    # A split that has none of the classes, such as test/unknown, has no labels.
    labelled = (x for x in by_split.values() if len(classes) < 2 or classes & {y.name for y in x})
    return [label for part in labelled for label in part]


def _class_names(folder: Folder) -> set[str]:
    return {label.name for label in _class_folders(folder)}


def _warn_of_other_formats(paths: list[str]) -> list[str]:
    """Return a warning of files that are left out because of their format."""
    if not paths:
        return []
    matches = map(_SUFFIX.search, paths)
    suffixes = Counter(match[0].lower() if match else "without a suffix" for match in matches)
    counts = join_first_few((f"{count:,} {suffix}" for suffix, count in suffixes.most_common()), 3)
    warning = (
        f"{len(paths):,} file(s) in unsupported formats are left out. If they are samples, save "
        "them as PNG, TIFF or JPEG."
    )
    # A suffix may be a person's name, so these go on the second line, which is never stored.
    return [f"{append_example_paths(warning, paths)} (in all: {counts})"]
