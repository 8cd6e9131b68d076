"""What a model keeps of its held-out sites, and the estimate for a new one that follows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from selection.metrics import ACCURACY, METRICS, Groups, Metric, find_metric, near_best_margin
from selection.statistics import finite_mean
from sweeps.deploy.card.calibrators import Calibrator, calibrator_for
from sweeps.deploy.card.columns import ColumnProfile
from sweeps.deploy.card.familiarity import FeatureMeans
from sweeps.deploy.held_out import LINEAR_BASELINE, Candidate, HeldOutPredictions

CONFIDENCE = 0.9
FEWEST_SITES, FEW_ROWS = 3, 30
_DRAWN_VALUES, _ROWS_OF_A_DRAW, _DRAWS = 400_000, 100, 100
_ROWS_TO_COMPARE, _LEAST_LEAD = 4000, 0.05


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
    held_out: HeldOutPredictions,
    candidate: Candidate,
    training_labels: np.ndarray,
    is_adapted: bool = False,
) -> TrainingRecord:
    """Return a record with a candidate's calibration, and its scores at the held-out sites."""
    label_type = held_out.label_type
    metric = held_out.metric
    outputs = held_out.outputs[candidate]
    by_site = [(outputs[rows], held_out.labels[rows]) for rows in held_out.sites.values()]
    calibrator = calibrator_for(label_type).fit(by_site, training_labels, is_adapted)
    calibrated = calibrator.calibrate(outputs)
    baseline_output = label_type.prior(training_labels)
    table = held_out.with_candidates(
        {"calibrated": calibrated, "baseline": np.broadcast_to(baseline_output, outputs.shape)}
    )

    def site_figures(name: str, rows: np.ndarray) -> SiteFigures:
        has_linear = LINEAR_BASELINE in table.outputs
        groups = table.groups_at(rows)
        return {
            "name": name,
            "size": len(rows),
            "score": table.score("calibrated", rows),
            "guess": table.score("baseline", rows),
            "linear": table.score(LINEAR_BASELINE, rows) if has_linear else math.nan,
            "expected": self_predicted_score(calibrated[rows], groups, calibrator, metric),
            "top_share": top_share(outputs[rows]),
        }

    record: TrainingRecord = {
        "metric": metric.name,
        "sites": [site_figures(name, rows) for name, rows in table.sites.items()],
        "classes": [],
        "noise": _sampling_noise(table, "calibrated"),
        "guess": baseline_output.tolist(),
        "ranks_classes": False,
        "calibration": calibrator.about,
    }
    if label_type.has_classes:
        rows = table.all_positions
        record["classes"] = _class_figures(calibrated[rows], table.labels[rows], label_type.names)
        record["ranks_classes"] = _ranks_classes(held_out, candidate)
    return record


def _sampling_noise(held_out: HeldOutPredictions, candidate: Candidate) -> float:
    """Return the standard deviation of a score on n random samples, times √n."""
    rows = held_out.all_positions
    draws = np.random.default_rng(0).integers(len(rows), size=(_DRAWS, _ROWS_OF_A_DRAW))
    scores = np.array([held_out.score(candidate, rows[draw]) for draw in draws])
    scores = scores[np.isfinite(scores)]
    return float(scores.std()) * math.sqrt(_ROWS_OF_A_DRAW) if len(scores) else 0.0


def _ranks_classes(held_out: HeldOutPredictions, candidate: Candidate) -> bool:
    """Return whether the mean AUROC within the sites is above 0.5 by more than sampling noise."""
    (areas,) = replace(held_out, metric=METRICS["auroc"]).signed_site_scores([candidate])
    return finite_mean(areas) - 0.5 > 3 / math.sqrt(held_out.site_sizes.sum())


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
