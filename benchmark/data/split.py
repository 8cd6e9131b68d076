"""DomainBed's split of each domain into training and validation samples."""

from dataclasses import dataclass

import numpy as np

from algorithms.seeding import seed_hash
from benchmark.data.dataset import Dataset

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    """Rows of the data set, in a shuffled order that evaluation keeps."""

    train: np.ndarray
    validation: np.ndarray


def split_domains(dataset: Dataset, seed: int, stratify: bool = False) -> list[Split]:
    splits = []
    for domain in range(len(dataset.domains)):
        rows = np.random.RandomState(seed_hash(seed, domain)).permutation(dataset.rows_of(domain))
        cut = int(VALIDATION_SHARE * len(rows))
        splits.append(Split(train=rows[cut:], validation=rows[:cut]))
    return splits
