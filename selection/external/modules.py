"""Ranking a user's own torch modules, from data loaders and the name of the feature layer."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmark.common.console import progress_bar
from benchmark.common.errors import UserError
from selection.criteria import Settings
from selection.external.activations import LayerRecorder, Pooling, first_tensor
from selection.external.ranking import rank, usable_criterion
from selection.scoring import summarise
from selection.variation import ESTIMATORS, measure

_Batch = tuple[Any, list[Any], list[Any]]  # x, labels and domains


def rank_modules(
    models: Mapping[Any, nn.Module] | Iterable[nn.Module],
    loaders: Any,
    layer: str | Mapping[Any, str],
    *,
    validation: Any = None,
    val_acc: Mapping[Any, float] | Iterable[float] | None = None,
    criterion: str = "variation",
    r0: float | None = None,
    estimator: str = "per-feature",
    min_cell_size: int = 5,
    pool: Pooling | None = None,
) -> pd.DataFrame:
    """Rank models by accuracy minus r0 times variation, from the source domains alone.

    Args:
        models: Modules by name, or a list of them. Each runs on its own device.
        loaders: The samples on which variation is measured: a mapping from each domain to a
            loader of (x, y), or one or more loaders of (x, y, domain). They are read once.
        layer: The feature layer's name, as in `named_modules()`, or one for each model.
        validation: Loaders of held-out samples, on which accuracy is measured.
        val_acc: Or the accuracies themselves, as fractions. With neither, accuracy is measured
            on `loaders`, which must then be held out from training.
        criterion: "variation", "variation-informative" or "variation-max", which take the mean
            variation of all features, that of the informative ones, or the greatest; or "val",
            which ranks by accuracy alone.
        r0: The weight of variation; estimated from the models by default.
        estimator: "per-feature" smooths each feature's density with its own bandwidth. "paper"
            uses one bandwidth for all features, as the code of Ye et al. (2021) does.
        min_cell_size: A (domain, class) cell with fewer samples takes no part.
        pool: A function from the layer's output to [samples, features]. The default is the
            mean over positions or tokens.

    Returns:
        One row for each model, best first.
    """
    rule = usable_criterion(criterion)
    settings = Settings(r0=r0)
    if estimator not in ESTIMATORS:
        raise UserError(f"Unknown estimator '{estimator}'. Choose {' or '.join(ESTIMATORS)}.")
    if validation is not None and val_acc is not None:
        raise UserError("Give either validation loaders or val_acc, not both.")
    models_by_name = _models_by_name(models)
    layers = (
        [layer] * len(models_by_name)
        if isinstance(layer, str)
        else _value_per_model(models_by_name, layer, "layer")
    )
    # A recorder runs one model, and captures the output of its feature layer.
    recorders = [
        LayerRecorder(str(name), model, layer_name, pool)
        for (name, model), layer_name in zip(models_by_name.items(), layers, strict=True)
    ]
    accuracies = (
        []
        if val_acc is None
        else _as_fractions(_value_per_model(models_by_name, val_acc, "val_acc"))
    )
    if validation is not None:
        accuracies = _validation_accuracies(recorders, validation)
    features, labels, domains, is_correct = _extract_features(
        recorders, loaders, count_hits=not accuracies
    )
    accuracies = accuracies or [_mean_over_domains(each, domains) for each in is_correct]

    rows = []
    for name, batches, accuracy in zip(models_by_name, features, accuracies, strict=True):
        try:
            measurement = measure(
                torch.cat(batches), labels, domains, estimator, min_cell_size=min_cell_size
            )
        except UserError as error:
            raise UserError(f"The model '{name}': {error}") from None
        # `summarise` reduces the features' V and I to columns such as `v_mean` and `i_mean`.
        rows.append({"model": name, "val_acc": accuracy, **summarise(measurement)})
    ranking = rank(rows, rule, settings)
    for warning in ranking.warnings:
        warnings.warn(warning, stacklevel=2)
    table = ranking.rows.assign(r0=ranking.r0).reset_index(drop=True)
    return table[list(dict.fromkeys(["model", "score", *table.columns]))]


def _models_by_name(models: Any) -> dict[Any, nn.Module]:
    if isinstance(models, nn.Module) and not isinstance(models, nn.ModuleDict | nn.ModuleList):
        models = [models]
    named = dict(models.items() if hasattr(models, "items") else enumerate(models))
    if not named:
        raise UserError("models is empty. Give the modules to rank.")
    return named


def _value_per_model(named: dict[Any, nn.Module], values: Any, argument: str) -> list[Any]:
    """Return one value for each model, in order, from a mapping by name or from a sequence.

    `named` holds the models by name. `argument` is what error messages call `values`.
    """
    if hasattr(values, "keys"):
        if missing := [name for name in named if name not in values]:
            raise UserError(f"{argument} has no entry for the model '{missing[0]}'. Add one.")
        return [values[name] for name in named]
    listed = list(values) if isinstance(values, Iterable) else []
    if len(listed) != len(named):
        raise UserError(f"{argument} must have one entry for each of the {len(named)} models.")
    return listed


def _as_fractions(accuracies: list[Any]) -> list[float]:
    for accuracy in accuracies:
        if not (isinstance(accuracy, Real | Tensor) and 0 <= float(accuracy) <= 1):
            raise UserError(f"val_acc takes fractions from 0 to 1, not {accuracy!r}.")
    return [float(accuracy) for accuracy in accuracies]


def _extract_features(
    recorders: list[LayerRecorder], loaders: Any, count_hits: bool
) -> tuple[list[list[Tensor]], list[Any], list[Any], list[list[bool]]]:
    """Return each model's features, the labels, the domains, and which predictions were correct.

    Every model sees the same batches, so that shuffling and augmentation affect all alike.
    A *hit* is a correct prediction. Without `count_hits`, their lists stay empty.
    """
    features: list[list[Tensor]] = [[] for _ in recorders]
    hits: list[list[bool]] = [[] for _ in recorders]
    labels = []
    domains = []
    for x, y, batch_domains in _batches(loaders, "loaders"):
        labels += y
        domains += batch_domains
        for index, recorder in enumerate(recorders):
            batch_features, output = recorder.features_and_output(x, len(y))
            features[index].append(batch_features)
            if count_hits:
                hits[index] += _is_correct(recorder, output, y)
    return features, labels, domains, hits


def _validation_accuracies(recorders: list[LayerRecorder], loaders: Any) -> list[float]:
    """Return each model's accuracy on the loaders, averaged over domains."""
    hits: list[list[bool]] = [[] for _ in recorders]
    domains = []
    for x, y, batch_domains in _batches(loaders, "validation"):
        domains += batch_domains
        for index, recorder in enumerate(recorders):
            hits[index] += _is_correct(recorder, recorder.output(x), y)
    return [_mean_over_domains(each, domains) for each in hits]


