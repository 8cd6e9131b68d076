"""The domains that a sweep trains on and holds out, and checks that their splits are usable."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from benchmark.common.errors import UserError, join_first_few, suggest
from benchmark.config import Protocol
from benchmark.data.dataset import Dataset
from benchmark.data.leaks import check_target_is_unseen, find_leaks, rows_on_both_sides
from benchmark.store.naming import NO_TARGET, Trial
from sweeps.schema import SweepConfig

if TYPE_CHECKING:  # That module imports torch, which a blend on a table does not need.
    from benchmark.data.split import Split

# The target, and a second held-out domain or "". One run serves a pair in both roles.
Unseen = tuple[str, str]
_FEW_VALIDATION_SAMPLES, _MOST_HELD_OUT = 50, 12


def _short_name(wanted: str, dataset: Dataset, *also: str) -> str:
    """Return the short name of the domain that the user named, or raise UserError with a hint."""
    names = short_names_by_spelling(
        dataset.domains, dataset.short_names, (*dataset.short_names, *also)
    )
    short_name = find_target(wanted, names)
    if short_name is None:
        hint = suggest(wanted, names)
        if any("," in name for name in dataset.domains):
            hint += " Put a name that has a comma in double quotes."
        if "+" in wanted or "[" in wanted:
            hint += " To hold several out together, name the others in sources=[…]."
        raise UserError(f"{dataset.name} has no domain '{wanted}'. {hint}")
    return short_name


def sources_of(config: SweepConfig, dataset: Dataset) -> list[str]:
    """Return the source domains' short names, or an empty list if all domains are sources.

    They are in the data set's order and spelling, because they enter run names.
    """
    wanted = {_short_name(each, dataset) for each in config.sources}
    sources = [name for name in dataset.short_names if name in wanted]
    return sources if len(sources) < len(dataset.short_names) else []


def is_stratified(config: SweepConfig, dataset: Dataset) -> bool:
    """Return whether the validation split is stratified by class.

    By default it is, with two exceptions. A public set keeps DomainBed's split. And a group that
    spans several domains must be on the same side of the split in all of them.
    """
    if config.stratify is not None:
        return config.stratify
    groups = dataset.groups
    return not (
        dataset.is_public
        or (groups is not None and len(rows_on_both_sides(groups, dataset.domain_ids)))
    )


def unseen_sets(
    config: SweepConfig, sources: Sequence[str], dataset: Dataset, is_for_deploying: bool
) -> list[Unseen]:
    """Return each (target, second held-out domain) pair that the sweep trains without.

    For deployment, each source is left out in turn (or only some, if there are many), and then none
    is.
    """
    names = dataset.short_names
    if NO_TARGET in names:
        raise UserError(f"No domain may be called '{NO_TARGET}', which means no target. Rename it.")
    wanted = config.targets or [name for name in names if name not in sources]
    if dataset.is_in_time and not config.targets:  # The first period has none before it.
        wanted = [name for name in wanted if name != names[0]]
    if is_for_deploying:
        # The first period of a time series can't be held out, and neither can a lone source.
        usable = [*(sources or names)][dataset.is_in_time :] * (len(sources or names) > 1)
        spaced = usable[:: math.ceil(len(usable) / _MOST_HELD_OUT) or 1]
        wanted = [
            *([name_given for name_given in config.targets if name_given != NO_TARGET] or spaced),
            NO_TARGET,
        ]
    targets = dict.fromkeys(_short_name(each, dataset, NO_TARGET) for each in wanted)
    sets = [(target, "") for target in targets]
    validation_domains = sources or names
    if config.leave_one_out:
        sets += [
            (first, second)
            for index, first in enumerate(names)
            for second in names[index + 1 :]
            if (first in targets and second in validation_domains)
            or (second in targets and first in validation_domains)
        ]
    return sets


def check_splits(
    protocol: Protocol,
    smallest_cell: int,
    dataset: Dataset,
    trials: Sequence[Trial],
    sets: Sequence[Unseen],
) -> list[str]:
    """Raise now the errors that every job would hit after training, and return warnings."""
    from benchmark.data.split import split_domains, validation_share

    draws = dict.fromkeys((trial.seed, validation_share(trial.hparams)) for trial in trials)
    splits = {
        (seed, share): split_domains(dataset, seed, protocol.stratify, share)
        for seed, share in draws
    }
    sources = {unseen: protocol.source_indices(dataset.short_names, unseen) for unseen in sets}
    for each in splits.values():
        _check_sources(dataset, each, sources, smallest_cell)
    for (target, _), source_ids in sources.items():
        if target != NO_TARGET and not dataset.is_public:
            check_target_is_unseen(dataset, dataset.short_names.index(target), source_ids)
    all_source_ids = sorted(set().union(*sources.values()))
    return [
        *find_leaks(dataset, list(splits.values())),
        *_warn_of_small_validation(dataset, next(iter(splits.values())), all_source_ids),
        *_warn_of_unvalidated_classes(dataset, splits, all_source_ids, protocol.stratify),
    ]


def _warn_of_small_validation(
    dataset: Dataset, splits: list[Split], sources: list[int]
) -> list[str]:
    """Return a warning if the smallest source validation split has very few samples."""
    size, name = min((len(splits[each].validation), dataset.domains[each]) for each in sources)
    if size >= _FEW_VALIDATION_SAMPLES:
        return []
    return [f"Validation is coarse: the split of '{name}' has only {size} {dataset.noun}(s)."]


def _warn_of_unvalidated_classes(
    dataset: Dataset,
    splits: Mapping[tuple[int, float], list[Split]],
    sources: list[int],
    stratify: bool,
) -> list[str]:
    """Return a warning if a validation split lacks a class that its training split has."""

    def lacking(split: Split) -> list[str]:
        missing = np.setdiff1d(dataset.labels[split.train], dataset.labels[split.validation])
        return [dataset.classes[label] for label in missing]

    gaps = [
        f"'{dataset.domains[domain]}' has no {join_first_few(classes, 3)} with seed {seed}"
        for (seed, _), each in splits.items()
        for domain in sources
        if (classes := lacking(each[domain]))
    ]
    if not gaps:
        return []
    remedy = "Add samples or groups of it" if stratify else "Set stratify=true"
    return [
        f"{len(gaps):,} validation split(s) lack a class, so errors on it go unseen: "
        f"{join_first_few(gaps, 3)}. {remedy}."
    ]


def _check_sources(
    dataset: Dataset, splits: list[Split], sources: Mapping[Unseen, list[int]], smallest: int
) -> None:
    """Raise UserError if the sources are too few or too small to train or measure variation."""
    for name, split in zip(dataset.domains, splits, strict=True):
        if not (len(split.train) and len(split.validation)):
            raise UserError(
                f"The domain '{name}' has too few samples or groups to split into training "
                "and validation. Add some, or remove the domain."
            )
    counts = [
        np.bincount(dataset.labels[each.train], minlength=len(dataset.classes)) for each in splits
    ]
    usable = np.array(counts) >= smallest
    for unseen, source_ids in sources.items():
        without = " and ".join(name for name in unseen if name in dataset.short_names)
        if not source_ids:
            on_all = "run `shiftbed sweep` with targets=[none] to train on all, and export"
            remedy = "set leave_one_out=false" if unseen[1] else on_all
            raise UserError(
                f"{dataset.name} has nothing to train on without {without}. Add a source domain, "
                f"or {remedy}."
            )
        if len(source_ids) > 1 and usable[source_ids].sum(axis=0).max() < 2:
            raise UserError(
                f"No class has {smallest} training samples in each of two source domains"
                f"{' without ' + without if without else ''}, so variation can't be measured. "
                f"Add {dataset.noun}s, or lower scoring.min_cell_size."
            )


def short_names_by_spelling(
    domains: Sequence[str], short_names: Sequence[str], targets: Iterable[str]
) -> dict[str, str]:
    """Return a map from each domain's full name, and from each of `targets`, to its short name."""
    return {**dict(zip(domains, short_names, strict=True)), **{each: each for each in targets}}


def find_target(wanted: str, names: dict[str, str]) -> str | None:
    """Return the short name for `wanted`, ignoring case if nothing matches exactly; else None."""
    return names.get(wanted) or {name.lower(): names[name] for name in names}.get(wanted.lower())
