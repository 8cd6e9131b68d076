"""Feature snapshots of another layer, computed from a study's stored weights and its data.

A snapshot normally holds the features that the classifier reads. `settings` are the user's
KEY=VALUE overrides.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from benchmark.common.console import progress_bar
from benchmark.common.errors import UserError
from benchmark.common.files import inherit_privacy
from benchmark.config import RunConfig
from benchmark.data.dataset import Dataset
from benchmark.data.opening import open_dataset
from benchmark.devices import find_device, without_tf32
from benchmark.inputs.feeds import build_feed
from benchmark.store.studies import StudyFolder
from benchmark.training.layers import load_with_layer_features
from benchmark.training.network import NetworkLearner
from sweeps.composing import KEYS_UNDER_COLUMNS, compose_config, data_request, overrides_by_study
from sweeps.schema import SweepConfig

_DATA_SETTING_PREFIXES = (
    "dataset",
    "data_dir",
    "cache_dir",
    "skip_unreadable",
    "columns.",
    *KEYS_UNDER_COLUMNS,  # These may be given without "columns.".
    "pixel_range",
    "weights",
    "device",
)


def _open_study_data(study: StudyFolder, settings: Sequence[str]) -> tuple[SweepConfig, Dataset]:
    """Open a study's data set as its last command did, unless `settings` say otherwise."""
    words = shlex.split(study.plans()[-1].command)
    recorded_settings = [
        word
        for word in words
        if word.lstrip("+").startswith(_DATA_SETTING_PREFIXES) and "=" in word
    ]
    # A command may have listed several data sets. The fingerprint, a hash of the data, tells which
    # is this study's. Any preset would do, as only the settings for data and device are used.
    for overrides in overrides_by_study([*recorded_settings, *settings, "preset=probe"]):
        config = compose_config(overrides)
        dataset = open_dataset(data_request(config))
        if dataset.fingerprint == study.study().fingerprint:
            return config, dataset
    raise UserError(
        f"Another layer needs the data of {study.path.name}, and {config.dataset} is not that. Add "
        "dataset=PATH, or data_dir=DIR for a public set."
    )


def store_layer_snapshots(study: StudyFolder, layer: str, settings: Sequence[str]) -> None:
    """Store a snapshot of the layer's features for each candidate that lacks one."""
    rows = study.table().rows
    name_pairs = dict.fromkeys(zip(rows.get("run", ()), rows.get("candidate", ()), strict=True))
    candidates = [(study.run(run), name) for run, name in name_pairs]
    lacking = [(run, name) for run, name in candidates if not run.has_snapshot(name, layer)]
    if not lacking:
        return
    for run, name in lacking:
        if not run.weights_path(name).exists() or run.read("config").get("learner") == "estimator":
            raise UserError(
                f"Another layer needs every candidate's network, and {run.path} has none. Sweep "
                "networks alone, with keep_weights=true."
            )
    config, dataset = _open_study_data(study, settings)
    protocol = RunConfig.from_dict(lacking[0][0].read("config")).protocol
    if protocol.weights not in ("pretrained", "random"):  # A run stores only the file's hash.
        protocol.weights = config.weights
    with (
        inherit_privacy(study.path),
        progress_bar(len(lacking), "Evaluating", "candidate") as progress,
    ):
        device = find_device(config.device)
        cache_dir = data_request(config).cache_dir
        loaded_feed = build_feed(protocol, dataset, cache_dir).load(device)
        for run, name in lacking:
            run_config = replace(RunConfig.from_dict(run.read("config")), protocol=protocol)
            with without_tf32(protocol.precision):
                candidate = load_with_layer_features(
                    NetworkLearner(run_config, dataset, loaded_feed), run, name, layer
                )
            run.write_candidate(candidate, layer)
            progress.update()
