"""A saved model with its training record, which can be checked against any site."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark.common.cells import parse_numeric_labels
from benchmark.common.errors import UserError, join_first_few
from benchmark.common.label_types import LabelType
from benchmark.data.names import ColumnNames, spelling_key
from benchmark.data.tables.columns import as_text, from_frame
from benchmark.inputs.samples import Samples
from benchmark.inputs.tables.rows import Rows
from selection.metrics import ACCURACY, find_metric
from sweeps.deploy.card import familiarity, wording
from sweeps.deploy.card.adapted_site import is_another_site
from sweeps.deploy.card.calibrators import Calibrator, calibrator_for
from sweeps.deploy.card.columns import (
    ColumnFinding,
    ColumnProfile,
    SiteColumns,
    compare_columns,
    profiles_without_statistics,
    without_odd_numbers,
)
from sweeps.deploy.card.record import TrainingRecord, share_of_gain_lost
from sweeps.deploy.card.verdict import ANOTHER_SITE, Assessment, SiteEvidence, assess
from sweeps.deploy.inputs.reader import OnUnreadable
from sweeps.deploy.inputs.table_summaries import sample_of_vectors
from sweeps.deploy.model import loading
from sweeps.deploy.model.prediction_csv import cell_values
from sweeps.deploy.model.saved_model import Model

CARD_FILE, PREDICTIONS_FILE = "MODEL_CARD.md", "predictions.csv"
_MOST_UNFAMILIAR, _ENOUGH_FOR_A_CLASS = 10, 10


class ModelCard(Assessment):
    """A model's card, which prints as text, shows in a notebook, and has the keys of card.json."""

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        return wording.as_text(self, is_whole=True)

    def _repr_markdown_(self) -> str:
        return wording.as_markdown(self, "")

    def files(self, command: str = "") -> dict[str, bytes]:
        """Return the card as Markdown, HTML and JSON, by file name."""
        texts = {
            CARD_FILE: wording.as_markdown(self, command),
            "card.html": wording.as_html(self, command),
            "card.json": wording.as_json(self),
        }
        return {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()}


@dataclass(frozen=True)
class SitePredictions:
    """Holds a model's outputs at a site. A sample that got no answer has NaN."""

    outputs: np.ndarray
    features: np.ndarray | None = None  # the first member's


def find_column_differences(
    profiles: Sequence[ColumnProfile], site: Samples, may_quote: bool = True
) -> list[ColumnFinding]:
    if not isinstance(site, Rows):
        return []
    values = site.items[site.filled_rows] if site.empty_rows else site.items
    return compare_columns(
        profiles, SiteColumns(values, site.unseen_categories, site.languages), may_quote
    )


def check_readable(found: Sequence[ColumnFinding], override_hint: str) -> None:
    """Refuse a site that has a column which the model can't read at all."""
    if unreadable := [each for each in found if each.is_unreadable]:
        others = f" So do {join_first_few(x.column for x in unreadable[1:])}." * (
            len(unreadable) > 1
        )
        raise UserError(
            f"{unreadable[0]}{others} Fix that; or, to go on without it, {override_hint}."
        )


def labels_of(site: Samples, label_type: LabelType) -> np.ndarray:
    """Return each sample's class or number, with NaN where it has no label."""
    if "label" not in site.cells:
        return np.full(len(site), np.nan)
    classes = label_type.names
    if not label_type.has_classes:
        return parse_numeric_labels(classes[0], pa.array(site.cells["label"]), may_be_empty=True)
    codes, names = pd.factorize(np.array(site.cells["label"], object))
    known: dict[str, float] = {spelling_key(x): at for at, x in enumerate(classes)} | {"": np.nan}
    known |= {name: at for at, name in enumerate(classes)}
    if unknown := sorted(x for x in names if x not in known and spelling_key(x) not in known):
        raise UserError(
            f"{site.name or 'The site'} has the label(s) {join_first_few(unknown)}, and the "
            "classes are "
            f"{join_first_few(classes, 10)}. Fix those cells, or empty them."
        )
    return np.array([known.get(x, known.get(spelling_key(x))) for x in names], float)[codes]


