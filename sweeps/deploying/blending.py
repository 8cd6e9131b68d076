"""A table's model: the members that the trials favour, fitted to all sites and perhaps adapted."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from benchmark.common.errors import some
from benchmark.common.labels import binned
from benchmark.data.dataset import Dataset
from benchmark.estimators.graphs import as_graph
from benchmark.export.writing import Fit, blend_of
from benchmark.inputs.encoding import Encoding, encoded
from benchmark.inputs.rows import Rows
from selection.assurance.kinds import kind_of
from selection.blending import (
    is_less_sure,
    is_more_skewed,
)
from selection.unlabelled import cluster_head, clustered
from sweeps.deploying.assuring import Made
from sweeps.deploying.folds import evenly
from sweeps.deploying.members import Member, View, fitting, mixed
from sweeps.deploying.outlook import Outlook
from sweeps.deploying.trials import PLAIN, Recipe, Trials, Way

_FINAL_SHARE = 0.35  # of the time that is left


def blended(dataset: Dataset, samples: Rows, site: Rows | None, recipe: Recipe) -> Made:
    outlook = Outlook(recipe.threads, recipe.deadline)
    shown = nullcontext() if recipe.start is None else outlook.shown(recipe.start)
    with shown, fitting(recipe.threads) as pool:
        return _Blend(dataset, samples, site, recipe, pool, outlook).made()


class _Blend(Trials):
    def made(self) -> Made:
        way, gain = self.best_way()
        self.outlook.expect(self.last_fits([*self._unfitted(PLAIN), *self._unfitted(way)]))
        self._fit(PLAIN)
        if way != PLAIN and (sign := self._why_unlike(way)):
            self.notes.append(
                f"It is not adapted, though {way} helped at the held-out sites. The new site's "
                f"answers are {sign} than theirs, as when some classes fill a site."
            )
            way = PLAIN
        self.outlook.expect({})
        return self._assembled(way, gain)

    def _unfitted(self, way: Way) -> list[Member]:
        wanted = (x for x, weight in zip(self.members, self.weights(way), strict=True) if weight)
        return [each for each in wanted if each.estimator is None]

    def _fit(self, way: Way) -> None:
        """Its members that are not fitted yet, on as many rows as there is time for."""
        if not (members := self._unfitted(way)):
            return
        seconds = [2 * max(each.seconds) for each in members]  # Twice, as trees grow with the rows.
        needed = max(sum(seconds) / self.recipe.threads, *seconds, 1e-9)
        most = len(self.bench.rows) * max(_FINAL_SHARE * self.recipe.seconds_left / needed, 1)
        bench = replace(self.bench, rows=evenly(self.dataset, self.sources, most))
        if len(bench.rows) < len(self.all_rows) and way == PLAIN:
            self.notes.append(
                f"The time limit allowed {len(bench.rows):,} of the {len(self.all_rows):,} rows."
            )

        def fit(x: np.ndarray, member: Member) -> None:
            effort = member.effort(len(x), len(self.dataset.classes))
            with self.outlook.doing((member, None), effort) as report:
                member.estimator = bench.fitted(member.name, member.make, x, slice(None), report)

        for view in dict.fromkeys(each.view for each in members):
            own = [x for x in members[::-1] if x.view == view]  # The slowest first.
            list(self.pool.map(partial(fit, self.encoded(view, bench.rows)), own))

    def _outputs(self, way: Way, vectors: np.ndarray) -> np.ndarray:
        used = [(x, y) for x, y in zip(self.members, self.weights(way), strict=True) if y]
        views = dict.fromkeys(member.view for member, _ in used)
        inputs = {view: encoded(self._encodings[view], vectors) for view in views}
        outputs = [self.bench.outputs(x.estimator, inputs[x.view]) for x, _ in used]
        return mixed(outputs, np.array([weight for _, weight in used]))

    @cached_property
    def _encodings(self) -> dict[View, Encoding]:
        """At the new site."""
        return {view: view.at(self.site or self.samples, self.site_rows) for view in self.views}

    @cached_property
    def _site_vectors(self) -> np.ndarray:
        assert self.site
        return self.site.vectors(self.site_rows)

    def _why_unlike(self, way: Way) -> str:
        """Empty if the new site is like those at which this way helped. It fits the way, too."""
        truth = self.dataset.truth[self.all_rows]
        classes_of = partial(kind_of(self.dataset.classes).classes_of, truth=truth)
        own = classes_of(self._outputs(PLAIN, self._site_vectors))
        labels = binned(truth, truth) if self.bench.unit else truth
        if is_more_skewed(own, list(map(classes_of, self.by_way[PLAIN])), labels):
            return "more skewed"
        self._fit(way)
        outputs = self._outputs(way, self._site_vectors)
        if way.has_clusters and (view := self.site_view):
            x = encoded(self._encodings[view], self._site_vectors)
            self.clusters = cluster_head(x, outputs)
            outputs = clustered(x, outputs, *self.clusters)
        return (
            "less sure" if not self.bench.unit and is_less_sure(outputs, self.by_way[way]) else ""
        )

    def _assembled(self, way: Way, gain: float) -> Made:
        count, fits = len(self.dataset.classes), []
        for member, share in zip(self.members, self.weights(way).tolist(), strict=True):
            if share:
                graph = as_graph(member.estimator, self.trial_inputs[member.view], count)
                fits.append(
                    Fit(member.name, member.view.name, self._encodings[member.view], graph, share)
                )
        fits.sort(key=lambda fit: -fit.share)
        model = blend_of(fits, self.samples, self.dataset, self.bench.unit)
        if way.has_clusters and (view := self.site_view):
            model = model.with_clusters(self._encodings[view], self.clusters)
        if way != PLAIN:
            is_fraction = self.recipe.metric.is_fraction
            amount = f"{100 * gain:.1f} points" if is_fraction else f"{gain:.3g}"
            model.description["adapted"] = {"n_inputs": len(self.site_rows), **way._asdict()}
            self.notes.append(
                f"It is adapted to the new site, by {way}. That gained {amount} at the held-out "
                "sites. For another site, deploy again."
            )
        shares = ", ".join(
            f"{fit.name}{f' ({fit.view})' * (fit.view != 'pooled')} {fit.share:.0%}" for fit in fits
        )
        sites = some((self.dataset.domains[each] for each in self.sources), 10)
        choice = [f"The model is a blend of {shares}, trained on {sites}.", *self.notes]
        return Made(model, self.held_out(way), self.all_rows, choice, partial(self._outputs, PLAIN))
