"""An ensemble's metrics, with and without adaptation, from its members' stored predictions.

`Members` are the rows of a pool that a method chose, with their weights. Their `pool.sources` are
those rows without the target's columns.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from benchmark.common.console import progress_bar
from benchmark.common.files import digest
from benchmark.common.label_types import LabelType
from benchmark.store.candidates import FOLDER_COLUMN, CandidateTable, Study
from benchmark.store.files import DamagedFileError
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Predictions
from benchmark.store.studies import StudyFolder
from selection.methods import ADAPTED, ENSEMBLE, Members
from selection.metrics import ACCURACY, METRICS, Groups, Metric
from selection.predictions.reading import LabelledOutputs, NoPredictionsError, StoredCandidate
from selection.statistics import finite_mean
from selection.unlabelled import ADAPTATION_VERSION, estimated_accuracy, why_too_few

WeightedCandidates = dict[StoredCandidate, float]


def ensemble_key(members: Members, metric: Metric, study: Study) -> str:
    """Return the key under which a table stores this ensemble's results.

    It includes the validation loss, which distinguishes a run from a retraining of it.
    """
    columns = [members.pool[name].tolist() for name in ("run", "candidate", "val_loss")]
    if len(set(members.weights)) > 1:
        columns.append(members.weights.round(9).tolist())
    # A worst-group metric's name ends in ":COLUMN". This is the hash of that column's subgroups.
    groups = study.groups.get(metric.name.partition(":")[2])
    return digest([metric.name, groups, ADAPTATION_VERSION, sorted(zip(*columns, strict=True))])


def stored_members(members: Members) -> WeightedCandidates:
    """Return each member's stored candidate and weight, or {} if any run's folder is missing."""
    rows = members.pool.sources
    if FOLDER_COLUMN not in rows or rows[FOLDER_COLUMN].isna().any():
        return {}
    return dict(zip(map(StoredCandidate.of, rows.itertuples()), members.weights, strict=True))


def ensemble_results(
    table: CandidateTable, wanted: Iterable[tuple[Members, Metric]]
) -> dict[str, dict[str, Any]]:
    """Return each ensemble's results by key: from the table, or else computed from the runs."""
    results = {}
    # Metrics often agree on the members, whose files are then read once.
    to_read: dict[tuple[frozenset, str], dict[str, Metric]] = defaultdict(dict)
    for members, metric in wanted:
        key = ensemble_key(members, metric, table.study)
        if key in table.ensembles:
            results[key] = table.ensembles[key]
        elif len(members.pool) and (weighted := stored_members(members)):
            to_read[frozenset(weighted.items()), members.pool.first_value("target")][key] = metric
    with progress_bar(len(to_read), "Combining", "ensemble") as progress:
        for (pairs, target), metrics in to_read.items():
            weighted = dict(sorted(pairs, key=lambda pair: (pair[0].folder.name, pair[0].name)))
            # Files may have been deleted since the table was stored; the report names the gap.
            with suppress(NoPredictionsError, DamagedFileError, FileNotFoundError):
                predictions = EnsemblePredictions(weighted, table.study, target)
                results |= {key: predictions.scores(metric) for key, metric in metrics.items()}
            progress.update()
    return results


class RunningMean:
    """A running weighted mean of models' outputs on the same samples, held in one array."""

    samples: Predictions  # only for the samples' ids, labels and domains; the caller sets it

    def __init__(self, label_type: LabelType) -> None:
        self._label_type = label_type
        self._total: Any = 0.0
        self._weight = 0.0

    def add(self, logits: np.ndarray, weight: float) -> None:
        self._total = self._total + weight * self._label_type.outputs_from_logits(logits)
        self._weight = self._weight + weight

    @property
    def outputs(self) -> np.ndarray:
        return self._total / self._weight

    @property
    def logits(self) -> np.ndarray:
        return np.log(self.outputs + 1e-300)


