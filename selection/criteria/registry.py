"""The criteria by name, and how users add their own."""

import re
import runpy
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from benchmark.common.errors import UserError, suggest
from benchmark.common.files import user_path
from benchmark.store.candidates import TARGET_PREFIX
from selection.criteria.base import Criterion, Scores
from selection.criteria.builtin import BUILT_IN, COMBINED

Rule = TypeVar("Rule", bound=Callable[[pd.DataFrame], Any])

CRITERIA: dict[str, Criterion] = {criterion.name: criterion for criterion in BUILT_IN}


def _find(name: str, known: dict[str, Criterion]) -> Criterion:
    if name not in known:
        meant = [each for each in known.values() if each.label.lower() == name.lower()]
        hint = suggest(name, known)
        if meant:
            hint = f"The row '{meant[0].label}' is the criterion '{meant[0].name}'."
        raise UserError(f"There is no criterion '{name}'. {hint}")
    return known[name]


def find_criterion(name: str) -> Criterion:
    return _find(name, CRITERIA)


def all_ways() -> dict[str, Criterion]:
    """The criteria and the ensembles. A user's criterion keeps its name, even `ensemble`."""
    return CRITERIA | {name: each for name, each in COMBINED.items() if name not in CRITERIA}


def find_way(name: str) -> Criterion:
    return _find(name, all_ways())


def applicable_criteria(rows: pd.DataFrame) -> list[Criterion]:
    columns = set(rows.columns)
    return [each for each in CRITERIA.values() if columns.issuperset(each.columns)]


def register(name: str, *, columns: Sequence[str] = ()) -> Callable[[Rule], Rule]:
    """A decorator that adds a criterion to every report.

    The function takes a pool, which is a DataFrame of candidates without the target's columns,
    and returns a score for each row. The greatest wins, and NaN is not eligible. Tables that lack
    any of `columns` are reported without this criterion. The docstring is its legend.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise UserError(
            'A criterion needs a name of letters, digits and hyphens: @register("my-rule").'
        )
    if any(name == criterion.name for criterion in BUILT_IN):
        raise UserError(f"'{name}' is a built-in criterion. Give yours another name.")
    needed = (columns,) if isinstance(columns, str) else tuple(columns)
    if any(column.startswith(TARGET_PREFIX) for column in needed):
        raise UserError(
            f"The criterion '{name}' asks for a {TARGET_PREFIX}* column, which only the oracle "
            "sees. Use the sources' columns."
        )

    def add(rule: Rule) -> Rule:
        meaning = (rule.__doc__ or "").strip().partition("\n")[0].rstrip(".") or "a user's own"
        CRITERIA[name] = Criterion(
            name, name, meaning, lambda pool, settings: _checked(name, rule, pool), needed
        )
        return rule

    return add


def _checked(name: str, rule: Callable[[pd.DataFrame], Any], pool: pd.DataFrame) -> Scores:
    try:
        # A copy, since other criteria read the same pool.
        result = rule(pool.reset_index(drop=True))
        if isinstance(result, pd.Series) and len(result) == len(pool):
            result = result.sort_index() if _is_reordered(result) else result
        values = np.asarray(result, float)
    except Exception as error:
        raise UserError(
            f"The criterion '{name}' failed with {_described(error)}. "
            f"Its pool has these columns: {', '.join(pool.columns)}."
        ) from error
    if values.shape != (len(pool),):
        raise UserError(
            f"The criterion '{name}' must return one score for each of its {len(pool)} "
            f"candidates, and returned the shape {values.shape}."
        )
    return Scores(values)


def _is_reordered(scores: pd.Series) -> bool:
    return set(scores.index) == set(range(len(scores)))


def load_plugin(module: str) -> None:
    """Run a module, given by name or as a .py file, so that it registers its criteria."""
    try:
        # A file in the working folder wins over a package of its name, such as `selection`.
        file = user_path(f"{module.removesuffix('.py')}.py")
        if module.endswith(".py") or file.is_file():
            runpy.run_path(str(file))
        else:
            import_module(module)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Can't load the plugin {module}: {_described(error)}. "
            "Give a .py file, or the name of a module that Python can import."
        ) from error


def _described(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"
