"""A table's model: the members that the trials favour, fitted to all sites and perhaps adapted."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from benchmark.common.errors import some
from benchmark.data.dataset import Dataset
from benchmark.estimators.graphs import as_graph
from benchmark.export.model import Model
from benchmark.export.writing import Fit, blend_of
from benchmark.inputs.encoding import Encoding, encoded
from benchmark.inputs.rows import Rows
from selection.assurance.record import Record
from selection.blending import FEWEST_TO_ADAPT
from selection.unlabelled import MIN_INPUTS_PER_CLASS, cluster_head
from sweeps.deploying.assuring import NO_GAIN_FROM_ADAPTING, Made
from sweeps.deploying.folds import evenly
from sweeps.deploying.members import Member, View, fitting, mixed
from sweeps.deploying.outlook import Outlook
from sweeps.deploying.trials import PLAIN, Recipe, Trials, Way

_FINAL_SHARE = 0.35  # of the time that is left
_MOST_SITE_ROWS = 30_000


def blended(dataset: Dataset, samples: Rows, site: Rows | None, recipe: Recipe) -> Made:
    outlook = Outlook(recipe.threads, recipe.deadline)
    shown = nullcontext() if recipe.start is None else outlook.shown(recipe.start)
    with shown, fitting(recipe.threads) as pool:
        return _Blend(dataset, samples, site, recipe, pool, outlook).made()


class _Blend(Trials):
    def made(self) -> Made:
        best, gain = self.best_way()
        record: Record = {} if best == PLAIN else {"adaptation": {"gain": gain, "how": str(best)}}
        way = best if self.recipe.adapt else PLAIN
        least = max(FEWEST_TO_ADAPT, MIN_INPUTS_PER_CLASS * len(self.dataset.classes))
        if self.recipe.adapt and best == PLAIN:
            record = {"warnings": [NO_GAIN_FROM_ADAPTING]}
        elif self.recipe.adapt and len(self._site_rows) < least:
            why = f"It is not adapted to the new site, which has fewer than {least} rows."
            way, record = PLAIN, {"warnings": [why]}
        weights = zip(self.members, self.weights(way).tolist(), strict=True)
        shares = dict(sorted(((x, y) for x, y in weights if y), key=lambda pair: -pair[1]))
        self.outlook.expect(self.last_fits(shares))
        self._fit([member for member in self.members if member in shares])
        self.outlook.expect({})
        encodings = {x.view: self._encoding_at_site(x.view) for x in shares}
        predict = partial(self._outputs, shares, encodings)
        model = self._assemble(shares, encodings)
        if way != PLAIN:
            model = self._adapt(model, way, predict(self._site_vectors))
        choice = [self._describe(shares), *self.notes]
        # Shuffling a column must move it within the range that the encoding was fitted to.
        on_sources = partial(self._outputs, shares, {view: view.encoding for view in encodings})
        return Made(model, self.held_out(way), self.all_rows, choice, on_sources, record)

    def _fit(self, members: list[Member]) -> None:
        """Fit them to as many of the labelled rows as there is time for."""
        seconds = [2 * max(each.seconds) for each in members]  # Twice, as trees grow with the rows.
        needed = max(sum(seconds) / self.recipe.threads, *seconds, 1e-9)
        most = len(self.bench.rows) * max(_FINAL_SHARE * self.recipe.seconds_left / needed, 1)
        bench = replace(self.bench, rows=evenly(self.dataset, self.sources, most))
        if len(bench.rows) < len(self.all_rows):
            self.notes.append(
                f"The time limit allowed {len(bench.rows):,} of the {len(self.all_rows):,} rows."
            )

        def fit(x: np.ndarray, member: Member) -> None:
            effort = member.effort(len(x), len(self.dataset.classes))
            with self.outlook.doing((member, None), effort) as report:
                member.estimator = bench.fitted(
                    member.name, member.make, x, slice(None), report, member.scale
                )

        for view in dict.fromkeys(each.view for each in members):
            own = [x for x in members[::-1] if x.view == view]  # The slowest first.
            list(self.pool.map(partial(fit, self.encoded(view, bench.rows)), own))

    def _outputs(
        self, shares: dict[Member, float], encodings: dict[View, Encoding], vectors: np.ndarray
    ) -> np.ndarray:
        inputs = {view: encoded(encoding, vectors) for view, encoding in encodings.items()}
        outputs = [self.bench.outputs(x.estimator, inputs[x.view], x.scale) for x in shares]
        return mixed(outputs, np.array(list(shares.values())))

    @cached_property
    def _site_rows(self) -> np.ndarray:
        """Some rows of the new site that have a value."""
        assert self.site is not None
        rows = np.flatnonzero(self.site.has_values)
        return np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_SITE_ROWS])

    @cached_property
    def _site_vectors(self) -> np.ndarray:
        assert self.site is not None
        return self.site.vectors(self._site_rows)

    def _encoding_at_site(self, view: View) -> Encoding:
        return (
            view.at(self.site, self._site_rows) if view.is_by_site and self.site else view.encoding
        )

    def _assemble(self, shares: dict[Member, float], encodings: dict[View, Encoding]) -> Model:
        fits = []
        for member, share in shares.items():
            view = member.view
            graph = as_graph(member.estimator, self.trial_inputs[view], len(self.dataset.classes))
            unit = member.scale or ()
            fits.append(Fit(member.name, view.name, encodings[view], graph, share, unit))
        return blend_of(fits, self.samples, self.dataset)

    def _adapt(self, model: Model, way: Way, outputs_at_site: np.ndarray) -> Model:
        """Return the model marked as adapted, and with the site's clusters if the way has them."""
        if way.has_clusters and self.site_view:
            encoding = self._encoding_at_site(self.site_view)
            head = cluster_head(encoded(encoding, self._site_vectors), outputs_at_site)
            model = model.with_clusters(encoding, head)
        model.description["adapted"] = {"n_inputs": len(self._site_rows), **way._asdict()}
        return model

    def _describe(self, shares: dict[Member, float]) -> str:
        parts = [
            f"{x.name}{'' if x.view.name == 'pooled' else f' ({x.view.name})'} {share:.0%}"
            for x, share in shares.items()
        ]
        sites = some((self.dataset.domains[each] for each in self.sources), 10)
        said = f"The model is a blend of {', '.join(parts)}, trained on {sites}."
        if (scale := next(iter(shares)).scale) and scale.logarithmic_from:
            said += " The label is skewed, and did better on a logarithmic scale."
        return said
