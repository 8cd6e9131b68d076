"""A model and its card. `shiftbed deploy` and the estimators both come here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark.config import Protocol
from benchmark.data.dataset import Dataset
from benchmark.estimators.graphs import check_saveable
from benchmark.inputs import samples_of
from benchmark.inputs.rows import Rows
from benchmark.inputs.samples import Samples
from benchmark.inputs.texts import Texts, with_encoder
from selection.assurance.record import Record
from selection.metrics import Metric
from sweeps.deploying.assuring import Made, assured, profiles_of
from sweeps.deploying.blending import blended
from sweeps.deploying.checks import check_site
from sweeps.deploying.deployed import Deployed, ModelCard, Seen, check_readable, differences
from sweeps.deploying.members import Maker
from sweeps.deploying.trials import Recipe

# For these, classes weigh equally in training.
BY_CLASS = ("balanced_accuracy", "f1", "f1_present")


def with_encoder_for_site(
    protocol: Protocol, dataset: Dataset, read_site: Callable[[Samples], Samples] | None
) -> Protocol:
    """Return the protocol with a default encoder of texts that can read the new site too."""
    if not (read_site and dataset.texts):
        return protocol
    return with_encoder(protocol, dataset, read_site(table_samples(protocol, dataset)))


def table_samples(protocol: Protocol, dataset: Dataset) -> Samples:
    """With every view that a blend reads."""
    samples = samples_of(with_encoder(protocol, dataset)).of(dataset)
    return replace(samples, counts_words=True) if isinstance(samples, Texts) else samples


@dataclass(frozen=True)
class Deployment:
    model: Deployed
    card: ModelCard
    site: Samples | None
    seen: Seen | None


@dataclass(frozen=True)
class Order:
    """What is to be deployed, once it has passed every check that needs no training."""

    dataset: Dataset
    samples: Samples
    site: Samples | None
    metric: Metric
    record: Record
    doubts: Sequence[str]  # about the site

    @classmethod
    def checked(
        cls,
        dataset: Dataset,
        samples: Samples,
        site: Samples | None,
        metric: Metric,
        label: str,
        sources: Sequence[int],
        way_on: str,
        cache_dir: Path = Path(),
        may_skip: bool = False,
    ) -> "Order":
        """`way_on` is how to go on without an unreadable column; empty, if that was asked for."""
        columns = profiles_of(dataset, samples, sources)
        doubts = check_site(site, dataset, sources, cache_dir, may_skip) if site else []
        if site and way_on:
            check_readable(differences(columns, site), way_on)
        warnings = [each.partition("\n")[0] for each in dataset.warnings]
        record: Record = {"label": label, "columns": columns, "warnings": warnings}
        return cls(dataset, samples, site, metric, record, doubts)

    def check_learners(self, learners: Mapping[str, Maker]) -> None:
        assert isinstance(self.samples, Rows)
        for name, make in learners.items():
            check_saveable(name, make, self.samples.rough_width, len(self.dataset.classes))

    def filled(self, made: Made, samples: Samples) -> Deployment:
        """`samples` are the data set's, as the model reads them."""
        site, seen = self.site and self.site.for_model(made.model.samples), made.seen
        model = assured(made, self.dataset, samples, site, self.metric, self.record)
        if seen:
            seen = Seen(model.kind.calibrated(seen.outputs), seen.features)
        elif site:
            seen = model.seen(site)
        return Deployment(model, model.card(site, seen, self.doubts), site, seen)

    def _site_has_new_language(self) -> bool:
        at_site = self.site.languages if isinstance(self.site, Rows) else {}
        return any(
            set(at_site.get(column["name"], ())) - set(column.get("languages", ()))
            for column in self.record["columns"]
        )

    def blended(self, recipe: Recipe, cache_dir: Path | None, device: str = "cpu") -> Deployment:
        assert isinstance(self.samples, Rows)
        samples = self.samples
        if isinstance(samples, Texts) and self._site_has_new_language():
            samples = replace(samples, counts_words=False)  # Its words would all be unknown.
        samples = samples.ready(self.dataset, cache_dir, device)
        site = self.site.for_model(samples) if isinstance(self.site, Rows) else None
        if site:
            site.vectors(slice(1))  # Texts are embedded now, while torch has all its threads.
        self.record["warnings"] += samples.warnings
        made = blended(self.dataset, samples, site, recipe)
        return replace(self, site=site).filled(made, samples)
