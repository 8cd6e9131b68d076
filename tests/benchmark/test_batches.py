import numpy as np
import pytest

from benchmark.training.batches import BatchSampler
from tests.sweeping import plan


@pytest.mark.parametrize("size", [50, 0])
def test_balanced_batches_draw_each_class_of_a_source_equally(size):
    labels = np.repeat([0, 1, 2, 0, 2], [90, 9, 1, 45, 5])
    pools = [np.arange(100), np.arange(100, 150)]
    rows = np.hstack(
        [BatchSampler(pools, size, 0, 0, labels).draw(step).rows for step in range(200)]
    )
    shares = [np.bincount(labels[each], minlength=3) / len(each) for each in rows]
    np.testing.assert_allclose(shares, [[1 / 3] * 3, [0.5, 0, 0.5]], atol=0.02)
    assert [set(each) for each in rows] == [set(pool) for pool in pools]


def test_the_setting_reaches_the_batches(tmp_path):
    from benchmark.inputs.feeds import build_feed
    from benchmark.training.network import NetworkLearner

    def first_rows(*settings):
        sweep = plan(tmp_path, *settings)
        inputs = build_feed(sweep.context.protocol, sweep.dataset, tmp_path).load("cpu")
        return NetworkLearner(sweep.jobs[0].config, sweep.dataset, inputs).batches.at(0).rows

    assert (first_rows() != first_rows("class_balanced=true")).any()
