"""Typed hyperparameters, with their defaults, limits and search ranges."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Literal, Self, dataclass_transform

from numpy.random import RandomState

from algorithms.errors import AlgorithmError
from algorithms.seeding import seed_hash

Search = Callable[[RandomState], Any]
# A preset scales rates to suit its network, and step counts to suit its length.
Unit = Literal["plain", "rate", "steps"]


def uniform(low: float, high: float) -> Search:
    return lambda random: random.uniform(low, high)


def log_uniform(low: float, high: float, base: float = 10) -> Search:
    """`base` to a power between `low` and `high`."""
    return lambda random: base ** random.uniform(low, high)


def one_of(*choices: Any) -> Search:
    return lambda random: choices[random.choice(len(choices))]


@dataclass(frozen=True)
class Spec:
    """A hyperparameter has the type of its default. Draws for an integer are rounded down."""

    default: Any
    search: Search | None = None
    unit: Unit = "plain"
    low: float = -math.inf
    high: float = math.inf


def hyper(
    default: Any,
    search: Search | None = None,
    *,
    unit: Unit = "plain",
    low: float = 0,
    high: float = math.inf,
) -> Any:
    """Declare a hyperparameter; values outside [low, high] are refused."""
    return field(default=default, metadata={"spec": Spec(default, search, unit, low, high)})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Frozen:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Hyperparameters(_Frozen):
    """Those of every algorithm. A subclass adds its own, and is a frozen dataclass too.

    Names are DomainBed's. One that Python reserves ends in an underscore here (`lambda_`), and
    has none in configs.
    """

    lr: float = hyper(5e-5, log_uniform(-5, -3.5), unit="rate")
    weight_decay: float = hyper(0.0, log_uniform(-6, -2))
    # For each domain. 0 takes full batches.
    batch_size: int = hyper(32, log_uniform(3, 5.5, base=2))
    resnet_dropout: float = hyper(0.0, one_of(0.0, 0.1, 0.5), high=0.99)

    def __post_init__(self) -> None:
        for attribute in fields(self):
            name = attribute.name.rstrip("_")
            value = _checked(name, getattr(self, attribute.name), _spec_of(attribute))
            object.__setattr__(self, attribute.name, value)
        if self.batch_size == 1:
            raise AlgorithmError("batch_size must be at least 2, or 0 for full batches.")

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {attribute.name.rstrip("_"): _spec_of(attribute) for attribute in fields(cls)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        attributes = {attribute.name.rstrip("_"): attribute.name for attribute in fields(cls)}
        for name in values:
            if name not in attributes:
                raise AlgorithmError(
                    f"There is no hyperparameter '{name}'. Choose from: {', '.join(attributes)}."
                )
        return cls(**{attributes[name]: value for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        return {each.name.rstrip("_"): getattr(self, each.name) for each in fields(self)}

    @classmethod
    def sample(cls, draw: int, trial: int) -> Self:
        """DomainBed's random search. Draw 0 is the defaults."""
        drawn = {}
        for name, spec in cls.specs().items():
            if draw and spec.search:
                random = RandomState(seed_hash(seed_hash(draw, trial), name))
                drawn[name] = type(spec.default)(spec.search(random))
        return cls.from_dict(drawn)


def _spec_of(attribute: Any) -> Spec:
    spec = attribute.metadata.get("spec", Spec(attribute.default))
    if attribute.type in (float, "float") and isinstance(spec.default, int):
        return Spec(float(spec.default), spec.search, spec.unit, spec.low, spec.high)
    return spec


def _checked(name: str, value: Any, spec: Spec) -> Any:
    kind = type(spec.default)
    if kind not in (int, float):
        if spec.default is not None and not isinstance(value, kind):
            raise AlgorithmError(f"{name} must be a {kind.__name__}, not {value!r}.")
        return value
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or kind(value) != value:
        wanted = "a whole number" if kind is int else "a number"
        raise AlgorithmError(f"{name} must be {wanted}, not {value!r}.")
    if not spec.low <= value <= spec.high:
        limit = f"at least {spec.low:g}" if value < spec.low else f"at most {spec.high:g}"
        raise AlgorithmError(f"{name} must be {limit}, not {value!r}.")
    return kind(value)
