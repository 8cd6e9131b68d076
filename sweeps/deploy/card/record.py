"""What a model keeps of its held-out sites, and the estimate for a new one that follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from selection.metrics import ACCURACY, METRICS, Groups, Metric, find_metric, near_best_margin
from selection.statistics import finite_mean
from sweeps.deploy.card.calibrators import Calibrator, ClassCalibrator
from sweeps.deploy.card.columns import ColumnProfile
from sweeps.deploy.card.familiarity import FeatureMeans

CONFIDENCE = 0.9
FEWEST_SITES, FEW_ROWS = 3, 30
_DRAWN_VALUES, _ROWS_OF_A_DRAW, _DRAWS = 400_000, 100, 100
_ROWS_TO_COMPARE, _LEAST_LEAD = 4000, 0.05


@dataclass(frozen=True)
class HeldOutPredictions:
    """Holds a labelled site's outputs from models that had not trained on it."""

    name: str
    outputs: np.ndarray
    truth: np.ndarray
    linear: np.ndarray | None  # the outputs of a plain linear model
    groups: Groups = field(default_factory=dict)


class SiteFigures(TypedDict):
    name: str
    size: int
    score: float
    guess: float
    linear: float
    expected: float  # the score that its calibrated outputs estimated
    top_share: float  # of its commonest answer


class ClassFigures(TypedDict):
    name: str
    size: int
    recall: float
    precision: float


class AdaptationGain(TypedDict):
    """Holds what adapting gained at the held-out sites, where that was a sure gain."""

    gain: float  # in the metric's unit
    how: str


class TrainingRecord(TypedDict, total=False):
    """Holds the summaries that a model keeps for its cards, as JSON. NaN means undefined."""

    metric: str
    label: str  # the name of its column
    is_across_sites: bool  # or else parts of the only site stood in
    sites: list[SiteFigures]
    classes: list[ClassFigures]
    noise: float  # the deviation of a score on n samples, times √n
    guess: list[float]
    ranks_classes: bool  # within the held-out sites, beyond chance
    calibration: dict[str, Any]
    columns: list[ColumnProfile]
    features: FeatureMeans
    adaptation: AdaptationGain
    groups: list[str]  # the columns that the metric may read
    choice: list[str]  # sentences on what the model is
    warnings: list[str]


def summarise_held_out(
    sites: Sequence[HeldOutPredictions],
    calibrator: Calibrator,
    metric: Metric,
    truth: np.ndarray,
    is_adapted: bool = False,
) -> TrainingRecord:
    """Return a record with the calibration and the scores of these held-out sites.

    `truth` has the labels of all the labelled samples.
    """
    calibrator = calibrator.fit([(each.outputs, each.truth) for each in sites], truth, is_adapted)
    guess_for_all = calibrator.label_type.prior(truth)
    outputs = calibrator.calibrate(np.concatenate([each.outputs for each in sites]))
    labels = np.concatenate([each.truth for each in sites])
    groups = {name: np.concatenate([x.groups[name] for x in sites]) for name in sites[0].groups}
    draws = np.random.default_rng(0).integers(len(labels), size=(_DRAWS, _ROWS_OF_A_DRAW))
    scores = np.array([score_rows(metric, outputs, labels, groups, rows) for rows in draws])
    scores = scores[np.isfinite(scores)]

    def figures(site: HeldOutPredictions) -> SiteFigures:
        calibrated = calibrator.calibrate(site.outputs)
        guesses = np.broadcast_to(guess_for_all, site.outputs.shape)
        own, guess, linear = (
            math.nan if x is None else metric.of(x, site.truth, site.groups)
            for x in (calibrated, guesses, site.linear)
        )
        return {
            "name": site.name,
            "size": len(site.truth),
            "score": own,
            "guess": guess,
            "linear": linear,
            "expected": self_predicted_score(calibrated, site.groups, calibrator, metric),
            "top_share": top_share(site.outputs),
        }

    return {
        "metric": metric.name,
        "sites": list(map(figures, sites)),
        "classes": _class_figures(outputs, labels, calibrator.label_type.names)
        if isinstance(calibrator, ClassCalibrator)
        else [],
        "noise": float(scores.std()) * math.sqrt(_ROWS_OF_A_DRAW) if len(scores) else 0.0,
        "guess": guess_for_all.tolist(),
        "ranks_classes": isinstance(calibrator, ClassCalibrator) and _ranks_classes(sites),
        "calibration": calibrator.about,
    }


def _ranks_classes(sites: Sequence[HeldOutPredictions]) -> bool:
    """Return whether the mean AUROC within the sites is above chance, beyond noise."""
    area = finite_mean(METRICS["auroc"].of(each.outputs, each.truth, {}) for each in sites)
    return area - 0.5 > 3 / math.sqrt(sum(len(each.truth) for each in sites))


