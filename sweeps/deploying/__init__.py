"""From labelled sites and an unlabelled one to a model, its predictions and its card."""

import hashlib
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark.common.console import say
from benchmark.common.errors import UserError
from benchmark.common.files import digest, user_path
from benchmark.data.screening import digest_files
from benchmark.data.site import Site, read_site, read_table_site
from benchmark.data.tabular import is_table
from benchmark.export.answers import as_csv
from benchmark.export.folder import DESCRIPTION, check_free, read_description, write_export
from benchmark.export.portable import ONNX, as_onnx
from benchmark.store.candidates import NO_TARGET
from selection.report import summarise
from selection.report.options import Options
from sweeps.choosing import by_criterion
from sweeps.composing import compose_config
from sweeps.deploying.card import CARD, PREDICTIONS, as_markdown, paragraphs
from sweeps.deploying.checks import check_site, site_warnings
from sweeps.deploying.recipes import best_recipe
from sweeps.exporting import exported, visit
from sweeps.planning import Sweep, plan_sweep, plan_sweeps
from sweeps.running import run_sweeps
from sweeps.timing import expected_seconds, in_words

# DINOv2 is far ahead on natural images; the convolutional network is for those where it is not.
BACKBONES = ("facebook/dinov2-small", "timm/resnet50.a1_in1k")
_BY_CLASS = ("balanced_accuracy", "f1")
_ONNX_SAMPLES = 5


def deploy(
    dataset: str,
    output: Path,
    site_path: Path | None,
    metric: str,
    onnx: bool,
    settings: Sequence[str],
) -> list[str]:
    """The card's paragraphs. There are none where the settings say not to train here and now."""
    if not (output / CARD).exists():
        check_free(output)
    sweeps = _plan(dataset, site_path, metric, settings)
    first = sweeps[0]
    if first.folder.path.resolve().is_relative_to(output.resolve()):
        raise UserError(f"The runs would go inside {output}. Set out= to a folder outside it.")
    site = _site(site_path, first) if site_path else None
    doubts = check_site(site, first) if site else []
    key = _key(sweeps, site, onnx)
    if (output / CARD).exists():
        return _earlier_card(output, key)

    if first.config.launcher.name == "local":
        _announce(sweeps, site)
    run_sweeps(sweeps, show=lambda table: None)
    if first.config.dry_run or first.config.prepare_only or any(map(_is_pending, sweeps)):
        return []
    options = Options(metric=first.config.metric, members=first.config.members)
    summaries = summarise([each.folder.table([each.plan]) for each in sweeps], options)
    recipe = best_recipe(summaries, can_adapt=site is not None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        chosen = by_criterion(recipe.summary, recipe.way.name, NO_TARGET)
    doubts += [str(each.message) for each in caught if "same score" not in str(each.message)]

    is_frozen_file = first.study.inputs == "embeddings" and first.study.weights.startswith(
        "sha256:"
    )
    weights = Path(first.setting.protocol.weights) if is_frozen_file else None
    export = exported(chosen, weights, onnx)
    found, extras = None, {}
    if site:
        found = visit(chosen, export, site, recipe.adapts, first.setting.execution.device)
        export = found.export
        extras[PREDICTIONS] = as_csv(site, found.probabilities, first.study.classes, every=True)
        doubts += site_warnings(found, chosen, recipe)
    if onnx:
        samples: Any = first.dataset.paths if first.dataset.values is None else first.dataset.values
        extras[ONNX] = as_onnx(export, samples[:_ONNX_SAMPLES])
    card = paragraphs(recipe, len(chosen.members), site, found, doubts)
    extras[CARD] = as_markdown(card, first.study.dataset, first.plan.command).encode(
        "utf-8", "backslashreplace"
    )
    deployment = {"key": key, "card": card}
    write_export(
        output,
        replace(export, description={**export.description, "deployment": deployment}),
        extras,
    )
    return card


def _plan(dataset: str, site: Path | None, metric: str, settings: Sequence[str]) -> list[Sweep]:
    """Each site left out in turn, and none."""
    given = {setting.partition("=")[0].lstrip("+") for setting in settings}
    defaults = [f"metric='{metric}'"]
    names = compose_config(["preset=deploy", *(x for x in settings if "columns." in x)]).columns
    if "preset" not in given and not is_table(user_path(dataset), names):
        defaults += [
            "preset=deploy",
            *[f"backbone=[{','.join(BACKBONES)}]"] * ("backbone" not in given),
        ]
    if metric in _BY_CLASS:
        defaults.append("class_balanced=true")
    options = [*["--site", str(site)] * bool(site), "--metric", metric]
    command = shlex.join(["shiftbed", "deploy", dataset, "MODEL_DIR", *options, *settings])
    planned = []
    for sweep in plan_sweeps([f"dataset={dataset}", *defaults, *settings]):
        held_out = [name for name in sweep.config.targets if name != NO_TARGET]
        targets = [
            *(held_out or sweep.setting.protocol.sources or sweep.dataset.short_names),
            NO_TARGET,
        ]
        planned.append(
            plan_sweep(replace(sweep.config, targets=targets), sweep.study.protocol, command)
        )
    if len({sweep.dataset.fingerprint for sweep in planned}) > 1:
        raise UserError("A model is made from one data set. Put all the labelled sites in one.")
    return planned


def _site(path: Path, sweep: Sweep) -> Site:
    names, columns = sweep.config.columns, sweep.dataset.columns
    return read_table_site(path, columns, names) if columns else read_site(path, names)


def _key(sweeps: Sequence[Sweep], site: Site | None, onnx: bool) -> str:
    config, cache_dir = sweeps[0].config, sweeps[0].setting.request.cache_dir
    at_site: list[object] = []
    if site and site.files:
        files = list(map(str, site.files))
        at_site = [files, digest_files(files, cache_dir), site.cells]
    elif site:
        at_site = [hashlib.sha256(site.samples.data).hexdigest(), site.cells]
    runs = [job.folder.name for sweep in sweeps for job in sweep.jobs]
    return digest([runs, at_site, config.metric, config.members, onnx])


def _earlier_card(output: Path, key: str) -> list[str]:
    is_model = (output / DESCRIPTION).exists()
    earlier = read_description(output).get("deployment", {}) if is_model else {}
    if earlier.get("key") != key:
        raise UserError(
            f"{output} already holds a model made from other data or settings. Remove it, or name "
            "a new folder: finished runs are used again."
        )
    say(f"{output} already holds this very model.")
    return earlier["card"]


def _announce(sweeps: Sequence[Sweep], site: Site | None) -> None:
    seconds = [expected_seconds(sweep, len(site.samples) if site else 0) for sweep in sweeps]
    total = sum(training for training, _ in seconds) + max(predicting for _, predicting in seconds)
    n_runs = sum(len(sweep.jobs) for sweep in sweeps)
    say(
        f"{n_runs} runs on {' and '.join(sweep.study.backbone for sweep in sweeps)}. Expect "
        f"{in_words(total)}, beside any download. If it is stopped, the same command goes on."
    )


def _is_pending(sweep: Sweep) -> bool:
    """On a cluster, the command returns at once and is repeated later."""
    is_local, key = sweep.config.launcher.name == "local", sweep.setting.scoring_key
    return not is_local and not all(job.is_finished(key) for job in sweep.jobs)
