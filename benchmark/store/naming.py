"""Build the hashes that name runs, studies and scores, and remove paths from stored commands.

A *run* is one training job, and a *study* is the set of runs that share a data set and a protocol.
A run's *target* is the domain that it never trains on and is tested on.
"""

import json
import re
import shlex
from dataclasses import MISSING, dataclass, fields
from typing import Any

from benchmark.common.files import digest

NO_TARGET = "none"  # the `target` of a run that trains on all domains
SOUP = "soup"  # the `averaging` of a run whose candidates are means of other runs' weights


def values_to_hash(settings: Any, always_hashed: str) -> dict[str, Any]:
    """Return the values to hash: the fields in `always_hashed`, and others off their default.

    `always_hashed` has field names separated by spaces. Never add to it: that a new setting is left
    out at its default is what keeps stored names valid.
    """
    values = {}
    for each in fields(settings):
        value = getattr(settings, each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        # A field that is declared with compare=False is never hashed.
        if each.compare and (each.name in always_hashed.split() or value != default):
            values[each.name] = value
    return values


def settings_name(run: str) -> str:
    """Return a run's name without the hash of its data and code."""
    return run.rpartition("-")[0]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The settings that differ between the runs of one study."""

    algorithm: str
    hparams: dict[str, Any]
    averaging: str = "none"  # of weights over the steps: "sma" or "swad"; or else SOUP
    draw: int = 0  # the index of the hyperparameters in a random search; 0 is the defaults
    seed: int = 0
    target: str = NO_TARGET  # a domain's short name
    held_out: str = ""  # a second domain left out, for leave-one-out

    @property
    def roles(self) -> list[tuple[str, str]]:
        """The (target, held_out) pairs. If two domains are held out, each is a target once."""
        pair = (self.target, self.held_out)
        return [pair, (self.held_out, self.target)] if self.held_out else [pair]

    @property
    def round(self) -> str:
        """The id that this run shares with the same setting and seed on other targets."""
        hparams = json.dumps(self.hparams, sort_keys=True)
        return round_id(self.algorithm, hparams, self.averaging, self.draw, self.seed)


def round_id(algorithm: str, hparams: str, averaging: str, draw: int, seed: int) -> str:
    """Return the id of a round: the runs of one setting and seed, on every target.

    `hparams` is JSON with sorted keys, as in the candidate table.
    """
    return digest([algorithm, hparams, averaging, int(draw), int(seed)], 8)


def without_paths(command: str) -> str:
    """Return a command with placeholders for its files and folders, so that it can be shared."""
    words = shlex.split(command)
    for index, word in enumerate(words):
        key, equals, value = word.partition("=")
        is_setting = equals and re.fullmatch(r"\+*[\w.]+", key)
        if is_setting and _is_local(key.lstrip("+"), value.strip("'\"")):
            words[index] = f"{key}={key.lstrip('+').rpartition('.')[2].upper()}"
        elif words[index - 1] in ("--config-dir", "--site") or (
            index == 2 and words[1] == "deploy"
        ):
            words[index] = "PATH" if _is_local("dataset", word) or index > 2 else word
    return shlex.join(words)


def _is_local(key: str, value: str) -> bool:
    """Return whether a setting's value is a local path."""
    if key in ("dataset", "weights"):  # Their other values are plain names.
        return bool(re.search(r"[/\\.~]", value))
    is_path = re.search(r"(^|[\s:,='\"\[])(~|\.{0,2}/)", value)
    return key.endswith(("data_dir", "cache_dir", "image_root")) or key == "out" or bool(is_path)
