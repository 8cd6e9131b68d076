"""The error that commands show as one message, without a traceback."""


class AlgorithmError(ValueError):
    """An unknown algorithm or a bad hyperparameter. The message names the remedy."""
