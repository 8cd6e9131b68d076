"""The comparison's result in plain sentences."""

from collections.abc import Sequence

from selection.comparison import Comparison
from selection.criteria import BASELINE, OURS, RANDOM
from selection.criteria.builtin import ORACLE
from selection.report.grid import counted


def finding(comparisons: Sequence[Comparison], against_chance: bool = True) -> str:
    """Empty where nothing is compared with Val."""
    picks = [each for each in comparisons if not each.criterion.combines]
    rivals = [each for each in picks if each.criterion.name not in (BASELINE, RANDOM, ORACLE)]
    lead = [each for each in rivals if each.criterion.name == OURS or len(rivals) == 1]
    others = [each for each in rivals if each not in lead]
    sentences = [*map(_one, lead), _many(others, "other " if lead else "")]
    if against_chance:
        sentences += [_against_chance(each) for each in picks if each.criterion.name == RANDOM]
    sentences += [_one(each) for each in comparisons if each.criterion.combines and each.difference]
    return " ".join(filter(None, sentences))


def _one(comparison: Comparison) -> str:
    label, difference = comparison.criterion.label, comparison.difference
    if difference is None:
        return f"{label} can't be compared with Val: no seed has a pick for every target."
    seeds = counted(difference.n, "seed")
    if comparison.verdict == "same":
        return f"{label} gives the same accuracy as Val in every pool (n = {seeds})."
    opening = f"Chosen within each seed, {label} differs from Val by {difference.mean:+z.2f} points"
    if difference.n == 1:
        return f"{opening}; one seed can't tell that from noise."
    if difference.low is None:
        return (
            f"{opening}; all {difference.n} seeds give that very figure, so there is no spread "
            "to judge it by."
        )
    judgement = {
        "better": "the gain is larger than the noise between seeds",
        "worse": "the loss is larger than the noise between seeds",
        "within noise": "the difference is within noise",
    }[comparison.verdict]
    return (
        f"{opening} (95% interval {difference.low:+z.2f} to {difference.high:+z.2f}, "
        f"n = {seeds}): {judgement}."
    )


def _many(comparisons: Sequence[Comparison], other: str) -> str:
    if not any(each.difference and each.difference.low is not None for each in comparisons):
        return ""
    clauses = [
        f"{', '.join(labels)} {'is' if len(labels) == 1 else 'are'} {verdict} than Val"
        for verdict in ("better", "worse")
        if (labels := [each.criterion.label for each in comparisons if each.verdict == verdict])
    ]
    if not clauses:
        return f"No {other}criterion that is blind to the target differs from Val beyond noise."
    return (
        f"Beyond noise, {' and '.join(clauses)}; but with many criteria compared at once, "
        "some intervals miss by chance."
    )


def _against_chance(random: Comparison) -> str:
    if random.difference is None:
        return ""
    return {
        "worse": f"Val beats a random pick by {-random.difference.mean:.2f} points, beyond noise.",
        "better": f"Val loses to a random pick by {random.difference.mean:.2f} points, "
        "beyond noise.",
        "within noise": "Val itself is within noise of a random pick "
        f"(n = {counted(random.difference.n, 'seed')}).",
    }.get(random.verdict, "")
