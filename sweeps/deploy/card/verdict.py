"""Judging a model at one site: the estimated score, and a verdict with its reasons."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from benchmark.common.errors import join_first_few
from selection.metrics import ACCURACY, Groups, Metric, near_best_margin
from selection.statistics import bootstrap_interval, finite_mean
from sweeps.deploy.card.calibrators import Calibrator
from sweeps.deploy.card.columns import GRAVE, NOTABLE, ColumnFinding
from sweeps.deploy.card.record import (
    FEW_ROWS,
    FEWEST_SITES,
    TrainingRecord,
    estimate_score,
    self_predicted_score,
    sites_that_count,
    top_share,
)

FIT, WITH_CARE, DO_NOT_USE = "fit for use", "use with care", "don't use"
_LEAST_GAIN, _CLEAR_GAIN, _LOW_RECALL = 0.01, 0.05, 0.25
_GRAVE_COST = 0.5
_MOST_RESAMPLED, _MOST_REASONS = 5000, 3
NO_RECORD = (
    "This model has no figures from held-out sites and no summaries of its inputs, so there is no "
    "estimate, and only unknown categories and empty columns can be seen. It was exported by hand "
    "or by an earlier release: make it again with shiftbed deploy."
)
ANOTHER_SITE = (
    "The model is adapted to one site, and these inputs are unlike that site's, so it may be sure "
    "and wrong. For another site, deploy again."
)


@dataclass(frozen=True)
class SiteEvidence:
    """Holds a model's outputs at a site, and what is odd there. Unanswered rows are left out."""

    noun: str
    outputs: np.ndarray  # calibrated
    truth: np.ndarray  # NaN where there is no label
    groups: Groups
    findings: Sequence[ColumnFinding] = ()
    cost_of_odd_numbers: float = 0  # as a share of the model's lead on guessing
    is_another_site: bool = False  # than the one that the model is adapted to
    distance: float = math.nan  # from the labelled sites, among a network's features
    least_familiar: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def is_misread(self) -> bool:
        """Whether the model loses too much of its inputs here, or is misled by them too far."""
        if any(each.is_unreadable for each in self.findings):
            return True
        harm = sum(each.harm for each in self.findings)
        return harm / GRAVE + self.cost_of_odd_numbers / _GRAVE_COST >= 1


@dataclass(frozen=True)
class MeasuredScore:
    """Holds the score on a site's own labels, with its 95% interval."""

    size: int
    score: float
    low: float
    high: float
    guess: float


@dataclass(frozen=True, repr=False)
class Assessment:
    """Holds a card's figures and reasons.

    Figures are fractions, or in the label's unit. NaN means that one is not known.
    """

    dataset: str
    kind: Calibrator
    measure: Metric
    record: TrainingRecord
    site: SiteEvidence | None
    is_adapted: bool = False
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    baseline: float = math.nan  # of always guessing, on the held-out sites
    measured: MeasuredScore | None = None
    against: list[str] = field(default_factory=list)  # why not to use it
    doubts: list[str] = field(default_factory=list)

    @property
    def metric(self) -> str:
        return self.measure.name

    @property
    def verdict(self) -> str:
        return DO_NOT_USE if self.against else WITH_CARE if self.doubts else FIT

    @property
    def reasons(self) -> list[str]:
        ending = ", and nothing is amiss here" if self.site else ""
        beats = f"It beat {self.guessing} at every held-out site{ending}."
        return [*self.against, *self.doubts] or [beats]

    @property
    def warnings(self) -> list[str]:
        """All that is amiss, the verdict's reasons first."""
        others = [*self.record.get("warnings", ()), *(self.site.warnings if self.site else ())]
        return list(dict.fromkeys([*self.against, *self.doubts, *others]))

    @property
    def guessing(self) -> str:
        """A phrase for the baseline that always gives one answer."""
        guess = self.record.get("guess")
        return self.kind.guess_in_words(np.array(guess)) if guess else "guessing"

    @property
    def adaptation_assumes(self) -> str:
        """What must hold of a site for adapting to it to help."""
        if self.measure.is_of_numbers:
            return "the site's labels have about the usual level and spread"
        return "the site has all the classes, in about the usual shares"

    def text(self, score: float) -> str:
        """Return a score as the card prints it."""
        if math.isnan(score):
            return "undefined"
        if self.measure.is_fraction:
            return f"{score:.1%}"
        return f"{score:#.3g}".rstrip(".") if abs(score) < 999 else f"{score:,.0f}"

    def as_dict(self) -> dict[str, Any]:
        """Return the content of card.json."""
        own = ("verdict", "reasons", "metric", "estimate", "low", "high", "baseline", "warnings")
        found = {name: getattr(self, name) for name in own} | {
            "measured": self.measured and asdict(self.measured),
            "is_adapted": self.is_adapted,
            "adaptation_gain": self.record.get("adaptation", {}).get("gain"),
            "size": len(self.site.outputs) if self.site else None,
            "differences": list(map(asdict, self.site.findings if self.site else ())),
            "least_familiar": list(self.site.least_familiar if self.site else ()),
            "sites": self.record.get("sites", []),
            "classes": self.record.get("classes", []),
            "columns": self.record.get("columns", []),
        }
        return _with_nulls(found)


