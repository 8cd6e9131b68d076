"""Algorithms across data sets, as papers print them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from selection.criteria import Criterion
from selection.report.algorithms import AlgorithmRow, Average, paired
from selection.report.naming import algorithm_labels, setup_of
from selection.report.summary import Summary
from selection.statistics import Estimate


@dataclass(frozen=True)
class AcrossRow:
    algorithm: str
    label: str
    by_dataset: dict[str, AlgorithmRow]
    overall: Average | None  # None unless every data set has a figure
    difference: Estimate | None  # from the baseline's


@dataclass(frozen=True)
class AcrossTable:
    criterion: Criterion
    rows: list[AcrossRow]
    baseline: str | None


def side_by_side(summaries: Sequence[Summary]) -> list[list[Summary]]:
    """The studies of each table. A data set enters an average once, so its setups go apart."""
    studies = [each for each in summaries if each.has_targets]
    are_distinct = len({each.table.study.dataset for each in studies}) == len(studies)
    groups: dict[tuple[str, int], list[Summary]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for each in studies:
        study = each.table.study
        setup = "" if are_distinct else setup_of(study)
        groups[setup, seen[setup, study.dataset]].append(each)
        seen[setup, study.dataset] += 1
    return list(groups.values())


def across(studies: Sequence[Summary], only: Collection[str] | None = None) -> list[AcrossTable]:
    """A table for each criterion that picks, or for those named."""
    found: dict[Criterion, dict[str, dict[str, AlgorithmRow]]] = {}
    for each in studies:
        for table in each.by_algorithm(only):
            rows = found.setdefault(table.criterion, defaultdict(dict))
            for row in table.rows:
                rows[row.algorithm][each.table.study.dataset] = row
    baseline = next(filter(None, (each.algorithm_pools.baseline for each in studies)), "")
    datasets = [each.table.study.dataset for each in studies]
    return [_table(criterion, rows, datasets, baseline) for criterion, rows in found.items()]


def _table(
    criterion: Criterion,
    found: dict[str, dict[str, AlgorithmRow]],
    datasets: list[str],
    baseline: str,
) -> AcrossTable:
    labels = algorithm_labels(found)
    overall = {
        name: Average.of([own[each].overall if each in own else None for each in datasets])
        for name, own in found.items()
    }
    rows = [
        AcrossRow(x, labels[x], own, overall[x], paired(overall[x], overall.get(baseline)))
        for x, own in found.items()
    ]
    return AcrossTable(criterion, rows, labels.get(baseline))
