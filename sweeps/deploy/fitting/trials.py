"""Trying each member on the sites that it has not seen, and each way to adapt their blend."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from algorithms.estimators import ESTIMATORS
from benchmark.common.errors import UserError, join_first_few
from benchmark.common.numeric_labels import LabelScale, asinh_scale
from benchmark.data.dataset import Dataset
from benchmark.estimators import build_estimator
from benchmark.inputs.tables.encoding import WORDS
from benchmark.inputs.tables.rows import Rows
from selection.metrics import Metric
from selection.unlabelled import apply_cluster_head, cluster_head
from sweeps.deploy.card.record import HeldOutPredictions
from sweeps.deploy.fitting.folds import held_out_predictions, make_folds, sample_sites_evenly
from sweeps.deploy.fitting.members import (
    BlendMember,
    EstimatorFactory,
    FeatureView,
    TrainingSubset,
    weighted_mean,
)
from sweeps.deploy.fitting.time_estimate import SECONDS_TO_FINISH, FitJob, TimeEstimate
from sweeps.deploy.fitting.weighting import (
    FEWEST_TO_ADAPT,
    blend_weights,
    index_of_surest_gain,
)

# Trials take a sample. A time limit allows so many of its values for each second.
_TRIAL_ROWS, _TRIAL_VALUES, _VALUES_A_SECOND = 30_000, 2e7, 20_000
_FEWEST_ROWS, _MOST_CLASSES_FOR_TREES = 500, 50
_TRIAL_SHARE = 0.45  # of the time that is left
_TREES = ("boosted", "forest")


@dataclass(frozen=True)
class BlendSettings:
    """Holds what the user may set for a table's blend."""

    metric: Metric
    learners: Mapping[str, EstimatorFactory] = field(default_factory=dict)  # by default, ours
    sources: Sequence[int] = ()  # the labelled sites; by default, all
    is_balanced: bool = False
    deadline: float = math.inf  # on time.monotonic's clock
    threads: int = 1
    seed: int = 0
    start: float | None = (
        None  # of the command, whose time is then estimated and whose progress is shown
    )
    adapt: bool = False  # Without it, adapting is only tried at the held-out sites.

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - SECONDS_TO_FINISH - time.monotonic(), 0)


class Adaptation(NamedTuple):
    """Says which steps fit a blend to a new site's inputs."""

    has_site_view: bool = False
    has_clusters: bool = False

    def __str__(self) -> str:
        steps = ("standardising its numbers within the site", "following its classes' clusters")
        return " and ".join(step for step, is_taken in zip(steps, self, strict=True) if is_taken)


NO_ADAPTATION = Adaptation()


