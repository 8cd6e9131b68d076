"""The figures and the protocol published by Ye et al., NeurIPS 2021 (arXiv 2106.04496)."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmark.store.candidates import Study

CITATION = "Ye et al. 2021"
PRESET = "paper"
BACKBONE = "torchvision/resnet50"
# For each target: the grid's settings, times five seeds, times two checkpoints.
POOL_BY_ALGORITHM = {"ERM": 20, "IRM": 20, "GroupDRO": 40, "Mixup": 40, "CORAL": 80}
POOL_SIZE = sum(POOL_BY_ALGORITHM.values())


@dataclass(frozen=True)
class PublishedRow:
    """In percent, as printed: the averages are the authors' own, not computed again."""

    criterion: str
    accuracies: dict[str, float]
    average: float
    gain: float | None = None


PUBLISHED = {
    "PACS": [
        PublishedRow("val", {"A": 85.20, "C": 80.42, "P": 96.17, "S": 77.86}, 84.91),
        PublishedRow("variation", {"A": 88.72, "C": 81.74, "P": 96.83, "S": 79.00}, 86.57, 1.66),
    ],
    "OfficeHome": [
        PublishedRow("val", {"A": 61.85, "C": 55.56, "P": 74.72, "R": 76.25}, 67.09),
        PublishedRow("variation", {"A": 65.76, "C": 55.07, "P": 75.20, "R": 76.31}, 68.09, 1.00),
    ],
    "VLCS": [
        PublishedRow("val", {"C": 97.46, "L": 64.83, "S": 69.50, "V": 70.97}, 75.69),
        PublishedRow("variation", {"C": 97.81, "L": 66.98, "S": 69.50, "V": 70.97}, 76.32, 0.63),
    ],
}


def published_rows(study: Study) -> list[PublishedRow]:
    """None for a data set that shares only its name with a published one."""
    rows = PUBLISHED.get(study.dataset, [])
    return [row for row in rows if set(row.accuracies) == set(study.short_names)]


def protocol_differences(study: Study, pools: Mapping[str, Mapping[str, int]]) -> list[str]:
    """How a study departs from the published protocol.

    `pools` counts the candidates of each algorithm, for each target.
    """
    differences = [
        f"{setting} {ours}, not {theirs}"
        for setting, ours, theirs in (
            ("preset", study.preset, PRESET),
            ("backbone", study.backbone, BACKBONE),
            ("weights", study.weights or "unknown", "pretrained"),
            ("search", study.search, "grid"),
            ("target split", study.reported_split, "whole"),
        )
        if ours != theirs
    ]
    if study.protocol:
        differences.append(f"changed settings ({', '.join(sorted(study.protocol))})")
    if any(pools.get(target) != POOL_BY_ALGORITHM for target in study.short_names):
        differences.append(f"a pool other than the published grid's {POOL_SIZE} for each target")
    return differences
