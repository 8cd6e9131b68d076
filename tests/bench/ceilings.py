"""The best that this machine does on work made to suit it, and what a network asks of it."""

from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import conv2d, linear
from torch.utils.flop_counter import FlopCounterMode

from benchmark.backbones import build_backbone
from benchmark.backbones.wide_linear import Product, is_mkl_slow
from benchmark.common.machine import keep_freed_memory, usable_cores
from benchmark.devices import has_bf16
from tests.bench.harness import apart, timed

MEMORY = "one core's memory bandwidth"


def forward_flop(backbone):
    """For one image of 224 px."""
    network = build_backbone(backbone, "random", (3, 224, 224)).network
    with sdpa_kernel(SDPBackend.MATH), torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 224, 224))
    return counter.get_total_flops()


def _best_rate(amount, work, tries=100):
    return amount / min(timed(work)[0] for _ in range(tries))


def _flop_rate(device, dtype):
    like, scale = {"device": device, "dtype": dtype}, 1 if device == "cpu" else 4
    square = torch.randn(2048 * scale, 2048 * scale, **like)
    images = torch.randn(16 * scale**3, 28, 28, 256, **like).permute(0, 3, 1, 2)
    kernel = torch.randn(256, 3, 3, 256, **like).permute(0, 3, 1, 2)
    return max(  # Reading a value waits for a GPU.
        _best_rate(2 * len(square) ** 3, lambda: (square @ square)[0, 0].item()),
        _best_rate(
            2 * 9 * 256 * images.numel(),
            lambda: conv2d(images, kernel, padding=1)[0, 0, 0, 0].item(),
        ),
    )


def measure():
    """Each limit's amount a second: floating-point operations, or bytes."""
    keep_freed_memory()
    torch.set_num_threads(usable_cores())
    rates = {"fp32": _flop_rate("cpu", torch.float32)}
    if has_bf16("cpu"):
        rates["bf16"] = _flop_rate("cpu", torch.bfloat16)
    if torch.cuda.is_available():
        rates["the GPU"] = _flop_rate("cuda", torch.bfloat16 if has_bf16("cuda") else torch.float32)
    torch.set_num_threads(1)
    source, target = torch.ones(2, 2**26)
    return 0, rates | {MEMORY: _best_rate(2 * source.nbytes, lambda: target.copy_(source))}


def _product_rates():
    from threadpoolctl import threadpool_limits

    x, weight, slope = torch.randn(96, 2048), torch.randn(128, 2048), torch.randn(96, 128)
    weight.requires_grad_()
    torch.set_num_threads(1)

    def both_ways(product):
        torch.autograd.grad(product(x, weight), weight, slope)

    with threadpool_limits(1):
        seconds = [
            timed(partial(both_ways, way), repeats=999)[0] for way in (linear, Product.apply)
        ]
    return 0, [4 * len(x) * weight.numel() / each for each in seconds]


def products(place):
    """Shows whether the choice between them is right for this processor."""
    yield ["A probe's first layer, forward and back, on one core", "GFLOP/s", "In use"]
    rates, choices = apart(_product_rates).answer, (not is_mkl_slow(), is_mkl_slow())
    for name, rate, is_used in zip(("torch", "NumPy"), rates, choices, strict=True):
        yield [name, f"{rate / 1e9:.0f}", "Yes" if is_used else "No"]
