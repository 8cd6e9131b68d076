"""A table's model: estimators on several views, weighted by the sites that they had not seen."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from algorithms.estimators import ESTIMATORS
from benchmark.common.console import progress_bar
from benchmark.common.errors import some
from benchmark.common.labels import binned, is_number
from benchmark.data.dataset import Dataset
from benchmark.export.writing import Fit, blend_of
from benchmark.inputs.encoding import WORDS, Encoding, RowEncoder, some_of
from benchmark.inputs.rows import Rows
from benchmark.training.graphs import as_graph, built
from selection.assurance.kinds import kind_of
from selection.assurance.record import HeldOut
from selection.blending import (
    FEWEST_TO_ADAPT,
    blend_weights,
    is_less_sure,
    is_more_skewed,
    surest_gain,
)
from selection.metrics import Metric
from selection.unlabelled import MIN_INPUTS_PER_CLASS, cluster_head, clustered
from sweeps.deploying.assuring import Made
from sweeps.deploying.folds import Fold, evenly, folds_of, held_out
from sweeps.deploying.trials import Bench, Maker, Member, View, fitting, mixed

# Trials take a sample. A time limit allows so many of its values for each second.
_TRIAL_ROWS, _TRIAL_VALUES, _VALUES_A_SECOND = 30_000, 2e7, 20_000
_FEWEST_ROWS, _MOST_CLASSES_FOR_TREES = 500, 50
# Of the time that is left: for the trials, and then for fitting on all sites.
_TRIAL_SHARE, _FINAL_SHARE = 0.45, 0.35
_TREES = ("boosted", "forest")


@dataclass(frozen=True)
class Recipe:
    metric: Metric
    learners: Mapping[str, Maker] = field(default_factory=dict)  # by default, ours
    sources: Sequence[int] = ()  # the labelled sites; by default, all
    is_balanced: bool = False
    deadline: float = math.inf  # on time.monotonic's clock
    threads: int = 1
    seed: int = 0
    is_quiet: bool = False

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)


class Way(NamedTuple):
    """Of using the new site's inputs."""

    has_site_view: bool = False
    has_clusters: bool = False

    def __str__(self) -> str:
        steps = ("standardising its numbers within the site", "following its classes' clusters")
        return " and ".join(step for step, is_taken in zip(steps, self, strict=True) if is_taken)


PLAIN = Way()


def blended(dataset: Dataset, samples: Rows, site: Rows | None, recipe: Recipe) -> Made:
    with fitting(recipe.threads) as pool:
        return _Blending(dataset, samples, site, recipe, pool).made()


