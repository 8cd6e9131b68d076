"""Sweeps called from Python. The settings become the arguments of the equivalent command."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from benchmark.common.errors import UserError
from benchmark.common.files import user_path, write_bytes
from benchmark.common.machine import default_cache_dir
from selection.predictions.columns import with_prediction_columns
from sweeps.planning import plan_sweeps
from sweeps.running import run_sweeps


def run_from_python(settings: dict[str, Any]) -> pd.DataFrame:
    """Run or resume the sweeps that the settings describe, and return their candidates."""
    config_dir = settings.pop("config_dir", None)
    if isinstance(frame := settings.get("dataset"), pd.DataFrame):
        settings["dataset"] = _write_to_cache(
            frame, Path(settings.get("cache_dir") or default_cache_dir())
        )
    sweeps = plan_sweeps(list(_overrides(settings)), user_path(config_dir) if config_dir else None)
    # With this `show`, the HTML page is written and no report is printed.
    run_sweeps(sweeps, show=lambda table: None)
    # A plan lists one sweep's runs, and `table` gathers their candidates from the study's folder.
    # The prediction columns are the metrics that are computed from stored predictions.
    frames = [
        with_prediction_columns(each.folder.table([each.plan])).rows.assign(
            dataset=each.study.dataset, backbone=each.study.backbone
        )
        for each in sweeps
        if each.folder.plans()
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _write_to_cache(frame: pd.DataFrame, cache_dir: Path) -> Path:
    """Write a DataFrame to a cache folder that only its owner can read, and return the path.

    Workers and later calls open the data by that path.
    """
    from benchmark.data.tables.columns import from_frame  # A sweep of images never loads this.

    file = io.BytesIO()
    pq.write_table(from_frame(frame), file)
    content = file.getbuffer()
    folder = cache_dir.expanduser() / "frames" / hashlib.sha256(content).hexdigest()[:16]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / "DataFrame.parquet"
    write_bytes(path, content)
    return path


def _overrides(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield a KEY=VALUE override for each setting, with dotted keys for nested mappings."""
    for key, value in settings.items():
        if (prefix, key) == ("launcher.", "name"):
            yield f"launcher={value}"
        elif isinstance(value, Mapping) and value:
            yield from _overrides(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={_to_hydra_value(value)}"


def _to_hydra_value(value: Any) -> str:
    """Return a Python value as Hydra's command line spells it."""
    if isinstance(value, type | FunctionType):
        if value.__module__ == "__main__":
            raise UserError(
                f"Worker processes can't import {value.__name__} from a script or a notebook. "
                "Put it in a .py file in the working folder, and import it from there."
            )
        is_built_in = value.__module__.startswith("algorithms.")
        return value.__name__ if is_built_in else f"{value.__module__}.{value.__name__}"
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        if re.fullmatch(r"[\w./-]+", text):
            return text
        quote = '"' if "'" in text else "'"
        return f"{quote}{text}{quote}"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_to_hydra_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, Iterable):
        return f"[{','.join(map(_to_hydra_value, value))}]"
    return str(value)
