"""A sweep called from Python. Its settings become the words of the equal command."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from sweeps.composing import changes_from_preset, compose_config
from sweeps.planning import plan_sweep
from sweeps.running import run_sweep


def run_from_python(settings: dict[str, Any]) -> pd.DataFrame:
    folder = settings.pop("config_dir", None)
    config_dir = user_path(folder) if folder else None
    overrides = list(_overrides(settings))
    options = ["--config-dir", str(config_dir)] if config_dir else []
    config = compose_config(overrides, config_dir)
    command = shlex.join(["shiftbed", "sweep", *options, *overrides])
    sweep = plan_sweep(config, changes_from_preset(config, config_dir), command)
    run_sweep(sweep, show=lambda table: None)
    return sweep.folder.table([sweep.plan]).rows if sweep.folder.plans() else pd.DataFrame()


def _overrides(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if (prefix, key) == ("launcher.", "name"):
            yield f"launcher={value}"
        elif isinstance(value, Mapping) and value:
            yield from _overrides(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={_word(value)}"


def _word(value: Any) -> str:
    if isinstance(value, type):
        if value.__module__ == "__main__":
            raise UserError(
                f"Worker processes can't import {value.__name__} from a script or a notebook. "
                "Put it in a .py file in the working folder, and import it from there."
            )
        is_ours = value.__module__.startswith("algorithms.")
        return value.__name__ if is_ours else f"{value.__module__}.{value.__name__}"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        quote = "" if re.fullmatch(r"[\w./-]+", text) else '"' if "'" in text else "'"
        return f"{quote}{text}{quote}"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_word(each)}" for key, each in value.items()) + "}"
    if isinstance(value, Iterable):
        return f"[{','.join(map(_word, value))}]"
    return str(value)