def outputs_by_validation_split(
    members: WeightedCandidates, label_type: LabelType, elsewhere: Iterable[np.ndarray] = ()
) -> list[tuple[RunningMean, RunningMean]]:
    """Return, for each validation split, its members' mean outputs on it and on other samples.

    `elsewhere` gives each member's logits on the other samples. Members with different splits are
    averaged separately, because each has trained on the others' validation samples.
    """
    by_split: dict[bytes, tuple[RunningMean, RunningMean]] = defaultdict(
        lambda: (RunningMean(label_type), RunningMean(label_type))
    )
    for member, logits in zip_longest(members, elsewhere):
        # Any snapshot that this copy of the member caches is freed with it.
        validation = replace(member).read("validation")
        validation_mean, other_mean = by_split[validation.ids.tobytes()]
        validation_mean.samples = validation
        validation_mean.add(validation.logits, members[member])
        if logits is not None:
            other_mean.add(logits, members[member])
    return list(by_split.values())


def estimate_from_splits(by_split: Sequence[tuple[RunningMean, RunningMean]]) -> float:
    """Estimate the accuracy on the other samples, from the averages for each validation split."""
    return finite_mean(
        estimated_accuracy(validation.logits, validation.samples.labels, other.logits)
        for validation, other in by_split
    )


class EnsemblePredictions:
    """An ensemble's predictions on validation and on the target, with and without adaptation."""

    def __init__(self, members: WeightedCandidates, study: Study, target: str) -> None:
        self._study = study
        folder = next(iter(members)).folder
        # These are each sample's subgroups, from the folder of the run's study.
        self._groups: Groups = StudyFolder(folder.path.parents[1]).read_groups()
        self._plain = RunningMean(study.label_type)
        self._adapted = RunningMean(study.label_type)

        def on_target(member: StoredCandidate) -> np.ndarray:
            copy = replace(member)  # Any snapshot that the copy caches is freed with it.
            predictions = self._plain.samples = self._adapted.samples = copy.read("target")
            self._plain.add(predictions.logits, members[member])
            self._adapted.add(copy.adapted_logits(), members[member])
            return predictions.logits

        self._has_target = target != NO_TARGET
        self._by_split = outputs_by_validation_split(
            members, study.label_type, map(on_target, members) if self._has_target else ()
        )

    @cached_property
    def _estimated_accuracy(self) -> float:
        """The accuracy on the target as estimated without labels."""
        return estimate_from_splits(self._by_split)

    def _labelled_outputs(self, mean: RunningMean) -> LabelledOutputs:
        return LabelledOutputs(mean.outputs, mean.samples, self._groups)

    def scores(self, metric: Metric) -> dict[str, Any]:
        """Return the metric for the ensemble and for the constant baseline, with diagnostics.

        The entries `ensemble`, `adapted` and `majority` are on the target's reported split, which
        is all of it or DomainBed's 80%. `majority` is the constant baseline, which always predicts
        `majority_class`; `val` and `val_majority` are on the sources' validation splits.

        `declined` says why adapting was not done, if so. `unpredicted` lists the classes that are
        never predicted. `accuracy` is the unadapted ensemble's on the whole target, and `estimate`
        is that accuracy as estimated without labels.
        """
        validations = [self._labelled_outputs(each) for each, _ in self._by_split]
        label_type = self._study.label_type
        baseline = label_type.baseline_output(validations[0].samples.labels)

        def constant(outputs: LabelledOutputs) -> LabelledOutputs:
            return replace(
                outputs, probabilities=np.tile(baseline, (len(outputs.probabilities), 1))
            )

        results: dict[str, Any] = {
            "val": finite_mean(each.on_sources(metric) for each in validations),
            "val_majority": constant(validations[0]).on_sources(metric),
            "majority_class": label_type.format_prediction(baseline),
        }
        if not self._has_target:
            return results
        plain = self._labelled_outputs(self._plain)
        why_not_adapted = ""
        accuracy = estimate = np.nan
        if label_type.has_classes:
            why_not_adapted = why_too_few(*plain.probabilities.shape)
            accuracy = plain.score(METRICS[ACCURACY])
            estimate = self._estimated_accuracy
        both = {
            ENSEMBLE: plain,
            ADAPTED: plain if why_not_adapted else self._labelled_outputs(self._adapted),
        }
        for name, outputs in {**both, "majority": constant(plain)}.items():
            results[name] = outputs.on_split(metric, self._study.reported_split)
        return {
            **results,
            "declined": why_not_adapted,
            "unpredicted": {name: each.unpredicted(label_type) for name, each in both.items()},
            "accuracy": accuracy,
            "estimate": estimate,
        }