class HeldOutTrials:
    """Runs the trials when it is built. `notes` gathers what the card should say of them."""

    def __init__(
        self,
        dataset: Dataset,
        samples: Rows,
        site: Rows | None,
        settings: BlendSettings,
        pool: Executor,
        time_estimate: TimeEstimate,
    ) -> None:
        self.dataset, self.samples, self.site = dataset, samples, site
        self.settings, self.pool, self.time_estimate, self.notes = (
            settings,
            pool,
            time_estimate,
            list[str](),
        )
        self.sources = list(settings.sources or range(len(dataset.domains)))
        self.all_rows = sample_sites_evenly(dataset, self.sources, math.inf)
        if not np.ptp(dataset.y_true[self.all_rows]):
            raise UserError("The sources have only one label between them. Name other sources.")
        width = sum(column.width for column in samples.vector_columns)
        values = min(_TRIAL_VALUES, _VALUES_A_SECOND * settings.seconds_left)
        rows = sample_sites_evenly(
            dataset, self.sources, min(max(values / width, _FEWEST_ROWS), _TRIAL_ROWS)
        )
        self.subset, self.folds = (
            TrainingSubset(dataset, rows, settings.is_balanced),
            make_folds(dataset, rows),
        )
        self.parts = [part for fold in self.folds for part in fold.tested.items()]
        self.sizes = np.array([len(places) for _, places in self.parts])
        self._try_members()

    @cached_property
    def views(self) -> list[FeatureView]:
        """The encodings that members are tried on: each form of text, pooled and by site."""
        views = []
        can_try_adapting = len(self.sources) > 1 and (self.sizes >= FEWEST_TO_ADAPT).sum() > 1
        for form in self.samples.text_forms:
            encoding = self.samples.fit_encoding(
                self.dataset, self.all_rows, form, reduce_skew=True
            )
            views.append(FeatureView(form or "pooled", encoding))
            if can_try_adapting and encoding["numbers"] and form != WORDS:
                views.append(FeatureView(f"{form} by site".lstrip(), encoding, is_by_site=True))
        return views

    @cached_property
    def _scales(self) -> list[LabelScale | None]:
        """The label's own scale, and for a skewed number also that of its logarithm."""
        start = self.subset.scale and asinh_scale(self.dataset.y_true[self.all_rows])
        return [self.subset.scale, *([LabelScale.fit(self.dataset.y_true, start)] if start else [])]

    def _learners(self, view: FeatureView) -> Mapping[str, EstimatorFactory]:
        """Return the estimators to try on a view.

        Trees take long on embeddings, words and many classes, and gain little there.
        """
        columns = self.samples.columns
        are_vectors = all(column.width > 1 for column in columns)
        left_out = _TREES * (are_vectors or len(self.dataset.classes) > _MOST_CLASSES_FOR_TREES)
        names = ["linear"] if view.name == WORDS else [x for x in ESTIMATORS if x not in left_out]
        ours = {x: partial(build_estimator, ESTIMATORS[x], seed=self.settings.seed) for x in names}
        return self.settings.learners or ours

    def encode(self, view: FeatureView, rows: np.ndarray) -> np.ndarray:
        return view.encode(self.samples, rows, self.dataset.domain_ids[rows])

    @cached_property
    def trial_inputs(self) -> dict[FeatureView, np.ndarray]:
        return {view: self.encode(view, self.subset.rows) for view in self.views}

    def _try_members(self) -> None:
        """Fit each member on each fold, and keep those that finish within the time limit."""
        by_view = [
            [
                BlendMember(name, make, view, scale)
                for name, make in self._learners(view).items()
                for scale in self._scales
            ]
            for view in self.views
        ]
        members = [x for turn in zip_longest(*by_view) for x in turn if x]
        if not self.settings.adapt:  # A time limit then drops first what the model can't use.
            members.sort(key=lambda member: member.view.is_by_site)
        self.linear = members[0]
        if self.settings.learners:
            self.linear = BlendMember(
                "linear", partial(build_estimator, ESTIMATORS["linear"]), self.views[0]
            )
        needed = dict.fromkeys([self.linear, members[0]])
        count, sizes = len(self.dataset.classes), [len(fold.train) for fold in self.folds]
        efforts: dict[FitJob, float] = {
            (member, index): member.effort(size, count)
            for member in dict.fromkeys([*needed, *members])
            for index, size in enumerate(sizes)
        }
        self.time_estimate.expect(
            efforts | self.final_fit_efforts(x for x in members if not x.view.is_by_site)
        )
        jobs: list[Any] = list(efforts)
        if self.settings.deadline == math.inf:  # Each member is timed first, on the largest fold.
            jobs.sort(key=lambda job: job[1] != np.argmax(sizes))
        inputs, end = (
            self.trial_inputs,
            time.monotonic() + _TRIAL_SHARE * self.settings.seconds_left,
        )

        def attempt(job: tuple[BlendMember, int]) -> None:
            member, index = job
            if member not in needed and time.monotonic() >= end:
                return self.time_estimate.skip(job)
            with self.time_estimate.timing(job, efforts[job]) as report:
                return self.subset.fit_and_predict_fold(
                    member, inputs[member.view], self.folds[index], report
                )

        for member in (self.linear, *members):
            member.outputs = self.subset.empty_outputs()
        list(self.pool.map(attempt, jobs))
        self.members = [each for each in members if len(each.seconds) == len(self.folds)]
        usable = (each for each in members if self.settings.adapt or not each.view.is_by_site)
        if late := [each.name for each in usable if each not in self.members]:
            self.notes.append(
                f"The time limit left no time to try {join_first_few(dict.fromkeys(late))} on "
                "every view."
            )

    def final_fit_efforts(self, members: Iterable[BlendMember]) -> dict[FitJob, float]:
        """Return the effort of fitting each member to all the rows."""
        count = len(self.dataset.classes)
        return {(each, None): each.effort(len(self.all_rows), count) for each in members}

    def _score(self, outputs: np.ndarray, places: np.ndarray) -> float:
        rows, metric = self.subset.rows[places], self.settings.metric
        groups = {column: codes[rows] for column, codes in self.dataset.subgroups.items()}
        return metric.sign * metric.of(outputs, self.dataset.y_true[rows], groups)

    @cached_property
    def _scores(self) -> np.ndarray:
        """The [member, site] scores, of which more is better."""
        return np.array(
            [[self._score(x.outputs[own], own) for _, own in self.parts] for x in self.members]
        )

    def weights(self, adaptation: Adaptation, without: int | None = None) -> np.ndarray:
        """Return the members' weights, from their scores at every site but `without`."""
        is_in = np.array([adaptation.has_site_view or not x.view.is_by_site for x in self.members])
        weights = np.zeros(len(is_in))
        weights[is_in] = blend_weights(self._scores[is_in], self.sizes, without)
        # A member on the label's own scale would add its large errors to the small predictions of
        # one on the logarithm. So the heaviest member's scale is the blend's.
        weights *= [x.scale == self.members[weights.argmax()].scale for x in self.members]
        return weights / weights.sum()

    @cached_property
    def site_view(self) -> FeatureView | None:
        return next((view for view in self.views if view.is_by_site), None)

    def _held_out_outputs(self, adaptation: Adaptation) -> list[np.ndarray]:
        """Return the blend's outputs at each held-out site, with weights from the other sites."""
        found = []
        for index, (_, places) in enumerate(self.parts):
            outputs = weighted_mean(
                [x.outputs[places] for x in self.members],
                self.weights(adaptation, index),
                self.dataset.label_type,
            )
            if adaptation.has_clusters and self.site_view and len(places) >= FEWEST_TO_ADAPT:
                x = self.trial_inputs[self.site_view][places]
                outputs = apply_cluster_head(x, outputs, *cluster_head(x, outputs))
            found.append(outputs)
        return found

    @cached_property
    def outputs_by_adaptation(self) -> dict[Adaptation, list[np.ndarray]]:
        adaptations = [NO_ADAPTATION]
        if self.site_view:
            adaptations += [Adaptation(has_site_view=True)] * any(
                x.view.is_by_site for x in self.members
            )
            if self.dataset.label_type.has_classes:
                adaptations += [
                    adaptation._replace(has_clusters=True) for adaptation in adaptations
                ]
        return dict(
            zip(adaptations, self.pool.map(self._held_out_outputs, adaptations), strict=True)
        )

    def best_adaptation(self) -> tuple[Adaptation, float]:
        """Return the adaptation with the surest gain at the held-out sites, and that gain."""
        places = [own for _, own in self.parts]
        scores = np.array(
            [list(map(self._score, each, places)) for each in self.outputs_by_adaptation.values()]
        )
        adaptation = list(self.outputs_by_adaptation)[
            best := index_of_surest_gain(scores, self.sizes)
        ]
        return adaptation, float(np.nanmean(scores[best] - scores[0])) if best else 0.0

    def held_out(self, adaptation: Adaptation) -> list[HeldOutPredictions]:
        rows, linear = self.subset.rows, self.linear.outputs
        return [
            held_out_predictions(self.dataset, name, rows[places], outputs, linear[places])
            for (name, places), outputs in zip(
                self.parts, self.outputs_by_adaptation[adaptation], strict=True
            )
        ]
