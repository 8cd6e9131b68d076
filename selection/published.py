"""Published figures: those of Ye et al., NeurIPS 2021 (arXiv 2106.04496), and others' baselines."""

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


@dataclass(frozen=True)
class PublishedFigure:
    """One algorithm's accuracy in percent, on one target or averaged over all."""

    algorithm: str
    criterion: str  # empty where no criterion of ours made the choice
    target: str
    accuracy: float
    citation: str
    remark: str = ""


AVERAGE = "avg"
COLORED_MNIST = "ColoredMNIST"
COLORED_TARGET = "-90%"
_DOMAINBED = "Gulrajani and Lopez-Paz 2021"
_ARJOVSKY = "Arjovsky et al. 2019"
_TUNED_ON_TARGET = "approximate; settings chosen on this target"


def _averages(erm: float, coral: float, swad: float) -> list[PublishedFigure]:
    return [
        PublishedFigure("ERM", "val", AVERAGE, erm, _DOMAINBED),
        PublishedFigure("CORAL", "val", AVERAGE, coral, _DOMAINBED),
        PublishedFigure("ERM+swad", "val", AVERAGE, swad, "Cha et al. 2021"),
    ]


# For each data set: its domains, and the figures.
_BY_ALGORITHM = {
    "PACS": ({*"ACPS"}, _averages(85.5, 86.2, 88.1)),
    "VLCS": ({*"CLSV"}, _averages(77.5, 78.8, 79.1)),
    "OfficeHome": ({*"ACPR"}, _averages(66.5, 68.7, 70.6)),
    COLORED_MNIST: (
        {"+90%", "+80%", COLORED_TARGET},
        [
            PublishedFigure("ERM", "val", AVERAGE, 51.5, _DOMAINBED),
            PublishedFigure("ERM", "", COLORED_TARGET, 17, _ARJOVSKY, _TUNED_ON_TARGET),
            PublishedFigure("IRM", "", COLORED_TARGET, 67, _ARJOVSKY, _TUNED_ON_TARGET),
            PublishedFigure("IRM", "val", COLORED_TARGET, 10.2, _DOMAINBED, "chosen by val"),
            PublishedFigure("IRM", "oracle", COLORED_TARGET, 58.5, _DOMAINBED, "chosen by oracle"),
        ],
    ),
}
_ROTATED_MNIST = [PublishedFigure("ERM", "val", AVERAGE, 98.0, _DOMAINBED)]


def published_figures(study: Study) -> list[PublishedFigure]:
    if study.dataset == "RotatedMNIST" and len(study.short_names) == 6:
        return _ROTATED_MNIST
    domains, figures = _BY_ALGORITHM.get(study.dataset, (set(), []))
    return figures if domains == set(study.short_names) else []
