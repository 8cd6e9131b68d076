"""Read per-domain image lists, with lines such as `north/0.png 1`, as JiGen and Dassl have.

Those are two public code bases for domain generalisation. They keep PACS in a folder `kfold`, and
put that word in the lists' names too.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.data.dataset import Sample
from benchmark.data.folders import IMAGE_SUFFIXES
from benchmark.data.manifest import PathResolver
from benchmark.data.names import ColumnNames, is_split, to_nfc

_PATH_AND_CLASS = re.compile(
    rf"(?i)\s*(.+(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))[\s,]+(\d+)\s*"
)


# A folder is tested as the root on about this many of the listed paths.
_PATHS_TO_TRY = 20


def image_lists(folder: Path) -> list[Path]:
    """Return the folder's text files whose first line is an image's path and a class number."""

    def is_list(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return bool(_PATH_AND_CLASS.fullmatch(file.readline(4096)))

    return [each for each in sorted(folder.glob("[!.]*.txt")) if each.is_file() and is_list(each)]


def read_lists(folder: Path, names: ColumnNames) -> list[Sample]:
    """Read the samples, merging each domain's lists for training, validation and testing.

    Of the user's settings in `names`, only `encoding` and `image_root` apply.
    """
    listed: dict[tuple[str, str], int] = {}  # the class number of each (domain, image's path)
    for path in image_lists(folder):
        words = re.split(r"(?<=[_ .-])", path.stem)
        domain = "".join(x for x in words if not (is_split(x) or x.startswith("kfold")))
        text = path.read_text(names.encoding or "utf-8-sig", "surrogateescape")
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            if not (match := _PATH_AND_CLASS.fullmatch(line)):
                raise UserError(
                    f"{path}, line {number}: expected a file's path and a class number. Fix the "
                    "line."
                )
            key = to_nfc(domain.strip("_ .-") or path.stem), match[1]
            if listed.setdefault(key, int(match[2])) != int(match[2]):
                raise UserError(f"{path}, line {number}: {match[1]} has two classes. Keep one.")
    files = _resolve_paths(folder, names, [file for _, file in listed])
    classes = _name_classes(listed)
    return [
        # The third field is the key that orders a class's samples.
        Sample(domain, classes[domain, number], to_nfc(os.path.basename(file)), file)
        for ((domain, _), number), file in zip(listed.items(), files, strict=True)
    ]


def _resolve_paths(folder: Path, names: ColumnNames, listed_paths: list[str]) -> list[str]:
    """Resolve the listed paths from `image_root`, or from the first usual folder that works."""
    usual_roots = (place / x for place in (folder, folder.parent) for x in ("", "images", "kfold"))
    for root in [user_path(names.image_root)] if names.image_root else usual_roots:
        sample = listed_paths[:: len(listed_paths) // _PATHS_TO_TRY + 1]
        if any(map(os.path.exists, PathResolver(root).locate(sample))):
            return PathResolver(root).locate(listed_paths)
    raise UserError(
        f"The files that {folder} lists are not there, such as {listed_paths[0]}. Set "
        "image_root=DIR to the folder where their paths start."
    )


def _name_classes(listed: dict[tuple[str, str], int]) -> dict[tuple[str, int], str]:
    """Name each (domain, class number) after its folder if these pair up, or by its number."""
    folders: dict[tuple[str, int], set[str]] = defaultdict(set)
    numbers: dict[str, set[int]] = defaultdict(set)
    for (domain, file), number in listed.items():
        folders[domain, number].add(to_nfc(Path(file.replace("\\", "/")).parent.name))
        numbers[domain].add(number)
    named = {
        key: min(folder_names) for key, folder_names in folders.items() if len(folder_names) == 1
    }
    if len({(domain, name) for (domain, _), name in named.items()}) == len(folders):
        return named
    for domain, used in numbers.items():
        if 0 in used and {number + 1 for number in used} in numbers.values():
            raise UserError(
                f"The list of '{domain}' counts its classes from 0, and another from 1. Number the "
                "classes in the same way in every list."
            )
    return {(domain, number): str(number) for domain, number in folders}
