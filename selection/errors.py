"""The released name of the error class."""

from benchmark.common.errors import UserError

SelectionError = UserError
