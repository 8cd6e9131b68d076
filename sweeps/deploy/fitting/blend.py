"""Fitting a table's blend: the members that the trials favour, on all sites, perhaps adapted."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from benchmark.common.errors import join_first_few
from benchmark.data.dataset import Dataset
from benchmark.estimators import convert_to_onnx
from benchmark.inputs.tables.encoding import Encoding, encode
from benchmark.inputs.tables.rows import Rows
from selection.unlabelled import MIN_INPUTS_PER_CLASS, cluster_head
from sweeps.deploy.calibration import NO_GAIN_FROM_ADAPTING, FitResult
from sweeps.deploy.card.record import TrainingRecord
from sweeps.deploy.fitting.folds import sample_sites_evenly
from sweeps.deploy.fitting.members import BlendMember, FeatureView, fitting_threads, weighted_mean
from sweeps.deploy.fitting.time_estimate import TimeEstimate
from sweeps.deploy.fitting.trials import NO_ADAPTATION, Adaptation, BlendSettings, HeldOutTrials
from sweeps.deploy.fitting.weighting import FEWEST_TO_ADAPT
from sweeps.deploy.model.building import FittedEstimator, build_blend
from sweeps.deploy.model.saved_model import Model

_FINAL_SHARE = 0.35  # of the time that is left
_MOST_SITE_ROWS = 30_000


def fit_blend(
    dataset: Dataset, samples: Rows, site: Rows | None, settings: BlendSettings
) -> FitResult:
    time_estimate = TimeEstimate(settings.threads, settings.deadline)
    shown = nullcontext() if settings.start is None else time_estimate.show_progress(settings.start)
    with shown, fitting_threads(settings.threads) as pool:
        return _BlendFitter(dataset, samples, site, settings, pool, time_estimate).fit()


class _BlendFitter(HeldOutTrials):
    """Runs the trials, and then fits the blend that they favour."""

    def fit(self) -> FitResult:
        """Fit the weighted members to all the labelled sites, and adapt them if that is asked."""
        best, gain = self.best_adaptation()
        record: TrainingRecord = (
            {} if best == NO_ADAPTATION else {"adaptation": {"gain": gain, "how": str(best)}}
        )
        adaptation = best if self.settings.adapt else NO_ADAPTATION
        least = max(FEWEST_TO_ADAPT, MIN_INPUTS_PER_CLASS * len(self.dataset.classes))
        if self.settings.adapt and best == NO_ADAPTATION:
            record = {"warnings": [NO_GAIN_FROM_ADAPTING]}
        elif self.settings.adapt and len(self._site_rows) < least:
            why = f"It is not adapted to the new site, which has fewer than {least} rows."
            adaptation, record = NO_ADAPTATION, {"warnings": [why]}
        weights = zip(self.members, self.weights(adaptation).tolist(), strict=True)
        shares = dict(sorted(((x, y) for x, y in weights if y), key=lambda pair: -pair[1]))
        self.time_estimate.expect(self.final_fit_efforts(shares))
        self._fit_members([member for member in self.members if member in shares])
        self.time_estimate.expect({})
        encodings = {x.view: self._encoding_at_site(x.view) for x in shares}
        predict = partial(self._outputs, shares, encodings)
        model = self._assemble(shares, encodings)
        if adaptation != NO_ADAPTATION:
            model = self._adapt(model, adaptation, predict(self._site_vectors))
        choice = [self._describe(shares), *self.notes]
        # Shuffling a column must move it within the range that the encoding was fitted to.
        on_sources = partial(self._outputs, shares, {view: view.encoding for view in encodings})
        return FitResult(
            model, self.held_out(adaptation), self.all_rows, choice, on_sources, record
        )

    def _fit_members(self, members: list[BlendMember]) -> None:
        """Fit them to as many of the labelled rows as there is time for."""
        seconds = [2 * max(each.seconds) for each in members]  # Twice, as trees grow with the rows.
        needed = max(sum(seconds) / self.settings.threads, *seconds, 1e-9)
        most = len(self.subset.rows) * max(_FINAL_SHARE * self.settings.seconds_left / needed, 1)
        subset = replace(self.subset, rows=sample_sites_evenly(self.dataset, self.sources, most))
        if len(subset.rows) < len(self.all_rows):
            self.notes.append(
                f"The time limit allowed {len(subset.rows):,} of the {len(self.all_rows):,} rows."
            )

        def fit(x: np.ndarray, member: BlendMember) -> None:
            effort = member.effort(len(x), len(self.dataset.classes))
            with self.time_estimate.timing((member, None), effort) as report:
                member.estimator = subset.fit(
                    member.name, member.make, x, slice(None), report, member.scale
                )

        for view in dict.fromkeys(each.view for each in members):
            own = [x for x in members[::-1] if x.view == view]  # The slowest first.
            list(self.pool.map(partial(fit, self.encode(view, subset.rows)), own))

    def _outputs(
        self,
        shares: dict[BlendMember, float],
        encodings: dict[FeatureView, Encoding],
        vectors: np.ndarray,
    ) -> np.ndarray:
        inputs = {view: encode(encoding, vectors) for view, encoding in encodings.items()}
        outputs = [self.subset.outputs(x.estimator, inputs[x.view], x.scale) for x in shares]
        return weighted_mean(outputs, np.array(list(shares.values())), self.dataset.label_type)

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

    def _encoding_at_site(self, view: FeatureView) -> Encoding:
        return (
            view.at(self.site, self._site_rows) if view.is_by_site and self.site else view.encoding
        )

    def _assemble(
        self, shares: dict[BlendMember, float], encodings: dict[FeatureView, Encoding]
    ) -> Model:
        """Return the fitted members as a model, each converted to ONNX."""
        fits = []
        for member, share in shares.items():
            view = member.view
            graph = convert_to_onnx(
                member.estimator, self.trial_inputs[view], self.dataset.label_type
            )
            unit = member.scale or ()
            fits.append(
                FittedEstimator(member.name, view.name, encodings[view], graph, share, unit)
            )
        return build_blend(fits, self.samples, self.dataset)

    def _adapt(self, model: Model, adaptation: Adaptation, outputs_at_site: np.ndarray) -> Model:
        """Return the model marked as adapted, and with the site's clusters if the way has them."""
        if adaptation.has_clusters and self.site_view:
            encoding = self._encoding_at_site(self.site_view)
            head = cluster_head(encode(encoding, self._site_vectors), outputs_at_site)
            model = model.with_clusters(encoding, head)
        model.description["adapted"] = {"n_inputs": len(self._site_rows), **adaptation._asdict()}
        return model

    def _describe(self, shares: dict[BlendMember, float]) -> str:
        """Return the card's sentence on what the blend is made of."""
        parts = [
            f"{x.name}{'' if x.view.name == 'pooled' else f' ({x.view.name})'} {share:.0%}"
            for x, share in shares.items()
        ]
        sites = join_first_few((self.dataset.domains[each] for each in self.sources), 10)
        said = f"The model is a blend of {', '.join(parts)}, trained on {sites}."
        if (scale := next(iter(shares)).scale) and scale.logarithmic_from:
            said += " The label is skewed, and did better on a logarithmic scale."
        return said
