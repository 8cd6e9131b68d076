"""What scanning and caching many small images costs: python -m tests.bench.data_scale COUNT"""

import io
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.data.cache import cache_images
from benchmark.data.opening import DataRequest, open_dataset

SIDE, CACHED_SIDE = 32, 64


def write_jpegs(root, count):
    content = io.BytesIO()
    noise = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    Image.fromarray(noise).save(content, "JPEG")
    for number in range(count):
        cell = root / f"domain{number % 4}" / f"class{number // 4 % 10}"
        cell.mkdir(parents=True, exist_ok=True)
        (cell / f"{number}.jpg").write_bytes(content.getvalue())


def measured(name, work):
    start = time.process_time()
    result = work()
    print(f"{name}: {time.process_time() - start:.2f} s of CPU")
    return result


def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        root, cache_dir = Path(scratch, "images"), Path(scratch, "cache")
        write_jpegs(root, count)
        request = DataRequest(str(root), root, cache_dir)
        dataset = measured("scan and hash", lambda: open_dataset(request))
        cache = measured("decode", lambda: cache_images(dataset, CACHED_SIDE, cache_dir))
        measured("open again", lambda: open_dataset(request))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"peak memory: {peak / 1e6:.0f} MB; cache: {cache.pixels.nbytes / 1e6:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]))
