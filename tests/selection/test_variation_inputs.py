"""What the estimator accepts, what it refuses, and what it needs from its surroundings."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

from benchmark.common.compiling import jit
from benchmark.common.errors import UserError
from selection.variation import measure, variation_with_unseen
from tests.selection.variation_cases import problem, variation_and_informativeness


def unaligned_copy(values):
    records = np.zeros(len(values), [("flag", "u1"), ("values", "f8", values.shape[1])])
    records["values"] = values
    return records["values"]


FORMS = {
    "float16": lambda x: x.astype(np.float16),
    "float32": lambda x: x.astype(np.float32),
    "int8": lambda x: x.astype(np.int8),
    "int64": lambda x: x.astype(np.int64),
    "objects": lambda x: x.astype(object),
    "big-endian": lambda x: x.astype(">f2"),
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].astype(np.float16)[::-1, ::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unaligned": unaligned_copy,
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "mixed frame": lambda x: pd.DataFrame(x).astype({0: "int32", 1: "float32"}),
    "nullable frame": lambda x: pd.DataFrame(x).astype("Int64"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_features_gives_the_same_result(form):
    features, labels, domains = problem(features=35)
    features = np.round(10 * features)
    expected = variation_and_informativeness(measure(features, labels, domains))
    np.testing.assert_array_equal(
        variation_and_informativeness(measure(FORMS[form](features), labels, domains)), expected
    )


@pytest.mark.parametrize(
    "rename",
    [
        lambda codes: codes.astype(str),
        lambda codes: codes / 2,
        lambda codes: [f"name {code}" for code in codes],
        lambda codes: [[0, "one", 2.5][code] for code in codes],
        lambda codes: pd.Series(codes.astype(str), dtype="category"),
    ],
)
def test_labels_and_domains_are_text_or_numbers(rename):
    features, labels, domains = problem()
    renamed = measure(features, rename(labels), rename(domains))
    np.testing.assert_allclose(
        variation_and_informativeness(renamed),
        variation_and_informativeness(measure(features, labels, domains)),
        atol=1e-6,
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_names_its_feature(dtype, value):
    features, labels, domains = problem()
    features = features.astype(dtype)
    features[7, 1] = value
    with pytest.raises(UserError, match="feature 1 has NaN or infinite"):
        measure(features, labels, domains)
    with pytest.raises(UserError, match="feature 'b' has NaN or infinite"):
        measure(pd.DataFrame(features, columns=[*"abc"]), labels, domains)
    with pytest.raises(UserError, match="feature 1 has NaN or infinite"):
        variation_with_unseen(features, labels, domains, [domains[7]])
    labels[7] = 99  # A cell too small to take part.
    with pytest.raises(UserError, match="feature 1 has NaN or infinite"):
        measure(features, labels, domains)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0] * 19}, "20 rows but labels has 19"),
        ({"domains": [0] * 21}, "20 rows but domains has 21"),
        ({"labels": np.zeros((20, 2))}, r"labels must have shape \[samples\]"),
        ({"labels": [0.0] * 19 + [np.nan]}, "labels has a missing value"),
        ({"domains": ["a"] * 19 + [np.nan]}, "domains has a missing value"),
        ({"domains": ["a"] * 19 + [None]}, "domains has a missing value"),
        ({"domains": pd.array(["a"] * 19 + [None], "string")}, "domains has a missing value"),
        ({"features": []}, "features is empty"),
        ({"features": np.zeros((20, 0))}, "features is empty"),
        ({"features": np.zeros(20)}, "for one feature"),
        ({"features": [[0], [0, 1]] * 10}, "all of one length"),
        ({"features": [["a"]] * 20}, "must be real numbers"),
        ({"features": np.zeros((20, 1), complex)}, "must be real numbers"),
        ({"features": pd.DataFrame({"path": ["a"] * 20})}, "feature 'path' must hold real"),
        ({"features": [[1.7e308], [-1.7e308]] * 10}, "feature 0 has values beyond"),
        ({"estimator": "kde"}, "unknown estimator 'kde'; choose 'per-feature' or 'paper'"),
        ({"domains": ["a"] * 20}, r"at least two source domains .* found \['a'\]"),
        ({"min_cell_size": 6}, "at least 6 samples .* found none"),
        ({"domains": [0, 1] * 10}, "none can be compared"),
        ({"min_cell_size": 0}, "min_cell_size must be a whole number"),
        ({"threads": 0}, "threads must be a whole number"),
    ],
)
def test_bad_input_gets_a_clear_message(change, message):
    good = {"features": np.eye(20), "labels": [0, 1] * 10, "domains": [0] * 10 + [1] * 10}
    with pytest.raises(UserError, match=message):
        measure(**good | change)


def test_unseen_domains_must_exist_and_leave_two_sources():
    with pytest.raises(UserError, match=r"unseen domain 7 is not among \[0, 1, 2\]"):
        variation_with_unseen(*problem(), [7])
    for unseen in ([1, 2], [0, 1, 2]):
        with pytest.raises(UserError, match="at least two source domains"):
            variation_with_unseen(*problem(), unseen)


def test_the_input_is_never_copied_whole():
    features, labels, domains = problem(features=1, cell_size=200)
    features = np.tile(features.astype(np.float16), 2048)
    measure(features[:, :1], labels, domains)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        measure(features, labels, domains, threads=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < features.nbytes / 4


def test_arrays_do_not_import_torch():
    script = (
        "import sys, selection;"
        "selection.measure([[0.5]] * 10, [0] * 10, [0, 1] * 5);"
        "print('torch' in sys.modules)"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).strip() == b"False"


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert jit(lambda number: number + 1)(1) == 2
