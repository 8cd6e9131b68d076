"""The released home of the error class."""

from benchmark.common.errors import UserError

__all__ = ["UserError"]
