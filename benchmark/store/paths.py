"""Paths from the command line. It imports little, so that `--help` stays quick."""

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """A path as typed. A shell leaves `~` alone inside quotes, and zsh does after `=`."""
    return Path(os.path.expanduser(text))
