"""The `shiftbed` command. Each subcommand is a module here that parses, calls and prints.

A module has `parse(parser, words)` and `run(options)`, and imports what is heavy inside `run`, so
that --help is quick. `words` are the command line's arguments.
"""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from benchmark.common.console import say, warn
from benchmark.common.errors import UserError, suggest

COMMANDS = {
    "deploy": "make a model for a new site from labelled ones, in one go",
    "doctor": "check this machine: its GPU, driver, disk, weights and data",
    "data": "check a data set: its counts, unreadable files and duplicates",
    "sweep": "train a pool of models, leaving one domain out, and compare ways to pick one",
    "status": "show the progress of a sweep",
    "report": "print the tables of sweeps, ours or DomainBed's",
    "export": "save a sweep's pick, ensemble or soup as a model of its own",
    "predict": "predict for images or a table's rows with a saved model",
    "check": "estimate how well a model will work at a site, and what differs there",
    "score": "measure and rank the features of models that were trained elsewhere",
    "rescore": "score a sweep's snapshots again, under other settings",
    "theory": "analyse expansion functions, learnability and bounds",
    "tables": "remake the tables and figures beside stored studies",
}
_EXAMPLES = """
typical use:
  shiftbed sweep                                  a demo, in a minute
  shiftbed data my_data                           check DOMAIN/CLASS/IMAGE folders, or a table
  shiftbed sweep dataset=my_data                  train, leaving out each domain in turn
  shiftbed report runs                            compare the selection methods

  shiftbed deploy my_data my_model --site new     or go straight to a model for a new site
  shiftbed predict my_model more_data             and use it
  shiftbed check my_model later_data              check that it still works on later data

shiftbed COMMAND --help explains each.
"""
_STATUS_OF_USER_ERROR = 2
_STATUS_OF_INTERRUPT = 130


def _parser() -> argparse.ArgumentParser:
    listed = "".join(f"  {name:9}{summary}\n" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="shiftbed",
        usage="shiftbed [--help] [--version] COMMAND ...",
        description=f"A benchmark harness for domain generalisation.\n\ncommands:\n{listed}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    return parser


def _dispatch(name: str = "--help", *words: str) -> int:
    """Run the named subcommand with the remaining arguments, and return its exit status."""
    if name.startswith("-") and _parser().parse_args([name]).version:
        from importlib.metadata import version

        print("shiftbed", version("shiftbed"))
        return 0
    if name not in COMMANDS:
        raise UserError(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    # For the user's own algorithms and plugins. It goes last, so that it shadows no library.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    command = import_module(f"{__name__}.{name}")
    options = command.parse(argparse.ArgumentParser(prog=f"shiftbed {name}"), list(words))
    return command.run(options) or 0


def main(words: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status.

    This is the only place where a user's mistake is turned into an error message.
    """
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: warn(message)  # type: ignore[assignment]
            return _dispatch(*(sys.argv[1:] if words is None else words))
    except UserError as error:
        say(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free space, and run again."
        say(f"error: {place}{error.strerror or error}. {remedy}")
    except KeyboardInterrupt:
        return _STATUS_OF_INTERRUPT
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return _STATUS_OF_USER_ERROR
