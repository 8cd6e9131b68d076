"""What enters the hashes that name runs, studies and scores."""

import json
import re
import shlex
from dataclasses import MISSING, dataclass, fields
from typing import Any

from benchmark.common.files import digest

NO_TARGET = "none"
SOUP = "soup"  # the `averaging` of a run whose candidates are means of other runs' weights


def values_to_hash(settings: Any, released: str) -> dict[str, Any]:
    """Return a dataclass's values to hash: the `released` fields, and others off their default.

    This way, adding a setting renames nothing that is stored. Never add to a list of released
    names.
    """
    values = {}
    for each in fields(settings):
        value = getattr(settings, each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if each.compare and (each.name in released.split() or value != default):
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
    averaging: str = "none"
    draw: int = 0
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
    """Return the id of a round: the runs of one setting and seed, on every target."""
    return digest([algorithm, hparams, averaging, int(draw), int(seed)], 8)


def without_paths(command: str) -> str:
    """Return a command with placeholders for its files and folders, so that it can be shared."""
    words = shlex.split(command)
    for at, word in enumerate(words):
        key, equals, value = word.partition("=")
        is_setting = equals and re.fullmatch(r"\+*[\w.]+", key)
        if is_setting and _is_local(key.lstrip("+"), value.strip("'\"")):
            words[at] = f"{key}={key.lstrip('+').rpartition('.')[2].upper()}"
        elif words[at - 1] in ("--config-dir", "--site") or (at == 2 and words[1] == "deploy"):
            words[at] = "PATH" if _is_local("dataset", word) or at > 2 else word
    return shlex.join(words)


def _is_local(key: str, value: str) -> bool:
    """Return whether a setting's value is a local path."""
    if key in ("dataset", "weights"):  # Their other values are plain names.
        return bool(re.search(r"[/\\.~]", value))
    is_path = re.search(r"(^|[\s:,='\"\[])(~|\.{0,2}/)", value)
    return key.endswith(("data_dir", "cache_dir", "image_root")) or key == "out" or bool(is_path)
