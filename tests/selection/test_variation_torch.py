"""Tensors as input, and the torch backend against the compiled one."""

import numpy as np
import pytest
import torch

from benchmark.common.errors import UserError
from selection.variation import ESTIMATORS, measure, variation_with_unseen
from selection.variation.device import DeviceBackend
from tests.selection.variation_cases import (
    AWKWARD,
    TOLERANCE,
    awkward_problem,
    problem,
    variation_and_informativeness,
)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_device(request, monkeypatch):
    """Return a wrapper that moves the features to a device, so that the torch backend runs."""

    def call(function, features, *arguments):
        with monkeypatch.context() as patch:
            if request.param == "cpu":  # CPU tensors otherwise take the compiled path.
                patch.setattr(
                    "selection.variation.problem.backend_for",
                    lambda matrix, threads: DeviceBackend(matrix),
                )
            return function(torch.as_tensor(features).to(request.param), *arguments)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, small operations crawl with more.
    yield call
    torch.set_num_threads(threads)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_tensors_of_any_type(on_device, dtype):
    features, labels, domains = problem()
    tensor = torch.tensor(10 * features).to(dtype)
    expected = variation_and_informativeness(measure(tensor.double().numpy(), labels, domains))
    data = tensor.requires_grad_(dtype.is_floating_point), *map(torch.tensor, (labels, domains))
    np.testing.assert_array_equal(variation_and_informativeness(measure(*data)), expected)
    np.testing.assert_allclose(
        variation_and_informativeness(on_device(measure, *data)), expected, atol=1e-5
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_backends_agree(on_device, kind, estimator):
    data = *awkward_problem(kind), estimator
    found, expected = on_device(measure, *data), measure(*data)
    np.testing.assert_allclose(
        variation_and_informativeness(found), variation_and_informativeness(expected), atol=1e-5
    )
    np.testing.assert_allclose(found.bandwidth, expected.bandwidth, rtol=1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_backends_agree_across_blocks_and_windows(on_device, monkeypatch, estimator):
    monkeypatch.setattr("selection.variation.device._ELEMENTS", 5000)
    monkeypatch.setattr("selection.variation.device.WINDOW", 100)
    features, labels, domains = problem(features=25)
    features[domains == 2, ::4] *= 1e4
    data = features, labels, domains, [2], estimator
    found = on_device(variation_with_unseen, *data)
    np.testing.assert_allclose(found, variation_with_unseen(*data), atol=1e-5)


@pytest.mark.parametrize("kind", AWKWARD)
def test_single_precision_is_enough_for_apple_gpus(monkeypatch, kind):
    features, labels, domains = awkward_problem(kind)
    tensor = torch.tensor(features).float()
    expected = variation_and_informativeness(measure(tensor, labels, domains))
    backend = DeviceBackend(tensor)
    backend._dtype = torch.float32
    monkeypatch.setattr("selection.variation.problem.backend_for", lambda *_: backend)
    np.testing.assert_allclose(
        variation_and_informativeness(measure(tensor, labels, domains)), expected, atol=TOLERANCE
    )


@pytest.mark.parametrize("label", [0, 99])
def test_nan_on_a_device_names_its_feature(on_device, label):
    features, labels, domains = problem()
    features[3, 2], labels[3] = np.nan, label
    with pytest.raises(UserError, match="feature 2 has NaN"):
        on_device(measure, features, labels, domains)