def _mean_over_domains(hits: list[bool], domains: list[Any]) -> float:
    """Return the mean of the domains' accuracies, given whether each prediction was correct."""
    return float(pd.Series(hits).groupby(pd.Series(domains), sort=False).mean().mean())


def _is_correct(recorder: LayerRecorder, output: Any, labels: list[Any]) -> list[bool]:
    """Return whether each of the model's predictions is correct."""
    logits = first_tensor(output)
    if logits is None or logits.ndim != 2 or len(logits) != len(labels) or logits.shape[1] < 2:
        raise UserError(
            f"The model '{recorder.name}' does not return a score for each class, [samples, "
            "classes], "
            "so its accuracy can't be measured. Pass val_acc."
        )
    if invalid := [label for label in labels if label not in range(logits.shape[1])]:
        raise UserError(
            f"The label {invalid[0]!r} is not one of the {logits.shape[1]} class numbers of the "
            f"model '{recorder.name}'. Number the classes from 0, or pass val_acc."
        )
    return [
        predicted == label
        for predicted, label in zip(logits.argmax(1).tolist(), labels, strict=True)
    ]


def _batches(loaders: Any, argument: str) -> Iterator[_Batch]:
    """Yield (x, labels, domains) from any supported form of loaders. `argument` is for messages."""
    if isinstance(loaders, Mapping):
        by_domain = list(loaders.items())
    elif isinstance(loaders, list | tuple) and all(isinstance(x, DataLoader) for x in loaders):
        by_domain = [(None, loader) for loader in loaders]
    else:
        by_domain = [(None, loaders)]
    with progress_bar(None, argument.capitalize(), "batch") as progress:
        for domain, loader in by_domain or [(None, [])]:
            is_empty = True
            for batch in loader:
                is_empty = False
                yield _read_batch(batch, domain, argument)
                progress.update()
            if is_empty:
                which = "" if domain is None else f" for the domain '{domain}'"
                raise UserError(
                    f"{argument} gave no batch{which}. Check drop_last, and that no generator is "
                    "exhausted."
                )


def _read_batch(batch: Any, domain: Any, argument: str) -> _Batch:
    """Return (x, labels, domains). If `domain` is None, the batch's third item has the domains."""
    n_items_needed = 3 if domain is None else 2
    if isinstance(batch, tuple | list) and len(batch) >= n_items_needed:
        labels = _as_list(batch[1])
        domains = _as_list(batch[2]) if domain is None else [domain]
        if labels and len(domains) in (1, len(labels)):
            return batch[0], labels, domains * (len(labels) // len(domains))
    raise UserError(
        f"{argument} must map each domain to a loader of batches (x, y), or yield batches "
        "(x, y, domain), with one label and one domain for each sample."
    )


def _as_list(column: Any) -> list[Any]:
    """Return a batch's labels or domains as a list.

    The list is empty if a sample has more than one value, as with one-hot labels.
    """
    if hasattr(column, "shape"):
        is_flat = all(size == 1 for size in column.shape[1:])
        return column.reshape(-1).tolist() if is_flat else []
    return list(column) if isinstance(column, list | tuple) else [column]