def score_rows(
    metric: Metric, outputs: np.ndarray, truth: np.ndarray, groups: Groups, rows: np.ndarray
) -> float:
    return metric.of(outputs[rows], truth[rows], {name: x[rows] for name, x in groups.items()})


def top_share(outputs: np.ndarray) -> float:
    """Return the share of the commonest predicted class, or 0 for a number."""
    counts = np.bincount(outputs.argmax(1))
    return float(counts.max() / len(outputs)) if outputs.shape[1] > 1 else 0.0


def _class_figures(
    outputs: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> list[ClassFigures]:
    """Return each class's size, recall and precision."""
    answers = outputs.argmax(1)
    counted = (labels, answers, labels[labels == answers])
    sizes, given, right = (np.bincount(x, minlength=len(names)).tolist() for x in counted)
    return [
        {
            "name": name,
            "size": size,
            "recall": hits / size if size else math.nan,
            "precision": hits / count if count else math.nan,
        }
        for name, size, count, hits in zip(names, sizes, given, right, strict=True)
    ]


def self_predicted_score(
    outputs: np.ndarray, groups: Groups, calibrator: Calibrator, metric: Metric, guess: Any = None
) -> float:
    """Return the score of the outputs, or of a guess, on labels that are drawn from the outputs.

    For accuracy, the outputs' own is their mean confidence.
    """
    count = min(max(_DRAWN_VALUES // outputs.shape[1], 2000), 50_000)
    # Sorted, so that the order of the rows changes nothing.
    rows = np.argsort(outputs.max(1), kind="stable")[np.arange(count) * len(outputs) // count]
    drawn = calibrator.draw_labels(outputs[rows], np.random.default_rng(0))
    answers = outputs[rows] if guess is None else np.broadcast_to(guess, (count, len(guess)))
    return metric.of(answers, drawn, {name: x[rows] for name, x in groups.items()})


def share_of_gain_lost(
    outputs: np.ndarray, sound_outputs: np.ndarray, calibrator: Calibrator, guess: Sequence[float]
) -> float:
    """Return how much of a model's lead on the guess `outputs` lose, if `sound_outputs` are true.

    It goes by accuracy or by the mean absolute error, on labels drawn from `sound_outputs`.
    """
    metric = find_metric(ACCURACY, label_type=calibrator.label_type)
    rows = np.resize(np.arange(len(outputs)), _ROWS_TO_COMPARE)
    labels = calibrator.draw_labels(sound_outputs[rows], np.random.default_rng(0))
    own, sound, guessed = (
        metric.sign * metric.of(each[rows], labels, {})
        for each in (outputs, sound_outputs, np.broadcast_to(guess, outputs.shape))
    )
    return max(sound - own, 0) / max(sound - guessed, near_best_margin(guessed, _LEAST_LEAD))


def sites_that_count(record: TrainingRecord) -> list[SiteFigures]:
    """Return the held-out sites that have a score, without tiny ones if there are others."""
    scored = [each for each in record["sites"] if math.isfinite(each["score"])]
    return [each for each in scored if each["size"] >= FEW_ROWS] or scored


def estimate_score(
    record: TrainingRecord, metric: Metric, self_predicted: float = math.nan, size: float = math.inf
) -> tuple[float, float, float]:
    """Return the estimated score at a site, and the ends of its interval.

    The site's `self_predicted` score is corrected by how far that was off at the held-out sites.
    The ends are NaN where those sites are too few.
    """
    from scipy.special import stdtrit

    sites = sites_that_count(record)
    gaps = np.array([each["score"] - each["expected"] for each in sites])
    if not (math.isfinite(self_predicted) and np.isfinite(gaps).all()):
        gaps, self_predicted = np.array([each["score"] for each in sites]), 0.0
    half_width, count = math.nan, len(sites)
    if count >= FEWEST_SITES and record["is_across_sites"]:
        # A few samples may be right by luck, however well the held-out ones were answered.
        noise = max(record["noise"] ** 2, 2 / (size + 4) if metric.is_fraction else 0)
        usual = finite_mean(record["noise"] ** 2 / each["size"] for each in sites)
        between = max(gaps.var(ddof=1), usual) * (1 + 1 / count)
        share = (1 + CONFIDENCE) / 2
        own = stdtrit(math.inf, share) ** 2 * max(noise / size - usual, 0)
        half_width = math.sqrt(stdtrit(count - 1, share) ** 2 * between + own)
    least, most = _limits(metric)
    centre = np.clip(self_predicted + finite_mean(gaps), least, most)
    return tuple(np.clip([centre, centre - half_width, centre + half_width], least, most).tolist())


def _limits(metric: Metric) -> tuple[float, float]:
    if metric.is_of_numbers:
        return (0, math.inf) if metric.less_is_better else (-math.inf, 1)
    return (0, 1) if metric.is_fraction else (-math.inf, math.inf)
