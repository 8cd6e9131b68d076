"""Check that the usual weights and data sets are on this machine, or can be downloaded."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import hf_hub_url, try_to_load_from_cache

from benchmark.data.cards import all_cards
from benchmark.data.download import first_url, why_unreachable
from benchmark.data.obtaining import is_available_offline
from sweeps.doctor.checks import CheckResult

# These are the usual backbones' repositories on the Hugging Face hub.
_HUB_BACKBONES = (
    "timm/resnet50.tv_in1k",
    "timm/resnet50.a1_in1k",
    "timm/resnet18.a1_in1k",
    "facebook/dinov2-small",
)
_PREPARE_ELSEWHERE = "Where there is a network, sweep with prepare_only=true, and bring"


def check_weights_and_data(data_dir: Path, cache_dir: Path) -> Iterator[CheckResult]:
    """Report whether the usual weights and public data sets are cached or can be downloaded."""
    downloads = []
    for name in _HUB_BACKBONES:
        is_here = isinstance(try_to_load_from_cache(name, "model.safetensors"), str)
        remedy = f"{_PREPARE_ELSEWHERE} Hugging Face's cache ($HF_HOME); or set weights=FILE."
        downloads.append(
            (f"weights {name}", is_here, [hf_hub_url(name, "model.safetensors")], remedy)
        )
    for card in all_cards().values():
        # A card's `sources` are the places that its data set can be downloaded from.
        if urls := [first_url(source) for source in card.sources]:
            is_here = is_available_offline(card, data_dir, cache_dir)
            remedy = f"`shiftbed data {card.name}` says where to put a copy; or give --data-dir."
            downloads.append((f"data {card.name}", is_here, urls, remedy))
    with ThreadPoolExecutor(len(downloads)) as pool:
        yield from pool.map(lambda each: _check_download(*each), downloads)


def _check_download(name: str, is_here: bool, urls: Sequence[str], remedy: str) -> CheckResult:
    """Report whether a download is on this machine, or else whether one of its URLs answers."""
    if is_here:
        return CheckResult(name, "ok", "on this machine")
    failures = []
    for url in urls:
        if not (reason := why_unreachable(url)):
            return CheckResult(name, "ok", f"not here yet, and {url} answers")
        failures.append(f"{url}: {reason}")
    return CheckResult(name, "warning", f"not here, and no source answers ({failures[0]})", remedy)
