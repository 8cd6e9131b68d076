"""Identify the languages that texts are written in."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

ENGLISH = "en"
# Languages are identified from the first characters of a sample of the texts.
_MAX_TEXTS = 300
_MAX_CHARACTERS = 500
# A less certain guess is ignored. That leaves out codes, and texts of a word or two.
_MIN_PROBABILITY = 0.5
# A rarer language is ignored, since the identifier mislabels up to 3% of English tweets.
_MIN_SHARE = 0.1


@cache
def _language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_shares(texts: Sequence[str]) -> dict[str, float]:
    """Return the ISO 639 code of each language that a tenth of the texts are clearly in.

    With each comes its share among all the texts in those languages.
    """
    non_empty = [text for text in texts if text]
    sample = non_empty[:: len(non_empty) // _MAX_TEXTS + 1]
    guesses = (_language_identifier().classify(text[:_MAX_CHARACTERS]) for text in sample)
    counts = Counter(code for code, probability in guesses if probability > _MIN_PROBABILITY)
    common = {code: n for code, n in counts.most_common() if n >= _MIN_SHARE * len(sample)}
    return {code: count / sum(common.values()) for code, count in common.items()}