_Card = TypeVar("_Card", bound=Assessment)


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def assess(card: _Card) -> _Card:
    """Return a copy of the card with its figures and reasons filled in."""
    record, site, metric = card.record, card.site, card.measure
    figures: dict[str, Any] = {"measured": site and _measure_on_labels(site, record, metric)}
    if "sites" in record:
        told: tuple[float, ...] = ()
        if site and len(site.outputs):
            told = (
                self_predicted_score(site.outputs, site.groups, card.kind, metric),
                len(site.outputs),
            )
        figures |= dict(
            zip(("estimate", "low", "high"), estimate_score(record, metric, *told), strict=True)
        )
        figures["baseline"] = finite_mean(each["guess"] for each in sites_that_count(record))
        if site:  # A model that is misled stays sure of itself, so the interval must allow for it.
            lead = max(metric.sign * (figures["estimate"] - figures["baseline"]), 0)
            worse_end = "high" if metric.less_is_better else "low"
            figures[worse_end] -= metric.sign * site.cost_of_odd_numbers * lead
            figures["low"] = max(figures["low"], 0) if metric.is_fraction else figures["low"]
    if site and (site.is_misread or site.is_another_site):  # Confidence then means nothing.
        figures |= dict.fromkeys(("estimate", "low", "high"), math.nan)
    card = replace(card, **figures, against=[], doubts=[])
    reasons = [
        *(_reasons_from_site(card, site) if site else ()),
        *_reasons_from_record(card),
        *_reasons_from_adaptation(card),
    ]
    card.against.extend(text for is_grave, text in reasons if is_grave)
    card.doubts.extend(text for is_grave, text in reasons if not is_grave)
    return card


def _measure_on_labels(
    site: SiteEvidence, record: TrainingRecord, metric: Metric
) -> MeasuredScore | None:
    """Return the score on the site's labels, if it has any. Nothing else reads them."""
    if not len(rows := np.flatnonzero(~np.isnan(site.truth))):
        return None
    truth = site.truth if metric.is_of_numbers else np.nan_to_num(site.truth).astype(int)
    score = metric.score_rows(site.outputs, truth, site.groups, rows)
    guesses = np.broadcast_to(record.get("guess", math.nan), site.outputs.shape)
    guess = metric.score_rows(guesses, truth, site.groups, rows) if "guess" in record else math.nan
    low = high = math.nan
    if math.isfinite(score):
        part = np.random.default_rng(0).permutation(rows)[:_MOST_RESAMPLED]
        by_class = truth[part] if metric.is_fraction and metric.name != ACCURACY else None

        def of(drawn: np.ndarray) -> float:
            return metric.score_rows(site.outputs, truth, site.groups, part[drawn])

        ends = np.array(bootstrap_interval(of, len(part), by_class, metric.is_fraction))
        narrowed = (ends - of(np.arange(len(part)))) * math.sqrt(len(part) / len(rows))
        low, high = (score + narrowed).tolist()
    return MeasuredScore(len(rows), score, low, high, guess)


def _reasons_from_site(card: Assessment, site: SiteEvidence) -> Iterator[tuple[bool, str]]:
    """Yield (is_grave, reason) for each thing that is amiss at the site."""
    record, size, is_broken = card.record, len(site.outputs), site.is_misread
    total = sum(each.harm for each in site.findings)
    if site.findings and (is_broken or total >= NOTABLE):
        shown = [
            x for x in site.findings if x.is_unreadable or x.harm >= total / 20
        ] or site.findings
        yield from ((is_broken, str(each)) for each in shown[:_MOST_REASONS])
        if rest := [each.column for each in site.findings if each not in shown[:_MOST_REASONS]]:
            yield is_broken, f"Other columns differ too: {join_first_few(dict.fromkeys(rest))}."
    if not size:
        yield True, f"None of the site's {site.noun}s has anything that the model can read."
        return
    if size < FEW_ROWS:
        yield False, f"The site has only {size} {site.noun}(s), so any figure for it is rough."
    usual = max((each["top_share"] for each in record.get("sites", ())), default=1)
    if size >= FEW_ROWS and top_share(site.outputs) >= max(0.99, usual + 0.02):
        answer = card.kind.label_type.names[int(np.bincount(site.outputs.argmax(1)).argmax())]
        said = (
            f"It answers '{answer}' for nearly every {site.noun}, as it did at no held-out site. "
            "Unless the site has that class alone, its inputs are misread."
        )
        yield usual < 0.9 and not card.measured, said
    if site.is_another_site:
        yield not card.measured, ANOTHER_SITE
    if site.distance > (furthest := record.get("features", {}).get("furthest", math.nan)):
        said = (
            f"The site lies further from the labelled sites ({site.distance:.2f}) than any of them "
            f"does from the others (at most {furthest:.2f}), so the estimate may not carry over."
        )
        yield False, f"{said} Label a few of its samples to find out."
    if measured := card.measured:
        yield from _reasons_from_labels(card, measured, site.noun)