@dataclass(frozen=True, eq=False)
class DeployedModel(Model):
    """A model that checks its inputs, and makes cards. `shiftbed.load` returns one."""

    force: bool = field(default=False, kw_only=True)  # to answer for a site that it would refuse

    @property
    def record(self) -> TrainingRecord:
        return self.description.get("record", {})

    @property
    def kind(self) -> Calibrator:
        return calibrator_for(self.label_type, self.record.get("calibration"))

    @cached_property
    def card_(self) -> ModelCard:
        """The card for no site in particular."""
        return self.card(None, None)

    def read(self, path: Path, names: ColumnNames) -> Samples:
        return self.reader.read_path(path, replace(names, label=self.record.get("label", "label")))

    def differences(self, site: Samples, may_quote: bool = True) -> list[ColumnFinding]:
        known = self.samples.preprocessing.get("columns", ())
        return find_column_differences(
            self.record.get("columns") or profiles_without_statistics(known), site, may_quote
        )

    def _cost_of_odd_numbers(self, site: Samples, found: Sequence[ColumnFinding]) -> float:
        """Return the share of the model's lead on guessing that a site's odd numbers may cost."""
        if not (isinstance(site, Rows) and any(each.has_odd_numbers for each in found)):
            return 0
        vectors = sample_of_vectors(site)
        sound = without_odd_numbers(self.record["columns"], found, vectors)
        outputs, sound_outputs = map(self.predictor.outputs_of_vectors, (vectors, sound))
        return share_of_gain_lost(outputs, sound_outputs, self.kind, self.record["guess"])

    def _is_another_site(self, site: Samples, site_predictions: SitePredictions) -> bool:
        """Return whether the model is adapted, and to other inputs than these."""
        if not (summary := self.description.get("adapted_site")) or not len(site):
            return False
        vectors = sample_of_vectors(site) if isinstance(site, Rows) else site_predictions.features
        return vectors is not None and is_another_site(summary, vectors)

    def outputs_at_own_site(
        self,
        site: Samples,
        override_hint: str,
        shuffle: bool = True,
        on_unreadable: OnUnreadable | None = None,
    ) -> np.ndarray:
        """Return the outputs, unless the model is adapted to another site and is not forced."""
        if self.force or not self.description.get("adapted_site"):
            return self.outputs(site, shuffle, on_unreadable)
        site_predictions = self.predict_site(site, on_unreadable, shuffle)
        if self._is_another_site(site, site_predictions):
            raise UserError(
                f"{ANOTHER_SITE} If they are from its own site, such as a batch of one class, "
                f"{override_hint}."
            )
        return site_predictions.outputs

    def probabilities(
        self, images: Any, *, shuffle: bool = True, on_unreadable: OnUnreadable | None = None
    ) -> np.ndarray:
        found = self.differences(site := self.reader.read_objects(images))
        if not self.force:
            check_readable(found, "set force=True")
        outputs = self.outputs_at_own_site(site, "set force=True", shuffle, on_unreadable)
        for warning in (*(each for each in found if each.deserves_warning), *site.warnings):
            warnings.warn(str(warning), stacklevel=2)
        return outputs

    def predictions(
        self, inputs: Any, coverage: float | None = None, precision: float | None = None
    ) -> pd.DataFrame:
        """Return the columns that `shiftbed predict --probabilities` prints."""
        self.kind.describe_coverage(coverage, precision)
        found = self.kind.answers(self.probabilities(inputs), True, coverage, precision)
        index = inputs.index if isinstance(inputs, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({name: cell_values(each) for name, each in found.items()}, index)

    def check(self, inputs: Any, y: Any = None) -> ModelCard:
        """Return the card for a site. Its labels, in `y` or in their column, only measure."""
        if isinstance(inputs, str | os.PathLike):
            site = self.read(Path(inputs), ColumnNames())
        else:
            site = replace(self.reader.read_objects(inputs), cells={})
        if y is None and isinstance(inputs, pd.DataFrame):
            y = inputs.get(self.record.get("label", "label"))
        if y is not None:
            if len(y) != len(site):
                raise UserError(
                    f"y has {len(y):,} labels for {len(site):,} samples. Give one each."
                )
            labels = from_frame(pd.DataFrame({"y": list(y)}))["y"].combine_chunks()
            site.cells = {**site.cells, "label": as_text(labels)}
        return self.card(site, self.predict_site(site), may_quote=True)

    def predict_site(
        self,
        site: Samples,
        on_unreadable: OnUnreadable | None = lambda *_: None,
        shuffle: bool = True,
    ) -> SitePredictions:
        """Return the outputs at a site, and images' features if a card or a check needs them."""
        needs_features = self.record.get("features") or self.description.get("adapted_site")
        if isinstance(site, Rows) or not needs_features:
            return SitePredictions(self.outputs(site, shuffle, on_unreadable))
        features = None

        def keep(rows: np.ndarray, batch: np.ndarray) -> None:
            nonlocal features
            if features is None:
                features = np.full((len(site), batch.shape[1]), np.nan, np.float32)
            features[rows] = batch

        outputs = self.network_predictor.outputs(site, shuffle, on_unreadable, keep)
        return SitePredictions(outputs, features)

    def card(
        self,
        site: Samples | None,
        site_predictions: SitePredictions | None,
        doubts: Sequence[str] = (),
        may_quote: bool = False,
    ) -> ModelCard:
        """Return the card for a site, or for none.

        A cell or a file's name may tell who someone is, so only `may_quote` lets the card show one.
        """
        names = (self.record.get("metric", ACCURACY), self.record.get("groups", ()))
        metric = find_metric(*names, self.label_type)
        dataset = self.provenance["dataset"]["name"]
        at_site = (
            self._site(site, site_predictions, doubts, may_quote)
            if site is not None and site_predictions
            else None
        )
        return assess(ModelCard(dataset, self.kind, metric, self.record, at_site, self.is_adapted))

    def _site(
        self,
        site: Samples,
        site_predictions: SitePredictions,
        doubts: Sequence[str],
        may_quote: bool,
    ) -> SiteEvidence:
        """Gather what a card needs to know about a site."""
        is_answered = ~np.isnan(site_predictions.outputs[:, 0])
        rows: Any = slice(None) if is_answered.all() else is_answered
        outputs, notes = site_predictions.outputs[rows], [*doubts, *site.warnings]
        if skipped := len(site) - len(outputs):
            notes.append(
                f"{skipped:,} {site.noun}(s) of the site are empty or can't be read, and have "
                "no answer."
            )
        counts = np.bincount(outputs.argmax(1), minlength=len(self.classes))
        never = np.array(self.classes)[counts == 0].tolist()
        if never and len(outputs) > _ENOUGH_FOR_A_CLASS * len(counts):
            notes.append(
                f"The model never predicts {join_first_few(never)} at this site. Either that class "
                "is absent "
                "there, or the model misses it."
            )
        differing = self.differences(site, may_quote)
        found = SiteEvidence(
            site.noun,
            outputs,
            labels_of(site, self.label_type)[rows],
            {name: site.groups(name)[rows] for name in self.record.get("groups", ())},
            differing,
            self._cost_of_odd_numbers(site, differing),
            self._is_another_site(site, site_predictions),
            warnings=notes,
        )
        if site_predictions.features is None or not (
            len(outputs) and (known := self.record.get("features"))
        ):
            return found
        furthest = np.argsort(
            -familiarity.distances_from_classes(known, site_predictions.features[rows]),
            kind="stable",
        )
        places = np.flatnonzero(is_answered)[furthest[:_MOST_UNFAMILIAR]].tolist()
        files = site.ids() if may_quote else range(len(site))
        names = [
            str(files[x]) if isinstance(files[x], str | os.PathLike) else f"input {x + 1}"
            for x in places
        ]
        distance = familiarity.site_distance(known, site_predictions.features[rows])
        return replace(found, distance=distance, least_familiar=names)

    def save(self, path: str | os.PathLike[str], extras: Mapping[str, bytes] | None = None) -> None:
        super().save(Path(path), self.card_.files() if extras is None and self.record else extras)


def load(
    path: str | os.PathLike[str], *arguments: Any, force: bool = False, **options: Any
) -> DeployedModel:
    """Return the model in a folder that `deploy` or `export` wrote. See `loading.load`."""
    model = loading.load(path, *arguments, **options)
    deployed = DeployedModel(**model.__getstate__(), force=force)
    vars(deployed).update(vars(model))  # What it has built.
    return deployed
