import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and threads that spin while they wait would starve one another.
for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
# onnxruntime reports its use over the network, from native code that no guard here would see.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    """The folder with `reference/` and `data/`, which are not part of the repository."""
    if not os.environ.get("SHIFTBED_SHARED"):
        pytest.skip("set SHIFTBED_SHARED to the folder of reference files")
    return Path(os.environ["SHIFTBED_SHARED"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTBED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_data_downloads(monkeypatch):
    """A test whose data is absent must fail, not fetch it."""
    import huggingface_hub.constants  # noqa: F401  Read first, so that weights still load.

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
