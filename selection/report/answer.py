"""What to use, and how sure that is, in plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmark.store.candidates import CandidateTable, Study
from selection.comparison import Comparison
from selection.criteria import BASELINE, OURS, RANDOM, Criterion
from selection.criteria.builtin import ADAPTED, ENSEMBLE
from selection.metrics import Metric
from selection.report.grid import counted, interval
from selection.report.naming import spelt_out
from selection.statistics import Estimate

_IN_WORDS = {
    BASELINE: "the model that does best on the sources' validation data (Val)",
    OURS: "the paper's variation criterion (Ours)",
    ENSEMBLE: "an ensemble of the models that do best on validation (Ensemble)",
    ADAPTED: "the ensemble fitted to the target's unlabelled inputs (Adapted)",
}


@dataclass(frozen=True)
class Answer:
    """Only `with_inputs` is about a rule that reads anything of the target."""

    advice: str = ""
    outcome: str = ""  # of following it
    evidence: str = ""
    with_inputs: str = ""

    @property
    def paragraphs(self) -> list[str]:
        lead = f"{self.advice} {self.outcome}".strip()
        return [each for each in (lead, self.evidence, self.with_inputs) if each]


def advised(comparisons: Sequence[Comparison]) -> Comparison | None:
    """Val, unless a rule that is as blind to the target beats it beyond noise."""
    winners = [each for each in _rivals(comparisons) if each.verdict == "better"]
    baseline = next((each for each in comparisons if each.criterion.name == BASELINE), None)
    return max(winners, key=lambda x: x.difference.mean if x.difference else 0, default=baseline)


def answer(
    comparisons: Sequence[Comparison], table: CandidateTable, metric: Metric, idle: Sequence[str]
) -> Answer:
    """`idle` are the targets where Val's pick is no better than a constant."""
    best, rivals = advised(comparisons), _rivals(comparisons)
    picks = [each for each in rivals if not each.criterion.combines]
    named = [
        each
        for each in sorted(rivals, key=lambda each: each is not best)
        if each is best
        or each.criterion.name == OURS
        or (each.difference if each.criterion.combines else len(picks) == 1)
    ]
    others = [each for each in rivals if each not in named]
    evidence = [
        f"For {', '.join(idle)}, Val's pick is no better than one constant answer." * bool(idle),
        *(_one(each, is_first=each is named[0], is_known=each is best) for each in named),
        _many(others, "other " * bool(named)),
        *(_against_chance(x, best) for x in comparisons if x.criterion.name == RANDOM and not idle),
    ]
    if best and best.difference and len(rivals) > 1:
        evidence.append(flattered(best.criterion.label, len(rivals) + 1))
    with_inputs = [
        f"{_one(each)} That is domain adaptation, not generalisation."
        for each in comparisons
        if each.criterion.access == "inputs" and each.by_target
    ]
    outcome = _outcome(best, table.study, metric) if best else ""
    if outcome and (missing := len({each.run for each in table.absences})):
        outcome += f" This may change, as the study lacks {counted(missing, 'planned run')}."
    return Answer(
        f"Use {_described(best.criterion)}." if best and best.mean else "",
        outcome,
        " ".join(filter(None, evidence)),
        " ".join(with_inputs),
    )


def judged(difference: Estimate) -> str:
    """A paired difference, to end a sentence."""
    points = f"{difference.mean:+z.2f} points"
    if difference.n == 1:
        return f"{points}; one seed can't tell that from noise"
    if difference.low is None:
        return (
            f"{points}; all {difference.n} seeds give that very figure, so there is no spread "
            "to judge it by"
        )
    verdict = "the difference is within noise"
    if difference.excludes_zero:
        change = "gain" if difference.mean > 0 else "loss"
        verdict = f"the {change} is larger than the noise between seeds"
    seeds = counted(difference.n, "seed")
    return f"{points} (95% interval {interval(difference)}, n = {seeds}): {verdict}"


