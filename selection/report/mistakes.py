"""Error analysis of a pick: by class, by pair of classes, and sample by sample.

A *pick* is the candidate that a method chose for one target. `NO_TARGET` stands for the target of
runs that trained on every domain. `names` maps a sample's row in the data set to its name.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from benchmark.common.label_types import softmax
from benchmark.store.candidates import FOLDER_COLUMN
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Predictions
from benchmark.store.studies import StudyFolder
from selection.evaluation import Evaluation
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import recommend
from selection.methods import Method
from selection.predictions.reading import NoPredictionsError, StoredCandidate
from selection.report.blocks import Block, Gallery, GalleryItem, Paragraph, Table
from selection.report.cells import number_cell
from selection.report.figures.errors import confusion_figure, predicted_against_true_figure
from selection.report.naming import RunNames, full_domain_name

_MAX_IN_GALLERY = 8
_MAX_ERRORS = 1000
_MAX_CONFUSIONS = 3
_ROWS_SHOWN_AT_FIRST = 15


@dataclass(frozen=True)
class WrongPrediction:
    """One sample that a model got wrong."""

    row: int  # the sample's index in the data set
    label: str
    prediction: str
    size: float  # the confidence in a wrong class, or how far a number is off

    def name(self, names: dict[int, str]) -> str:
        """Return the sample's name, or its row number if `names` lacks it."""
        return names.get(self.row, f"no. {self.row}")


@dataclass(frozen=True, eq=False)
class Mistakes(ABC):
    """One pick's errors on its target or, without one, on the sources' validation splits."""

    place: str  # the target's full name, or "validation"
    pick: Any  # the picked candidate's row
    samples: Predictions  # its logits, with the samples' rows (`ids`) and labels
    output_names: Sequence[str]  # the classes, or the name of a numeric label

    worst: ClassVar[str]  # the adjective for the errors that are listed first
    headings: ClassVar[tuple[str, str, str]]  # for an error's label, prediction and size
    filters: ClassVar[tuple[str, ...]]  # the columns by which a reader can filter the errors

    @cached_property
    def errors(self) -> list[WrongPrediction]:
        """The greatest errors, in descending order."""
        return self._find_errors()

    @property
    def most_confident(self) -> list[WrongPrediction]:
        """The first few of `errors`, which a gallery shows. For a number, they are the largest."""
        return self.errors[:_MAX_IN_GALLERY]

    @abstractmethod
    def _find_errors(self) -> list[WrongPrediction]: ...

    @abstractmethod
    def size_text(self, error: WrongPrediction) -> str:
        """Return a phrase that says how great an error is."""

    @abstractmethod
    def size_cell(self, error: WrongPrediction) -> str:
        """Return a table cell that says how great an error is."""

    def gallery_remark(self, model: str) -> str:
        """Return the line beside a gallery's title, given the model's description."""
        return f"{model}."

    @classmethod
    @abstractmethod
    def summary_blocks(cls, analyses: Sequence[Self]) -> list[Block]:
        """Return the tables and figures that sum up the errors on all targets."""


class ClassMistakes(Mistakes):
    """The errors of a classifier."""

    worst = "most confident"
    headings = ("Class", "Predicted", "Confidence %")
    filters = ("On", "Class", "Predicted")

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return softmax(self.samples.logits)

    @cached_property
    def confusions(self) -> np.ndarray:
        """The confusion matrix, as counts of shape [true class, predicted class]."""
        counts = np.zeros((len(self.output_names), len(self.output_names)), int)
        np.add.at(counts, (self.samples.labels, self._probabilities.argmax(1)), 1)
        return counts

    @property
    def percentages(self) -> np.ndarray:
        """The confusion matrix in percent of each true class, with NaN for an absent class."""
        sizes = self.confusions.sum(axis=1, keepdims=True)
        return 100 * self.confusions / np.where(sizes, sizes, np.nan)

    def _find_errors(self) -> list[WrongPrediction]:
        labels = self.samples.labels
        predicted = self._probabilities.argmax(1)
        confidence = self._probabilities.max(1)
        wrong = np.flatnonzero(predicted != labels)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MAX_ERRORS]]
        return [
            WrongPrediction(
                int(self.samples.ids[index]),
                self.output_names[labels[index]],
                self.output_names[predicted[index]],
                confidence[index],
            )
            for index in worst
        ]

    def size_text(self, error: WrongPrediction) -> str:
        return f"confidence {error.size:.0%}"

    def size_cell(self, error: WrongPrediction) -> str:
        return number_cell(100 * error.size, ".1f")

    def gallery_remark(self, model: str) -> str:
        total = self.confusions.sum()
        return f"{model}: {total - self.confusions.trace():,} wrong of {total:,}."

    @classmethod
    def summary_blocks(cls, analyses: Sequence[Self]) -> list[Block]:
        blocks: list[Block] = [recall_table(analyses), confusion_table(analyses)]
        matrices = [(each.place, each.percentages) for each in analyses]
        if figure := confusion_figure(matrices, analyses[0].output_names):
            blocks.append(figure)
        return blocks


class NumericMistakes(Mistakes):
    """The errors of a regression."""

    worst = "largest"
    headings = ("True", "Predicted", "Error")
    filters = ("On",)

    def _find_errors(self) -> list[WrongPrediction]:
        truth = self.samples.labels
        predicted = self.samples.logits[:, 0]
        sizes = np.abs(predicted - truth)
        return [
            WrongPrediction(
                int(self.samples.ids[index]),
                f"{truth[index]:g}",
                f"{predicted[index]:.4g}",
                sizes[index],
            )
            for index in np.argsort(-sizes, kind="stable")[:_MAX_ERRORS]
        ]

    def size_text(self, error: WrongPrediction) -> str:
        return f"off by {error.size:.4g}"

    def size_cell(self, error: WrongPrediction) -> str:
        return number_cell(error.size, ".4g")

    @classmethod
    def summary_blocks(cls, analyses: Sequence[Self]) -> list[Block]:
        predictions = [(each.place, each.samples) for each in analyses]
        return [predicted_against_true_figure(predictions, analyses[0].output_names[0])]


