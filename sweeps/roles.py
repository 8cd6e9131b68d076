"""Which domains a sweep trains on and holds out, and whether their splits can serve."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from benchmark.common.errors import UserError, some, suggest
from benchmark.config import Protocol
from benchmark.data.dataset import Dataset
from benchmark.data.leaks import check_unseen, leaks_of, spanning
from benchmark.store.naming import NO_TARGET, Trial
from sweeps.schema import SweepConfig

if TYPE_CHECKING:  # Splitting brings torch, which a table's blend does without.
    from benchmark.data.split import Split

# The target, and a second held-out domain or "". One run serves a pair in both roles.
Unseen = tuple[str, str]
_FEW_VALIDATION_SAMPLES, _MOST_HELD_OUT = 50, 12


def _short_name(wanted: str, dataset: Dataset, *also: str) -> str:
    names = spellings(dataset.domains, dataset.short_names, (*dataset.short_names, *also))
    found = find_target(wanted, names)
    if found is None:
        hint = suggest(wanted, names)
        if any("," in name for name in dataset.domains):
            hint += " Put a name that has a comma in double quotes."
        if "+" in wanted or "[" in wanted:
            hint += " To hold several out together, name the others in sources=[…]."
        raise UserError(f"{dataset.name} has no domain '{wanted}'. {hint}")
    return found


def sources_of(config: SweepConfig, dataset: Dataset) -> list[str]:
    """In one spelling and order, since they enter names. Empty for all."""
    wanted = {_short_name(each, dataset) for each in config.sources}
    found = [name for name in dataset.short_names if name in wanted]
    return found if len(found) < len(dataset.short_names) else []


def stratifies(config: SweepConfig, dataset: Dataset) -> bool:
    """A public set keeps DomainBed's split, and a group in several domains has one side in all."""
    if config.stratify is not None:
        return config.stratify
    groups = dataset.groups
    return not (
        dataset.is_public or (groups is not None and len(spanning(groups, dataset.domain_ids)))
    )


def unseen_sets(
    config: SweepConfig, sources: Sequence[str], dataset: Dataset, is_for_deploying: bool
) -> list[Unseen]:
    """Deploying leaves out each source in turn, or some of many, and then none."""
    names = dataset.short_names
    if NO_TARGET in names:
        raise UserError(f"No domain may be called '{NO_TARGET}', which means no target. Rename it.")
    wanted = config.targets or [name for name in names if name not in sources]
    if dataset.is_in_time and not config.targets:  # The first period has none before it.
        wanted = [name for name in wanted if name != names[0]]
    if is_for_deploying:
        usable = [*(sources or names)][dataset.is_in_time :] * (len(sources or names) > 1)
        spaced = usable[:: math.ceil(len(usable) / _MOST_HELD_OUT) or 1]
        wanted = [*([x for x in config.targets if x != NO_TARGET] or spaced), NO_TARGET]
    targets = dict.fromkeys(_short_name(each, dataset, NO_TARGET) for each in wanted)
    sets = [(target, "") for target in targets]
    checks = sources or names
    if config.leave_one_out:
        sets += [
            (first, second)
            for index, first in enumerate(names)
            for second in names[index + 1 :]
            if (first in targets and second in checks) or (second in targets and first in checks)
        ]
    return sets


def check_splits(
    protocol: Protocol,
    smallest_cell: int,
    dataset: Dataset,
    trials: Sequence[Trial],
    sets: Sequence[Unseen],
) -> list[str]:
    """Refuses now what every job would refuse after training, and returns warnings."""
    from benchmark.data.split import split_domains, validation_share

    draws = dict.fromkeys((trial.seed, validation_share(trial.hparams)) for trial in trials)
    splits = {
        (seed, share): split_domains(dataset, seed, protocol.stratify, share)
        for seed, share in draws
    }
    sources = {unseen: protocol.sources_among(dataset.short_names, unseen) for unseen in sets}
    for each in splits.values():
        _check_sources(dataset, each, sources, smallest_cell)
    for (target, _), own in sources.items():
        if target != NO_TARGET and not dataset.is_public:
            check_unseen(dataset, dataset.short_names.index(target), own)
    ever = sorted(set().union(*sources.values()))
    return [
        *leaks_of(dataset, list(splits.values())),
        *_thin_validation(dataset, next(iter(splits.values())), ever),
        *_unvalidated_classes(dataset, splits, ever, protocol.stratify),
    ]


def _thin_validation(dataset: Dataset, splits: list[Split], sources: list[int]) -> list[str]:
    size, name = min((len(splits[each].validation), dataset.domains[each]) for each in sources)
    if size >= _FEW_VALIDATION_SAMPLES:
        return []
    return [f"Validation is coarse: the split of '{name}' has only {size} {dataset.noun}(s)."]


def _unvalidated_classes(
    dataset: Dataset,
    splits: Mapping[tuple[int, float], list[Split]],
    sources: list[int],
    stratify: bool,
) -> list[str]:
    def lacking(split: Split) -> list[str]:
        found = np.setdiff1d(dataset.labels[split.train], dataset.labels[split.validation])
        return [dataset.classes[label] for label in found]

    gaps = [
        f"'{dataset.domains[domain]}' has no {some(classes, 3)} with seed {seed}"
        for (seed, _), each in splits.items()
        for domain in sources
        if (classes := lacking(each[domain]))
    ]
    if not gaps:
        return []
    remedy = "Add samples or groups of it" if stratify else "Set stratify=true"
    return [
        f"{len(gaps):,} validation split(s) lack a class, so errors on it go unseen: "
        f"{some(gaps, 3)}. {remedy}."
    ]


def _check_sources(
    dataset: Dataset, splits: list[Split], sources: Mapping[Unseen, list[int]], smallest: int
) -> None:
    for name, split in zip(dataset.domains, splits, strict=True):
        if not (len(split.train) and len(split.validation)):
            raise UserError(
                f"The domain '{name}' has too few samples or groups to split into training "
                "and validation. Add some, or remove the domain."
            )
    counts = [np.bincount(dataset.labels[x.train], minlength=len(dataset.classes)) for x in splits]
    usable = np.array(counts) >= smallest
    for unseen, own in sources.items():
        without = " and ".join(name for name in unseen if name in dataset.short_names)
        if not own:
            on_all = "run `shiftbed sweep` with targets=[none] to train on all, and export"
            remedy = "set leave_one_out=false" if unseen[1] else on_all
            raise UserError(
                f"{dataset.name} has nothing to train on without {without}. Add a source domain, "
                f"or {remedy}."
            )
        if len(own) > 1 and usable[own].sum(axis=0).max() < 2:
            raise UserError(
                f"No class has {smallest} training samples in each of two source domains"
                f"{' without ' + without if without else ''}, so variation can't be measured. "
                f"Add {dataset.noun}s, or lower scoring.min_cell_size."
            )


def spellings(
    domains: Sequence[str], short_names: Sequence[str], targets: Iterable[str]
) -> dict[str, str]:
    """From the domains' names, and from these targets themselves, to short names."""
    return {**dict(zip(domains, short_names, strict=True)), **{each: each for each in targets}}


def find_target(wanted: str, names: dict[str, str]) -> str | None:
    return names.get(wanted) or {name.lower(): names[name] for name in names}.get(wanted.lower())