def beyond_noise(differences: dict[str, Estimate | None], baseline: str, kind: str) -> str:
    """Which of these, by their labels, differ from the baseline. Empty without an interval."""
    known = {label: x for label, x in differences.items() if x and x.low is not None}
    clauses = [
        f"{', '.join(labels)} {'is' if len(labels) == 1 else 'are'} {word} than {baseline}"
        for word, sign in (("better", 1), ("worse", -1))
        if (labels := [name for name, x in known.items() if x.excludes_zero and sign * x.mean > 0])
    ]
    if not clauses:
        return f"No {kind} differs from {baseline} beyond noise." * bool(known)
    caution = "; but with many compared at once, some intervals miss by chance" * (len(known) > 1)
    return f"Beyond noise, {' and '.join(clauses)}{caution}."


def flattered(winner: str, among: int) -> str:
    return f"{winner} came first of {among} on these very targets, so expect less elsewhere."


def _rivals(comparisons: Sequence[Comparison]) -> list[Comparison]:
    blind = (each for each in comparisons if each.criterion.access == "none" and each.by_target)
    return [each for each in blind if each.criterion.name not in (BASELINE, RANDOM)]


def _described(rule: Criterion) -> str:
    if rule.name in _IN_WORDS:
        return _IN_WORDS[rule.name]
    if rule.variation_column:
        return f"the variation criterion {rule.label}"
    return f"the rule {rule.label} ({rule.meaning})"


def _outcome(best: Comparison, study: Study, metric: Metric) -> str:
    if (mean := best.mean) is None:
        return ""
    sure = "one seed, so no interval" if mean.n == 1 else counted(mean.n, "seed")
    if mean.low is not None:
        possible = replace(mean, low=max(mean.low, 0), high=min(mean.high or 0, 100))
        sure = f"95% interval {interval(possible, '.1f')}, {sure}"
    name = metric.in_a_sentence
    cells = sorted((each.mean, spelt_out(study, x)) for x, each in best.by_target.items())
    if len(cells) == 1:
        return f"Its {name} on the unseen domain {cells[0][1]} is {mean.mean:.1f}% ({sure})."
    ends = " to ".join(f"{value:.1f}% ({target})" for value, target in (cells[0], cells[-1]))
    return f"Its {name} on unseen domains averages {mean.mean:.1f}% ({sure}), from {ends}."


def _one(comparison: Comparison, is_first: bool = False, is_known: bool = False) -> str:
    rule, difference = comparison.criterion, comparison.difference
    name = rule.label if is_known else _described(rule)
    subject = name if is_known else name[0].upper() + name[1:]
    if difference is None:
        return f"{subject} can't be compared with Val: no seed has a pick for every target."
    if comparison.verdict == "same":
        seeds = counted(difference.n, "seed")
        return f"{subject} gives the same accuracy as Val in every pool (n = {seeds})."
    subject = f"Chosen within each seed, {name}" if is_first else subject
    val = "Val, the pick by validation alone," if is_known else "Val"
    return f"{subject} differs from {val} by {judged(difference)}."


def _many(comparisons: Sequence[Comparison], other: str) -> str:
    differences = {each.criterion.label: each.difference for each in comparisons}
    return beyond_noise(differences, "Val", f"{other}rule that is blind to the target")


def _against_chance(random: Comparison, best: Comparison | None) -> str:
    if random.difference is None:
        return ""
    gain, seeds = random.difference.mean, counted(random.difference.n, "seed")
    sentence = {
        "worse": f"Val beats a random pick by {-gain:.2f} points, beyond noise.",
        "better": f"Val loses to a random pick by {gain:.2f} points, beyond noise.",
        "within noise": f"Val itself is within noise of a random pick (n = {seeds}).",
    }.get(random.verdict, "")
    if best and best.difference and best.difference.mean < gain:
        sentence += f" A random pick also averages more than {best.criterion.label}."
    return sentence.strip()
