"""Identify the languages that texts are written in."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

ENGLISH = "en"
_TEXTS_TO_JUDGE, _LETTERS_TO_JUDGE = 300, 500
# Codes, and texts of a word or two, reach this probability in no language.
_LEAST_PROBABILITY = 0.5
# The identifier puts up to 3% of English tweets in some other language.
_LEAST_SHARE = 0.1


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_shares(texts: Sequence[str]) -> dict[str, float]:
    """Return the ISO 639 code of each language that a tenth of the texts are clearly in.

    With each comes its share among all the texts in those languages.
    """
    filled = [text for text in texts if text]
    sample = filled[:: len(filled) // _TEXTS_TO_JUDGE + 1]
    guesses = (_identifier().classify(text[:_LETTERS_TO_JUDGE]) for text in sample)
    counts = Counter(code for code, probability in guesses if probability > _LEAST_PROBABILITY)
    common = {code: n for code, n in counts.most_common() if n >= _LEAST_SHARE * len(sample)}
    return {code: count / sum(common.values()) for code, count in common.items()}