class _Blending:
    def __init__(
        self, dataset: Dataset, samples: Rows, site: Rows | None, recipe: Recipe, pool: Executor
    ) -> None:
        self.dataset, self.samples, self.site = dataset, samples, site
        self.recipe, self.pool, self.notes = recipe, pool, list[str]()
        self.sources = list(recipe.sources or range(len(dataset.domains)))
        self.all_rows = evenly(dataset, self.sources, math.inf)
        width = sum(column.width for column in samples.vector_columns)
        values = min(_TRIAL_VALUES, _VALUES_A_SECOND * recipe.seconds_left)
        rows = evenly(dataset, self.sources, min(max(values / width, _FEWEST_ROWS), _TRIAL_ROWS))
        self.bench, self.folds = Bench(dataset, rows, recipe.is_balanced), folds_of(dataset, rows)
        self.parts = [(name, own, x.train) for x in self.folds for name, own in x.tested.items()]
        self.sizes = np.array([len(places) for _, places, _ in self.parts])
        self.members: list[Member] = []

    def made(self) -> Made:
        self._try_members()
        way = self._best_way()
        self._fit(PLAIN)
        if way != PLAIN and (sign := self._why_unlike(way)):
            self.notes.append(
                f"It is not adapted, though {way} helped at the held-out sites. The new site's "
                f"answers are {sign} than theirs, as when some classes fill a site."
            )
            way = PLAIN
        return self._assembled(way)

    # Trials.

    @cached_property
    def _site_rows(self) -> np.ndarray:
        """Some that have a value, if the site can be adapted to. Else none."""
        if self.site is None or len(self.sources) < 2:
            return np.arange(0)
        rows = some_of(np.flatnonzero(~np.isnan(self.site.items).all(1)))[:_TRIAL_ROWS]
        if len(rows) >= (
            least := max(FEWEST_TO_ADAPT, MIN_INPUTS_PER_CLASS * len(self.dataset.classes))
        ):
            return rows
        self.notes.append(f"It is not adapted to the new site, which has fewer than {least} rows.")
        return rows[:0]

    @cached_property
    def _views(self) -> list[View]:
        views = []
        for form in self.samples.text_forms:
            encoding = self.samples.encoding(self.dataset, self.all_rows, form, may_bend=True)
            views.append(View(form or "pooled", encoding))
            if len(self._site_rows) and encoding["numbers"] and form != WORDS:
                views.append(View(f"{form} by site".lstrip(), encoding, is_by_site=True))
        return views

    def _learners(self, view: View) -> Mapping[str, Maker]:
        """Trees take long on embeddings, words and many classes, and gain little there."""
        columns = self.samples.columns
        are_vectors = all(column.width > 1 for column in columns)
        left_out = _TREES * (are_vectors or len(self.dataset.classes) > _MOST_CLASSES_FOR_TREES)
        names = ["linear"] if view.name == WORDS else [x for x in ESTIMATORS if x not in left_out]
        ours = {x: partial(built, ESTIMATORS[x], seed=self.recipe.seed) for x in names}
        return self.recipe.learners or ours

    def _encoded(self, view: View, rows: np.ndarray) -> np.ndarray:
        return view.encoded(self.samples, rows, self.dataset.domain_ids[rows])

    @cached_property
    def _trial_inputs(self) -> dict[View, np.ndarray]:
        return {view: self._encoded(view, self.bench.rows) for view in self._views}

    def _try_members(self) -> None:
        by_view = [
            [Member(name, make, view) for name, make in self._learners(view).items()]
            for view in self._views
        ]
        members = [x for turn in zip_longest(*by_view) for x in turn if x]
        self.linear = members[0]
        if self.recipe.learners:
            self.linear = Member("linear", partial(built, ESTIMATORS["linear"]), self._views[0])
        needed = dict.fromkeys([self.linear, members[0]])
        jobs = [
            (member, fold) for member in dict.fromkeys([*needed, *members]) for fold in self.folds
        ]
        inputs, end = self._trial_inputs, time.monotonic() + _TRIAL_SHARE * self.recipe.seconds_left

        def attempt(job: tuple[Member, Fold]) -> None:
            if job[0] in needed or time.monotonic() < end:
                self.bench.tried(job[0], inputs[job[0].view], job[1])

        for member in (self.linear, *members):
            member.outputs = self.bench.blank()
        with progress_bar(len(jobs), "Trying", "fit", is_shown=not self.recipe.is_quiet) as bar:
            for _ in self.pool.map(attempt, jobs):
                bar.update()
        self.members = [each for each in members if len(each.seconds) == len(self.folds)]
        if late := [each.name for each in members if each not in self.members]:
            self.notes.append(
                f"The time limit left no time to try {some(dict.fromkeys(late))} on every view."
            )

    def _score(self, outputs: np.ndarray, places: np.ndarray) -> float:
        rows, metric = self.bench.rows[places], self.recipe.metric
        groups = {column: codes[rows] for column, codes in self.dataset.subgroups.items()}
        return metric.sign * metric.of(outputs, self.dataset.truth[rows], groups)

    @cached_property
    def _scores(self) -> np.ndarray:
        """[member, site]"""
        return np.array(
            [[self._score(x.outputs[own], own) for _, own, _ in self.parts] for x in self.members]
        )

    def _weights(self, way: Way, without: int | None = None) -> np.ndarray:
        is_in = np.array([way.has_site_view or not x.view.is_by_site for x in self.members])
        weights = np.zeros(len(is_in))
        weights[is_in] = blend_weights(self._scores[is_in], self.sizes, without)
        return weights

    @cached_property
    def _site_view(self) -> View | None:
        return next((view for view in self._views if view.is_by_site), None)

    def _held_out_outputs(self, way: Way) -> list[np.ndarray]:
        found = []
        for index, (_, places, _) in enumerate(self.parts):
            outputs = mixed([x.outputs[places] for x in self.members], self._weights(way, index))
            if way.has_clusters and self._site_view and len(places) >= FEWEST_TO_ADAPT:
                x = self._trial_inputs[self._site_view][places]
                outputs = clustered(x, outputs, *cluster_head(x, outputs))
            found.append(outputs)
        return found

    @cached_property
    def _by_way(self) -> dict[Way, list[np.ndarray]]:
        ways = [PLAIN]
        if self._site_view:
            ways += [Way(has_site_view=True)] * any(x.view.is_by_site for x in self.members)
            if not is_number(len(self.dataset.classes)):
                ways += [way._replace(has_clusters=True) for way in ways]
        return dict(zip(ways, self.pool.map(self._held_out_outputs, ways), strict=True))

    def _best_way(self) -> Way:
        places = [own for _, own, _ in self.parts]
        scores = np.array([list(map(self._score, each, places)) for each in self._by_way.values()])
        way = list(self._by_way)[best := surest_gain(scores, self.sizes)]
        if way != PLAIN:
            metric, gain = self.recipe.metric, np.nanmean(scores[best] - scores[0])
            self.gain = f"{100 * gain:.1f} points" if metric.is_fraction else f"{gain:.3g}"
        elif len(scores) > 1:
            self.notes.append(
                "It is not adapted to the new site: that gave no sure gain at the held-out ones."
            )
        return way

    # The model.

    def _fit(self, way: Way) -> None:
        """Its members that are not fitted yet, on as many rows as there is time for."""
        wanted = (x for x, weight in zip(self.members, self._weights(way), strict=True) if weight)
        if not (members := [each for each in wanted if each.estimator is None]):
            return
        seconds = [2 * max(each.seconds) for each in members]  # Twice, as trees grow with the rows.
        needed = max(sum(seconds) / self.recipe.threads, *seconds, 1e-9)
        most = len(self.bench.rows) * max(_FINAL_SHARE * self.recipe.seconds_left / needed, 1)
        bench = replace(self.bench, rows=evenly(self.dataset, self.sources, most))
        if len(bench.rows) < len(self.all_rows) and way == PLAIN:
            self.notes.append(
                f"The time limit allowed {len(bench.rows):,} of the {len(self.all_rows):,} rows."
            )
        with progress_bar(
            len(members), "Fitting", "member", is_shown=not self.recipe.is_quiet
        ) as bar:
            for view in dict.fromkeys(each.view for each in members):
                own = [
                    each for each in reversed(members) if each.view == view
                ]  # The slowest first.
                fit = partial(bench.fitted, x=self._encoded(view, bench.rows), places=slice(None))
                fitted = self.pool.map(fit, [x.name for x in own], [x.make for x in own])
                for member, estimator in zip(own, fitted, strict=True):
                    member.estimator = estimator
                    bar.update()

    def _outputs(self, way: Way, vectors: np.ndarray) -> np.ndarray:
        used = [(x, y) for x, y in zip(self.members, self._weights(way), strict=True) if y]
        views = dict.fromkeys(member.view for member, _ in used)
        inputs = {view: self._encoder(view).encoded(vectors) for view in views}
        outputs = [self.bench.outputs(x.estimator, inputs[x.view]) for x, _ in used]
        return mixed(outputs, np.array([weight for _, weight in used]))

    @cached_property
    def _encodings(self) -> dict[View, Encoding]:
        """At the new site."""
        return {view: view.at(self.site or self.samples, self._site_rows) for view in self._views}

    def _encoder(self, view: View) -> RowEncoder:
        return RowEncoder(self._encodings[view])

    @cached_property
    def _site_vectors(self) -> np.ndarray:
        assert self.site
        return self.site.vectors(self._site_rows)

    def _why_unlike(self, way: Way) -> str:
        """Empty if the new site is like those at which this way helped. It fits the way, too."""
        truth = self.dataset.truth[self.all_rows]
        classes_of = partial(kind_of(self.dataset.classes).classes_of, truth=truth)
        own = classes_of(self._outputs(PLAIN, self._site_vectors))
        labels = binned(truth, truth) if self.bench.unit else truth
        if is_more_skewed(own, list(map(classes_of, self._by_way[PLAIN])), labels):
            return "more skewed"
        self._fit(way)
        outputs = self._outputs(way, self._site_vectors)
        if way.has_clusters and (view := self._site_view):
            x = self._encoder(view).encoded(self._site_vectors)
            self.clusters = cluster_head(x, outputs)
            outputs = clustered(x, outputs, *self.clusters)
        return "less sure" * (not self.bench.unit and is_less_sure(outputs, self._by_way[way]))

    def _assembled(self, way: Way) -> Made:
        count, fits = len(self.dataset.classes), []
        for member, share in zip(self.members, self._weights(way).tolist(), strict=True):
            if share:
                graph = as_graph(member.estimator, self._trial_inputs[member.view], count)
                fits.append(
                    Fit(member.name, member.view.name, self._encodings[member.view], graph, share)
                )
        fits.sort(key=lambda fit: -fit.share)
        model = blend_of(fits, self.samples, self.dataset, self.bench.unit)
        if way.has_clusters and (view := self._site_view):
            model = model.with_clusters(self._encodings[view], self.clusters)
        if way != PLAIN:
            model.description["adapted"] = {"n_inputs": len(self._site_rows), **way._asdict()}
            self.notes.append(
                f"It is adapted to the new site, by {way}. That gained {self.gain} at the held-out "
                "sites. For another site, deploy again."
            )
        shares = ", ".join(
            f"{fit.name}{f' ({fit.view})' * (fit.view != 'pooled')} {fit.share:.0%}" for fit in fits
        )
        sites = some((self.dataset.domains[each] for each in self.sources), 10)
        choice = [f"The model is a blend of {shares}, trained on {sites}.", *self.notes]
        return Made(
            model, self._held_out(way), self.all_rows, choice, partial(self._outputs, PLAIN)
        )

    def _held_out(self, way: Way) -> list[HeldOut]:
        rows, linear = self.bench.rows, self.linear.outputs
        return [
            held_out(self.dataset, name, rows[places], rows[train], outputs, linear[places])
            for (name, places, train), outputs in zip(self.parts, self._by_way[way], strict=True)
        ]
