"""WILDS's image sets (Koh et al. 2021), from the folders that its package downloads.

In the names of its splits, `id` means in distribution: from the training domains. A card's `wilds`
is the set's name there, its first of `folders` is the download's folder, and `by_hand` says how to
fetch it.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError, describe_error
from benchmark.data.cards import DatasetCard
from benchmark.data.dataset import Sample

# iWildCam's training cameras are pooled into this many domains.
_N_SOURCE_DOMAINS = 4
# Each of its out-of-distribution splits becomes one domain.
_UNSEEN_DOMAINS = {"val": "oodval", "test": "oodtest"}


def _camelyon17(row: Any) -> Sample:
    """Convert a row of Camelyon17's metadata to a sample.

    `center` is the hospital, `node` is the lymph node on the slide, and split "1" is validation.
    The file is both the sample's sorting key and its path.
    """
    slide = f"patient_{row.patient}_node_{row.node}"
    file = f"patches/{slide}/patch_{slide}_x_{row.x_coord}_y_{row.y_coord}.png"
    label = {"0": "normal", "1": "tumor"}[row.tumor]
    return Sample(f"hospital_{row.center}", label, file, file, is_validation=row.split == "1")


def _iwildcam(row: Any) -> Sample | None:
    """Convert a row of iWildCam's metadata to a sample, or to None for the `id_test` split.

    Training has 243 cameras, too many for each to be in every batch, so they are pooled.
    """
    if row.split == "id_test":
        return None
    is_source = row.split in ("train", "id_val")
    file = f"train/{row.filename}"
    # `location_remapped` numbers the cameras, and `y` the species.
    domain = (
        f"cameras_{int(row.location_remapped) % _N_SOURCE_DOMAINS}"
        if is_source
        else _UNSEEN_DOMAINS[row.split]
    )
    return Sample(domain, f"{int(row.y):03}", file, file, is_validation=row.split == "id_val")


_READERS: dict[str, Callable[[Any], Sample | None]] = {
    "camelyon17": _camelyon17,
    "iwildcam": _iwildcam,
}


def wilds_folder(card: DatasetCard, data_dir: Path) -> Path | None:
    """Return the folder that holds the data set's metadata.csv, or None if there is none."""
    places = [data_dir / card.folders[0]]
    if data_dir.name == card.folders[0]:
        places.append(data_dir)
    return next((place for place in places if (place / "metadata.csv").is_file()), None)


def read_wilds(card: DatasetCard, data_dir: Path) -> list[Sample]:
    if not (root := wilds_folder(card, data_dir)):
        raise UserError(f"{data_dir} has no {card.folders[0]}/metadata.csv. {card.by_hand}.")
    try:
        rows = pd.read_csv(root / "metadata.csv", dtype=str).itertuples()
        samples = filter(None, map(_READERS[card.wilds], rows))
        return [replace(sample, path=str(root / sample.path)) for sample in samples]
    except (AttributeError, KeyError, ValueError) as error:
        raise UserError(
            f"{root}/metadata.csv is not in the format of WILDS ({describe_error(error)}). "
            "Download the set again."
        ) from None