def _reasons_from_labels(
    card: Assessment, measured: MeasuredScore, noun: str
) -> Iterator[tuple[bool, str]]:
    """Yield (is_grave, reason) if the site's labels show a worse score than they should."""
    sign = card.measure.sign
    best = max(sign * measured.low, sign * measured.high)
    opening = (
        f"On the site's {measured.size:,} labelled {noun}(s) it gets {card.text(measured.score)}"
    )
    if sign * measured.score <= sign * measured.guess:
        is_sure = best <= sign * measured.guess or measured.size >= 10 * FEW_ROWS
        yield is_sure, f"{opening}, and {card.guessing} gets {card.text(measured.guess)}."
    elif best < min(sign * card.low, sign * card.high):
        yield False, f"{opening}, which is worse than the estimate allows."


def _why_it_may_beat_guessing(card: Assessment) -> str:
    """Return why it may beat guessing here, though it did not at the held-out sites, or ""."""
    sign, own, site = card.measure.sign, card.measured, card.site
    if own and min(sign * own.low, sign * own.high) > sign * own.guess:
        return "On this site's own labels, though, it does beat guessing."
    if not (site and len(site.outputs) and card.record["ranks_classes"]):
        return ""
    guess = self_predicted_score(
        site.outputs, site.groups, card.kind, card.measure, card.record["guess"]
    )
    said = "But it does rank the classes, and this site seems to have them in other shares."
    return said if sign * (card.estimate - guess) > _CLEAR_GAIN else ""


def _reasons_from_adaptation(card: Assessment) -> Iterator[tuple[bool, str]]:
    """Yield (is_grave, reason) if the model is adapted and too few labels can confirm that."""
    if card.is_adapted and not (card.measured and card.measured.size >= FEW_ROWS):
        said = f"It is adapted, which assumes that {card.adaptation_assumes}."
        yield False, f"{said} Only labels can confirm that: label {FEW_ROWS} samples, and check."


def _reasons_from_record(card: Assessment) -> Iterator[tuple[bool, str]]:
    """Yield (is_grave, reason) for each weakness that the held-out sites showed."""
    if "sites" not in card.record:
        yield False, NO_RECORD
        return
    yield from _reasons_from_held_out_scores(card)
    classes = (each for each in card.record["classes"] if each["recall"] < _LOW_RECALL)
    if missed := sorted(classes, key=lambda each: each["recall"]):
        recalls = join_first_few((f"'{x['name']}' (recall {x['recall']:.0%})" for x in missed), 3)
        yield False, f"On held-out data it missed most of {recalls}."


def _reasons_from_held_out_scores(card: Assessment) -> Iterator[tuple[bool, str]]:
    """Yield (is_grave, reason) for the first doubt that the model beats guessing."""
    record, sign, text = card.record, card.measure.sign, card.text
    if not (sites := sites_that_count(record)):
        yield False, f"Its {card.measure.in_a_sentence} is undefined at every held-out site."
        return
    mean, size = finite_mean(x["score"] for x in sites), sum(x["size"] for x in sites)
    deviations = 1 if record["ranks_classes"] else 3  # A gain without any signal is surely luck.
    chance = deviations * record["noise"] / math.sqrt(size)
    luck = max(chance, near_best_margin(sign * card.baseline, _LEAST_GAIN))
    if sign * (mean - card.baseline) <= luck:
        said = (
            f"It is no better than guessing, beyond chance: {text(mean)} on held-out data, where "
            f"{card.guessing} gets {text(card.baseline)}."
        )
        if hope := _why_it_may_beat_guessing(card):
            yield False, f"{said} {hope}"
        else:
            is_skewed = card.metric == ACCURACY and record["ranks_classes"]
            remedy = " To find the rarer classes, deploy with --metric balanced_accuracy."
            yield True, said + remedy * is_skewed
        return
    if not record["is_across_sites"]:
        yield (
            False,
            "No other site was there to test on, so nothing shows how it does at a new one.",
        )
    elif len(sites) < FEWEST_SITES:
        yield False, f"Only {len(sites)} site(s) could be held out: too few to say how sites vary."
    elif lost := [x for x in sites if sign * x["score"] <= sign * x["guess"]]:
        where = join_first_few(
            (f"{x['name']} ({text(x['score'])} against {text(x['guess'])})" for x in lost), 3
        )
        yield False, f"It was no better than guessing at the held-out site(s) {where}."
    elif min(sign * card.low, sign * card.high) <= sign * card.baseline:
        yield False, f"Its interval reaches the {text(card.baseline)} of {card.guessing}."
