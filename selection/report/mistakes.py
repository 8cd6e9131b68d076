"""Where a pick fails: by class, by pair of classes, and sample by sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmark.store.candidates import FOLDER_COLUMN
from benchmark.store.naming import NO_TARGET
from benchmark.store.runs import Predictions
from selection.evaluation import Evaluation
from selection.evaluation.outcomes import VAL
from selection.evaluation.recommendation import recommend
from selection.methods import Method
from selection.metrics import softmax
from selection.predictions.reading import NoPredictionsError, StoredCandidate
from selection.report.grid import Grid, figure
from selection.report.naming import spelt_out

_MOST_SHOWN, _MOST_ERRORS, _MOST_CONFUSIONS = 8, 1000, 3


@dataclass(frozen=True)
class Error:
    row: int  # of the data set
    label: str
    answer: str
    size: float  # the confidence in a wrong class, or how far a number is off

    def name(self, names: dict[int, str]) -> str:
        return names.get(self.row, f"no. {self.row}")


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Of one pick on its target; without a target, on the sources' validation splits."""

    target: str
    place: str
    pick: Any  # its row
    samples: Predictions
    confusions: np.ndarray  # counts, [true class, predicted class]; empty for a number
    errors: list[Error]  # the greatest first

    @property
    def most_confident(self) -> list[Error]:
        return self.errors[:_MOST_SHOWN]

    @property
    def shares(self) -> np.ndarray:
        """In percent of each true class; NaN for an absent one."""
        sizes = self.confusions.sum(axis=1, keepdims=True)
        return 100 * self.confusions / np.where(sizes, sizes, np.nan)


def examined_method(evaluation: Evaluation) -> Method:
    """The one that is recommended, if it picks one model."""
    method = recommend(evaluation).method
    return method if method in evaluation.picking_methods else VAL


def mistakes_of(evaluation: Evaluation) -> list[Mistakes]:
    """For each target whose pick has its predictions at hand."""
    found, study = [], evaluation.table.study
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
        place = spelt_out(evaluation.table.study, target) if is_unseen else "validation"
        counted = _furthest(samples) if study.is_regression else _counted(samples, study.classes)
        found.append(Mistakes(target, place, pick, samples, *counted))
    return found


def _counted(samples: Predictions, classes: list[str]) -> tuple[np.ndarray, list[Error]]:
    probabilities, labels = softmax(samples.logits), samples.labels
    answers, confidence = probabilities.argmax(1), probabilities.max(1)
    confusions = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusions, (labels, answers), 1)
    wrong = np.flatnonzero(answers != labels)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MOST_ERRORS]]
    return confusions, [
        Error(int(samples.ids[at]), classes[labels[at]], classes[answers[at]], confidence[at])
        for at in worst
    ]


def _furthest(samples: Predictions) -> tuple[np.ndarray, list[Error]]:
    truth, answers = samples.labels, samples.logits[:, 0]
    worst = np.argsort(-np.abs(answers - truth), kind="stable")[:_MOST_ERRORS]
    return np.zeros((0, 0), int), [
        Error(int(samples.ids[x]), f"{truth[x]:g}", f"{answers[x]:.4g}", abs(answers[x] - truth[x]))
        for x in worst
    ]


def class_grid(found: list[Mistakes], classes: list[str]) -> Grid:
    recalls = np.array([each.shares.diagonal() for each in found]).T
    hardest_first = np.argsort(np.fmin.reduce(recalls, axis=1), kind="stable")
    rows = [[classes[at], *(figure(x, ".1f") for x in recalls[at])] for at in hardest_first]
    header = ["Class", *(each.place for each in found)]
    note = "In percent, the hardest class first."
    return Grid.of_figures("Accuracy by class", header, rows, note=note)


def confusion_grid(found: list[Mistakes], classes: list[str]) -> Grid:
    rows = []
    for each in found:
        wrong, shares = each.confusions - np.diag(each.confusions.diagonal()), each.shares
        commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
        rows += [
            [each.place, classes[true], classes[said], str(count), f"{shares[true, said]:.1f}"]
            for true, said in zip(*np.unravel_index(commonest, wrong.shape), strict=True)
            if (count := wrong[true, said])
        ]
    header = ["On", "Class", "Taken for", "Samples", "% of class"]
    return Grid("The commonest confusions", header, "lllrr", [rows])


def error_grid(found: list[Mistakes], names: dict[int, str]) -> Grid:
    has_classes = bool(found[0].confusions.size)
    scale, spec = (100, ".1f") if has_classes else (1, ".4g")
    rows = [
        [each.place, x.name(names), x.label, x.answer, figure(scale * x.size, spec)]
        for each in found
        for x in each.errors
    ]
    first = "most confident" if has_classes else "largest"
    note = f"The {first} first, and at most {_MOST_ERRORS:,} for each target."
    header = ["Class", "Taken for", "% sure"] if has_classes else ["True", "Predicted", "Error"]
    return Grid("Misjudged samples", ["On", "Sample", *header], "llllr", [rows], note)
