"""The few small images that a study's page shows, as JPEG, by their row in the data set."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmark.store.files import DamagedFileError, read_arrays, write_arrays
from benchmark.store.studies import StudyFolder


def _path(folder: StudyFolder) -> Path:
    return folder.path / "thumbnails.safetensors"


def has_thumbnails(folder: StudyFolder) -> bool:
    return _path(folder).exists()


def write_thumbnails(folder: StudyFolder, images: Mapping[int, bytes]) -> None:
    write_arrays(_path(folder), {str(row): np.frombuffer(x, np.uint8) for row, x in images.items()})


def read_thumbnails(folder: StudyFolder) -> dict[int, bytes]:
    try:
        return {int(row): each.tobytes() for row, each in read_arrays(_path(folder)).items()}
    except (FileNotFoundError, DamagedFileError):
        return {}


def remove_thumbnails(folder: StudyFolder) -> None:
    _path(folder).unlink(missing_ok=True)
