"""Reading DomainBed's results.jsonl, which has a line of JSON for each checkpoint.

DomainBed calls a domain an *env*, and splits each into an *in* part for training and an *out* part
for validation. `trial_seed` seeds that split, and `hparams_seed` draws the hyperparameters.
"""

import json
import re
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from benchmark.store.candidates import Study

RESULTS_NAME = "results.jsonl"
_SHORT_NAMES_BY_DATASET = {
    "PACS": ["A", "C", "P", "S"],
    "VLCS": ["C", "L", "S", "V"],
    "OfficeHome": ["A", "C", "P", "R"],
    "TerraIncognita": ["L100", "L38", "L43", "L46"],
    "DomainNet": ["clip", "info", "paint", "quick", "real", "sketch"],
    "ColoredMNIST": ["+90%", "+80%", "-90%"],
    "RotatedMNIST": ["0", "15", "30", "45", "60", "75"],
}
# Runs that differ in these see other data, so they are never pooled.
_SPLIT_DEFAULTS = {
    "holdout_fraction": 0.2,
    "uda_holdout_fraction": 0,  # the target's share for unsupervised domain adaptation
    "task": "domain_generalization",
}
_BACKBONE_KEY = re.compile(
    r"(backbone|arch|architecture|model|net|network|encoder|featurizer)(_name|_type|_arch)?"
)
# These flags identify the backbone, as they are off unless the user sets them. A flag that is on
# by default identifies nothing, because forks with other backbones keep it.
_NETWORK_FLAGS = ("vit", "resnet18")
_DEFAULT_NETWORK_FLAG = "resnet50_augmix"
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class CheckpointRecord:
    """One checkpoint of a DomainBed run."""

    args: dict[str, Any]  # the command-line arguments of DomainBed's training script
    hparams: dict[str, Any]
    step: int
    in_acc: list[float]  # on each domain's 80% split
    out_acc: list[float]  # on its 20% split

    @property
    def test_envs(self) -> list[int]:
        """The indices of the domains that the run did not train on."""
        return sorted(set(self.args["test_envs"]))


def read_records(path: Path) -> tuple[list[CheckpointRecord], list[str]]:
    """Return a file's valid records, and a description of each invalid line."""
    content = path.read_bytes()
    lines = re.split(r"\r\n?|\n", content.decode(json.detect_encoding(content), "replace"))
    records = []
    faults = []
    for number, line in enumerate(lines, 1):
        # A crash can leave zeros where the file system had not yet written.
        if not (line := line.strip("\ufeff\0\x1a \t")):
            continue
        try:
            records.append(_parse_record(json.loads(line)))
        except (json.JSONDecodeError, RecursionError):
            is_last = not "".join(lines[number:]).strip()
            faults.append(f"line {number} is {'cut off' if is_last else 'not JSON'}")
        except KeyError as error:
            faults.append(f"line {number} lacks {error}")
        except (TypeError, ValueError) as error:
            faults.append(f"line {number} is not a DomainBed record ({error})")
    return records, faults


def _parse_record(line: Any) -> CheckpointRecord:
    """Parse one decoded line. Raise KeyError, TypeError or ValueError if it is not a record."""
    if not isinstance(line, dict):
        raise TypeError("it is not an object")
    args = line["args"]
    hparams = line.get("hparams", {})
    if not isinstance(args, dict) or not isinstance(hparams, dict):
        raise TypeError("args and hparams must be objects")
    for name in ("dataset", "algorithm"):
        if not isinstance(args[name], str) or not args[name].isprintable():
            raise TypeError(f"{name} is not text")
    envs = list(takewhile(lambda env: _has_domain(line, env), count()))
    if not isinstance(args["test_envs"], list):
        raise TypeError("test_envs is not a list")
    args = {
        **args,
        **{name: _parse_integer(args[name], name) for name in ("trial_seed", "hparams_seed")},
        "test_envs": [_parse_integer(env, "test_envs") for env in args["test_envs"]],
    }
    if len(envs) < 2 or not set(args["test_envs"]) <= set(envs):
        raise KeyError(f"env{len(envs)}_in_acc")
    return CheckpointRecord(
        args,
        hparams,
        _parse_integer(line["step"], "step"),
        [_parse_fraction(line, f"env{env}_in_acc") for env in envs],
        [_parse_fraction(line, f"env{env}_out_acc") for env in envs],
    )


def _has_domain(line: dict[str, Any], env: int) -> bool:
    return f"env{env}_in_acc" in line or f"env{env}_out_acc" in line


def _parse_integer(value: Any, name: str) -> int:
    if type(value) not in (int, float) or not 0 <= value < 2**63 or value % 1:
        raise ValueError(f"{name} is not a whole number")
    return int(value)


def _parse_fraction(line: dict[str, Any], name: str) -> float:
    if type(line[name]) not in (int, float) or not 0 <= line[name] <= 1:
        raise ValueError(f"{name} is not a number from 0 to 1")
    return float(line[name])


def study_of(record: CheckpointRecord) -> Study:
    """Return the study that a record belongs to: its data set, backbone and protocol."""
    dataset = record.args["dataset"]
    n_domains = len(record.in_acc)
    names = _SHORT_NAMES_BY_DATASET.get(dataset, [])
    if len(names) != n_domains:
        names = [f"env{env}" for env in range(n_domains)]
    backbone = _guess_backbone(record)
    # These are the settings that differ from DomainBed's defaults.
    changed = {
        name: record.args[name]
        for name, default in _SPLIT_DEFAULTS.items()
        if record.args.get(name, default) != default
    }
    if len(record.test_envs) > 2:
        changed["sources"] = [
            name for index, name in enumerate(names) if index not in record.test_envs
        ]
    if backbone == _UNKNOWN and record.hparams.get(_DEFAULT_NETWORK_FLAG):
        changed["augmix"] = True  # It may have changed the weights, so keep such runs separate.
    return Study(
        dataset=dataset,
        preset="DomainBed",
        backbone=backbone,
        domains=names,
        short_names=names,
        search="random",
        reported_split="train",  # The target is scored on its 80% split.
        protocol=changed,
    )


def _guess_backbone(record: CheckpointRecord) -> str:
    """Guess the backbone's name from the record's arguments and hyperparameters."""
    named = (
        value
        for key, value in sorted((record.args | record.hparams).items())
        if _BACKBONE_KEY.fullmatch(key) and isinstance(value, str) and value.strip()
    )
    flags = (flag for flag in _NETWORK_FLAGS if record.hparams.get(flag))
    return next(named, None) or next(flags, _UNKNOWN)
