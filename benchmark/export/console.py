"""What the commands that write and use an export share: errors and warnings as plain lines."""

import os
import sys
import warnings
from collections.abc import Callable


def run_command(command: Callable[[], None], *other_errors: type[Exception]) -> int:
    """The exit status."""
    from benchmark.errors import UserError
    from benchmark.store.files import StoreError

    mistakes: tuple[type[Exception], ...] = (UserError, StoreError, *other_errors)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: say(f"warning: {message}")  # type: ignore[assignment]
            command()
        sys.stdout.flush()
    except mistakes as error:
        say(f"error: {error}")
        return 2
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        say(f"error: {error}. Check the path, its permissions and the free space.")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def say(message: str) -> None:
    print(message, file=sys.stderr)
