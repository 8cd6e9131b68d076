"""How far bf16 moves a probe's accuracy, beside how far a seed does. Any CPU can emulate it."""

from selection.statistics import estimate
from tests.bench.first_run import DINO, RESNET, on_sample, sweep
from tests.sweeping import rows_of


def _by_seed(place, backbone, precision):
    """ERM's last accuracy on the target, in percent: the mean over the four."""
    name, *settings = on_sample(place, backbone, precision)
    sweep(place, name, *settings, "algorithms=ERM", "hparams.lr=1e-3")
    rows = rows_of(place.scratch / name / "out")
    return 100 * rows[rows.is_last].groupby("seed").target_acc.mean()


def accuracies(place):
    yield ["Backbone", "fp32", "bf16", "Change, with its 95% interval", "Seeds' standard deviation"]
    for backbone in (RESNET, DINO):
        exact, rounded = (_by_seed(place, backbone, each) for each in ("fp32", "bf16"))
        change = estimate(rounded - exact)
        interval = "" if change.low is None else f" ({change.low:+.2f} to {change.high:+.2f})"
        yield [
            f"`{backbone}`",
            *(f"{each.mean():.2f}" for each in (exact, rounded)),
            f"{change.mean:+.2f}{interval}",
            f"{exact.std():.2f}",
        ]
