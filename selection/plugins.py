"""Loading and checking users' plugins: their criteria, methods, metrics and distances."""

import re
import runpy
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module

from benchmark.common.errors import UserError, describe_error
from benchmark.common.files import user_path


def load_plugin(module: str) -> None:
    """Run a module, given by name or as a .py file, so that it registers what it defines."""
    try:
        # A file in the working folder wins over a package of its name, such as `selection`.
        file = user_path(f"{module.removesuffix('.py')}.py")
        if module.endswith(".py") or file.is_file():
            runpy.run_path(str(file))
        else:
            import_module(module)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Can't load the plugin {module}: {describe_error(error).rstrip('.')}. "
            "Give a .py file, or the name of a module that Python can import."
        ) from error


def check_plugin_name(name: str, taken: Collection[str], kind: str) -> None:
    """Raise UserError if a plugin's name is malformed or already taken.

    `kind`, such as "metric", is what the message calls the plugin.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise UserError(f'A {kind} needs a name of letters, digits and hyphens, as in "my-{kind}".')
    if name in taken:
        raise UserError(f"'{name}' is a built-in name. Give your {kind} another.")


@contextmanager
def blame_errors_on(culprit: str, hint: str = "Fix it.") -> Iterator[None]:
    """Turn any exception in the block into a UserError that names `culprit`."""
    try:
        yield
    except Exception as error:
        raise UserError(
            f"{culprit} failed with {describe_error(error).rstrip('.')}. {hint}"
        ) from error
