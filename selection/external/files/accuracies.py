"""Validation accuracies as people type them."""

from collections.abc import Sequence

from benchmark.common.errors import UserError


def read_accuracies(words: Sequence[str], n_files: int) -> tuple[list[float], list[str]]:
    """Fractions, and a note if their unit was inferred."""
    texts = [part.strip() for word in words for part in word.split(",") if part.strip()]
    values = [_value(text) for text in texts]
    if len(values) != n_files:
        raise UserError(
            f"--val-acc has {len(values)} value(s) for {n_files} file(s). Give one for each file, "
            "in the same order, with a point for decimals."
        )
    is_percent = [text.endswith("%") or x > 1 for text, x in zip(texts, values, strict=True)]
    if not any(is_percent):
        return values, []
    for text, value, percent in zip(texts, values, is_percent, strict=True):
        if value and not percent:
            raise UserError(
                f"--val-acc has percentages, and {text} could be a fraction. Give all as "
                "fractions, or put % after each."
            )
    is_inferred = not all(text.endswith("%") for text in texts)
    note = f"Reading --val-acc as percent: {' '.join(f'{value:g}%' for value in values)}."
    return [value / 100 for value in values], [note] if is_inferred else []


def _value(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) <= 100:
            return value
    except ValueError:
        pass
    raise UserError(
        f"'{text}' is not an accuracy. Name the files first, then --val-acc with fractions (0.93) "
        "or percentages (93%)."
    )
