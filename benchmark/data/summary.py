"""What a person should know of a data set before training on it."""

from collections import defaultdict
from typing import Any

from benchmark.common.console import aligned
from benchmark.data.dataset import Dataset
from benchmark.data.leaks import leaks_of, spanning

# Under this, a cell expects fewer than two validation samples.
SMALL_CELL = 10
_MOST_LINES = 20


def summarise(dataset: Dataset) -> dict[str, Any]:
    counts = dataset.counts()
    return {
        "dataset": dataset.name,
        "fingerprint": dataset.fingerprint,
        "samples": len(dataset),
        "counts": counts,
        "small_cells": [
            {"domain": domain, "class": label, "count": count}
            for domain, row in counts.items()
            for label, count in row.items()
            if count < SMALL_CELL
        ],
        "unreadable": [{"path": path, "reason": why} for path, why in dataset.skipped.items()],
        "duplicates": _duplicates(dataset),
        "warnings": [*dataset.warnings, *leaks_of(dataset)],
    }


def _duplicates(dataset: Dataset) -> list[list[str]]:
    """Sets of identical samples that lie in more than one domain."""
    contents, sets = dataset.contents(), defaultdict(list)
    for row in spanning(contents, dataset.domain_ids):
        sets[contents[row]].append(dataset.paths[row] if dataset.paths else dataset.name_of(row))
    return list(sets.values())


def as_text(summary: dict[str, Any], noun: str) -> str:
    counts = summary["counts"]
    classes = list(next(iter(counts.values())))
    small = [f"{c['domain']} / {c['class']}: {c['count']}" for c in summary["small_cells"]]
    unreadable = [f"{file['path']}: {file['reason']}" for file in summary["unreadable"]]
    duplicates = [
        " = ".join(paths[:3]) + " = …" * (len(paths) > 3) for paths in summary["duplicates"]
    ]
    lines = [
        f"{summary['dataset']}: {summary['samples']:,} {noun}s, {len(counts)} domains, "
        f"{len(classes)} classes (fingerprint {summary['fingerprint']})",
        "",
        _table(counts, classes),
        "",
        *_section(f"Cells with under {SMALL_CELL} {noun}s", small),
        *_section("Unreadable files, which are not counted", unreadable),
        *_section(f"Sets of identical {noun}s across domains", duplicates),
    ]
    return "\n".join(lines)


def _table(counts: dict[str, dict[str, int]], classes: list[str]) -> str:
    """A row for each class, since classes outnumber domains."""
    numbers = [[row[label] for row in counts.values()] for label in classes]
    numbers.append([sum(row.values()) for row in counts.values()])
    *rows, total = [
        [label, *(f"{n:,}" for n in (*row, sum(row)))]
        for label, row in zip([*classes, "total"], numbers, strict=True)
    ]
    return aligned(["class", *counts, "total"], [rows, [total]], "l" + "r" * (len(counts) + 1))


def _section(title: str, items: list[str], most: int = _MOST_LINES) -> list[str]:
    rest = [f"  and {len(items) - most:,} more, which --json lists"] if len(items) > most else []
    return [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items[:most]), *rest]
