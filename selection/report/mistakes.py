"""Error analysis of a pick: by class, by pair of classes, and sample by sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.common.label_types import softmax
from benchmark.store.candidates import FOLDER_COLUMN
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Predictions
from selection.evaluation import Evaluation
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import recommend
from selection.methods import Method
from selection.predictions.reading import NoPredictionsError, StoredCandidate
from selection.report.grid import Grid, number_cell
from selection.report.naming import full_domain_name

_MOST_SHOWN, _MOST_ERRORS, _MOST_CONFUSIONS = 8, 1000, 3


@dataclass(frozen=True)
class WrongPrediction:
    """One sample that a model got wrong."""

    row: int  # of the data set
    label: str
    answer: str
    size: float  # the confidence in a wrong class, or how far a number is off

    def name(self, names: dict[int, str]) -> str:
        """Return the sample's name, or its row number if `names` lacks it."""
        return names.get(self.row, f"no. {self.row}")


@dataclass(frozen=True, eq=False)
class Mistakes:
    """One pick's errors on its target or, without one, on the sources' validation splits."""

    target: str
    place: str
    pick: Any  # the picked candidate's row
    samples: Predictions
    confusions: np.ndarray  # counts, [true class, predicted class]; empty for regression
    errors: list[WrongPrediction]  # the greatest first

    @property
    def most_confident(self) -> list[WrongPrediction]:
        return self.errors[:_MOST_SHOWN]

    @property
    def shares(self) -> np.ndarray:
        """The confusion matrix in percent of each true class, with NaN for an absent class."""
        sizes = self.confusions.sum(axis=1, keepdims=True)
        return 100 * self.confusions / np.where(sizes, sizes, np.nan)


def examined_method(evaluation: Evaluation) -> Method:
    """Return the recommended method if it picks a single model, and Val otherwise."""
    method = recommend(evaluation).method
    return method if method in evaluation.picking_methods else VAL


def mistakes_of(evaluation: Evaluation) -> list[Mistakes]:
    """Return an error analysis for each target whose pick has stored predictions."""
    analyses, study = [], evaluation.table.study
    method = examined_method(evaluation)
    for target in evaluation.pools:
        pick, is_unseen = evaluation.outcome(method, target).pick, target != NO_TARGET
        if not isinstance(getattr(pick, FOLDER_COLUMN, None), str):
            continue
        try:
            samples = StoredCandidate.of(pick).read("target" if is_unseen else "validation")
        except NoPredictionsError:
            continue
        if is_unseen and study.reported_split == "train":
            samples = samples.where(~samples.is_validation)
        place = full_domain_name(evaluation.table.study, target) if is_unseen else "validation"
        confusions_and_errors = (
            _regression_errors(samples)
            if not study.label_type.has_classes
            else _classification_errors(samples, study.classes)
        )
        analyses.append(Mistakes(target, place, pick, samples, *confusions_and_errors))
    return analyses


def _classification_errors(
    samples: Predictions, classes: list[str]
) -> tuple[np.ndarray, list[WrongPrediction]]:
    """Return the confusion matrix and the misclassified samples, most confident first."""
    probabilities, labels = softmax(samples.logits), samples.labels
    predicted, confidence = probabilities.argmax(1), probabilities.max(1)
    confusions = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusions, (labels, predicted), 1)
    wrong = np.flatnonzero(predicted != labels)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MOST_ERRORS]]
    return confusions, [
        WrongPrediction(
            int(samples.ids[index]),
            classes[labels[index]],
            classes[predicted[index]],
            confidence[index],
        )
        for index in worst
    ]


def _regression_errors(samples: Predictions) -> tuple[np.ndarray, list[WrongPrediction]]:
    """Return an empty confusion matrix and the samples with the largest errors, largest first."""
    truth, predicted = samples.labels, samples.logits[:, 0]
    worst = np.argsort(-np.abs(predicted - truth), kind="stable")[:_MOST_ERRORS]
    return np.zeros((0, 0), int), [
        WrongPrediction(
            int(samples.ids[index]),
            f"{truth[index]:g}",
            f"{predicted[index]:.4g}",
            abs(predicted[index] - truth[index]),
        )
        for index in worst
    ]


def class_grid(found: list[Mistakes], classes: list[str]) -> Grid:
    """Return the table of each class's recall on each target, hardest class first."""
    recalls = np.array([each.shares.diagonal() for each in found]).T
    hardest_first = np.argsort(np.fmin.reduce(recalls, axis=1), kind="stable")
    rows = [
        [classes[index], *(number_cell(recall, ".1f") for recall in recalls[index])]
        for index in hardest_first
    ]
    header = ["Class", *(each.place for each in found)]
    note = "In percent, the hardest class first."
    return Grid.of_figures("Accuracy by class", header, rows, note=note)


def confusion_grid(found: list[Mistakes], classes: list[str]) -> Grid:
    """Return the table of the commonest confusions on each target."""
    rows = []
    for each in found:
        wrong, shares = each.confusions - np.diag(each.confusions.diagonal()), each.shares
        commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
        rows += [
            [
                each.place,
                classes[true],
                classes[predicted],
                str(count),
                f"{shares[true, predicted]:.1f}",
            ]
            for true, predicted in zip(*np.unravel_index(commonest, wrong.shape), strict=True)
            if (count := wrong[true, predicted])
        ]
    header = ["On", "Class", "Taken for", "Samples", "% of class"]
    return Grid("The commonest confusions", header, "lllrr", [rows])


def error_grid(found: list[Mistakes], names: dict[int, str]) -> Grid:
    """Return the table that lists the worst errors on each target."""
    has_classes = bool(found[0].confusions.size)
    scale, spec = (100, ".1f") if has_classes else (1, ".4g")
    rows = [
        [
            each.place,
            error.name(names),
            error.label,
            error.answer,
            number_cell(scale * error.size, spec),
        ]
        for each in found
        for error in each.errors
    ]
    first = "most confident" if has_classes else "largest"
    note = f"The {first} first, and at most {_MOST_ERRORS:,} for each target."
    header = ["Class", "Taken for", "% sure"] if has_classes else ["True", "Predicted", "Error"]
    return Grid("Misjudged samples", ["On", "Sample", *header], "llllr", [rows], note)
