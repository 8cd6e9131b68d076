"""Each algorithm's grid or random search, expanded into full sets of hyperparameters."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from algorithms import AlgorithmError, Hyperparameters, find_algorithm
from algorithms.registry import canonical_name
from algorithms.released import naming_values
from benchmark.common.errors import UserError, suggest
from benchmark.config import AVERAGINGS
from benchmark.store.naming import Trial
from sweeps.schema import SweepConfig, check_choice


def expand(config: SweepConfig) -> list[Trial]:
    """Without their targets."""
    named = config.algorithms or list(config.grid) or ["ERM"]
    algorithms = list(dict.fromkeys(map(canonical_name, named)))
    _check_names(config, algorithms)
    trials: list[Trial] = []
    for algorithm in algorithms:
        try:
            trials += _trials_of(algorithm, config)
        except AlgorithmError as error:
            raise UserError(f"{algorithm}: {error}") from None
    return trials


def _class_name(algorithm: str) -> str:
    """A grid names a user's algorithm by its class, since a dot would nest the key."""
    return algorithm.rpartition(".")[2].lower()


def _check_names(config: SweepConfig, algorithms: list[str]) -> None:
    for key in config.grid:
        if _class_name(key) not in map(_class_name, algorithms):
            canonical_name(key)
    known = {name for each in algorithms for name in find_algorithm(each).Hyperparameters.specs()}
    for name in config.hparams.keys() - known:
        raise UserError(
            f"No algorithm of this sweep has a hyperparameter '{name}'. "
            + suggest(name, sorted(known))
        )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _blocks(algorithm: str, config: SweepConfig) -> list[dict[str, list[Any]]]:
    """A grid is one block of axes, or a list of blocks."""
    grids = {_class_name(key): grid for key, grid in config.grid.items()}
    blocks = _listed(grids.get(_class_name(algorithm)) or {})
    if not all(isinstance(block, Mapping) and [] not in block.values() for block in blocks):
        raise UserError(f"grid.{algorithm} must map names to values, such as {{lr: [1e-4, 5e-5]}}.")
    return [{name: _listed(values) for name, values in block.items()} for block in blocks]


def _trials_of(algorithm: str, config: SweepConfig) -> Iterator[Trial]:
    kind = find_algorithm(algorithm).Hyperparameters
    if config.search == "random":
        for seed, draw, averaging in product(config.seeds, range(config.draws), config.averaging):
            hparams = _complete(kind, config, draw, seed, {})
            yield Trial(
                algorithm=algorithm, hparams=hparams, averaging=averaging, draw=draw, seed=seed
            )
        return
    for axes in _blocks(algorithm, config):
        seeds, averagings = axes.pop("seeds", config.seeds), axes.pop("averaging", config.averaging)
        for seed, averaging, *values in product(config.seeds, averagings, *axes.values()):
            check_choice("averaging", averaging, AVERAGINGS)
            if seed in seeds:
                hparams = _complete(kind, config, 0, seed, dict(zip(axes, values, strict=True)))
                yield Trial(algorithm=algorithm, hparams=hparams, averaging=averaging, seed=seed)


def _complete(
    kind: type[Hyperparameters], config: SweepConfig, draw: int, seed: int, cell: dict[str, Any]
) -> dict[str, Any]:
    """Later wins: the algorithm's default or draw, the preset's default, the grid, `hparams`."""
    dataset = config.dataset if config.search == "random" else ""
    specs, values = kind.specs(), kind.sample(draw, seed, dataset).to_dict()
    for name, spec in specs.items():
        if spec.follows and (not draw or spec.follows in config.hparams):
            del values[name]
        elif spec.unit == "rate" and config.rate_scale != 1:
            values[name] = float(f"{values[name] * config.rate_scale:.12g}")
        if name in config.default_hparams and not (draw and spec.search):
            values[name] = config.default_hparams[name]
    values = kind.from_dict({**values, **cell}).to_dict()
    for name, spec in specs.items():
        if spec.unit == "steps":
            values[name] = _scaled_step(values[name], config)
    fixed = {name: value for name, value in config.hparams.items() if name in specs}
    return naming_values(kind.from_dict({**values, **fixed}))


def _scaled_step(step: float, config: SweepConfig) -> float:
    """The same share of a shorter or longer run. A switch after step 0 stays after it."""
    if config.steps == config.schedule_steps:
        return step
    scaled = step * (config.steps - 1) // max(config.schedule_steps - 1, 1)
    return max(scaled, min(step, 1))