def examined_method(evaluation: Evaluation) -> Method:
    """Return the recommended method if it picks a single model, and Val otherwise."""
    method = recommend(evaluation).method
    return method if method in evaluation.picking_methods else VAL


def mistakes_of(evaluation: Evaluation) -> list[Mistakes]:
    """Return an error analysis for each target whose pick has stored predictions."""
    study = evaluation.table.study
    analysis_class = ClassMistakes if study.label_type.has_classes else NumericMistakes
    method = examined_method(evaluation)
    analyses: list[Mistakes] = []
    for target in evaluation.pools:
        pick = evaluation.outcome(method, target).pick
        # Predictions are read from the run's folder, which a stored table may lack.
        if not isinstance(getattr(pick, FOLDER_COLUMN, None), str):
            continue
        has_target = target != NO_TARGET
        try:
            samples = StoredCandidate.of(pick).read("target" if has_target else "validation")
        except NoPredictionsError:
            continue
        # As in DomainBed, such a study is scored on only the target's training split.
        if has_target and study.reported_split == "train":
            samples = samples.where(~samples.is_validation)
        place = full_domain_name(study, target) if has_target else "validation"
        analyses.append(analysis_class(place, pick, samples, study.label_type.names))
    return analyses


def mistake_blocks(evaluation: Evaluation, with_thumbnails: bool) -> list[Block]:
    """Return the whole error analysis, or nothing if no pick has stored predictions.

    A *thumbnail* is a sample's preview: a JPEG, or the start of a text.
    """
    analyses = mistakes_of(evaluation)
    if not analyses:
        return []
    study = evaluation.table.study
    folder = StudyFolder(Path(analyses[0].pick.folder).parents[1])
    may_show = with_thumbnails and study.shows_images
    thumbnails = folder.read_thumbnails() if may_show else {}
    names = folder.read_names() if may_show or study.inputs in ("rows", "texts") else {}
    method = examined_method(evaluation)
    return [
        Paragraph(f"The rest of this chapter is about {method.label}'s pick across all seeds."),
        *analyses[0].summary_blocks(analyses),
        *(_gallery(evaluation, each, thumbnails, names) for each in analyses if each.errors),
        error_table(analyses, names),
    ]


def _gallery(
    evaluation: Evaluation, mistakes: Mistakes, thumbnails: dict[int, bytes], names: dict[int, str]
) -> Gallery:
    """Return a gallery of the worst errors on one target."""
    items = []
    for error in mistakes.most_confident:
        remark = f"{mistakes.size_text(error)}, {error.name(names)}"
        thumbnail = thumbnails.get(error.row)
        if thumbnail and evaluation.table.study.inputs == "texts":
            items.append(
                GalleryItem(error.label, error.prediction, remark, text=thumbnail.decode())
            )
        else:
            items.append(GalleryItem(error.label, error.prediction, remark, image=thumbnail))
    pick = mistakes.pick
    model = f"{RunNames(evaluation.table).algorithm(pick)}, seed {pick.seed}, step {pick.step}"
    title = f"The {mistakes.worst} errors: {mistakes.place}"
    return Gallery(title, mistakes.gallery_remark(model), items)


def recall_table(analyses: Sequence[ClassMistakes]) -> Table:
    """Return the table of each class's recall on each target, hardest class first."""
    classes = analyses[0].output_names
    recalls = np.array([each.percentages.diagonal() for each in analyses]).T
    hardest_first = np.argsort(np.fmin.reduce(recalls, axis=1), kind="stable")
    rows = [
        [classes[index], *(number_cell(recall, ".1f") for recall in recalls[index])]
        for index in hardest_first
    ]
    header = ["Class", *(each.place for each in analyses)]
    note = "In percent, the hardest class first."
    table = Table.of_numbers("Accuracy by class", header, rows, note=note)
    return replace(table, first_rows=_ROWS_SHOWN_AT_FIRST)


def confusion_table(analyses: Sequence[ClassMistakes]) -> Table:
    """Return the table of the commonest confusions on each target."""
    classes = analyses[0].output_names
    rows = []
    for each in analyses:
        wrong = each.confusions - np.diag(each.confusions.diagonal())
        commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MAX_CONFUSIONS]
        for true, predicted in zip(*np.unravel_index(commonest, wrong.shape), strict=True):
            if count := wrong[true, predicted]:
                share = f"{each.percentages[true, predicted]:.1f}"
                rows.append([each.place, classes[true], classes[predicted], str(count), share])
    header = ["On", "Class", "Predicted", "Samples", "% of class"]
    # "lllrr" aligns each column left or right.
    return Table("The commonest confusions", header, "lllrr", [rows])


def error_table(analyses: Sequence[Mistakes], names: dict[int, str]) -> Table:
    """Return the table that lists the worst errors on each target."""
    rows = [
        [each.place, error.name(names), error.label, error.prediction, each.size_cell(error)]
        for each in analyses
        for error in each.errors
    ]
    first = analyses[0]
    return Table(
        "Wrong predictions",
        ["On", "Sample", *first.headings],
        "llllr",
        [rows],
        f"The {first.worst} first, and at most {_MAX_ERRORS:,} for each target.",
        filters=first.filters,
        first_rows=_ROWS_SHOWN_AT_FIRST,
    )
