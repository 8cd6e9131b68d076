"""The error that commands show as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the remedy."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice, or lists all if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"Did you mean '{by_lower[close[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}."


def describe_error(error: BaseException) -> str:
    """Return a UserError's message, or any other error's type and first line."""
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


class DivergedError(UserError):
    """Training produced NaN or infinite values."""

    def __init__(self, symptom: str) -> None:
        super().__init__(f"The run diverged: {symptom}. Try a lower rate or a weaker penalty.")


def join_first_few(names: Iterable[str], limit: int = 5, separator: str = ", ") -> str:
    """Join the first `limit` names and count the rest, as in "a, b and 3 more"."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest
