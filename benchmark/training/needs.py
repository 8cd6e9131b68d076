"""Whether a protocol gives algorithms the kind of input that they need."""

from collections.abc import Iterable
from pathlib import Path

from algorithms import AlgorithmError, Task, find_algorithm, stage_widths
from benchmark.common.errors import UserError
from benchmark.config import Protocol
from benchmark.data.dataset import Dataset
from benchmark.inputs import kind_of
from benchmark.training.model import Featurizer


def check_needs(
    algorithms: Iterable[str], protocol: Protocol, dataset: Dataset, cache_dir: Path
) -> None:
    needy = [name for name in dict.fromkeys(algorithms) if find_algorithm(name).needs_feature_maps]
    if not needy:
        return
    demands = kind_of(protocol).demands(dataset, cache_dir)
    task = Task(demands.input_shape, demands.trained.n_features, len(dataset.classes), 1)
    try:
        stage_widths(Featurizer(demands.trained.network, 0, bf16=False), task)
    except AlgorithmError as error:
        frozen = " with frozen=true" * protocol.frozen
        raise UserError(
            f"{', '.join(needy)} can't run on {dataset.name}{frozen}. {error}"
        ) from None
