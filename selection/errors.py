"""The error that commands show as one message, without a traceback."""


class SelectionError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""
