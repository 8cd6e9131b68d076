"""MNIST's IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from benchmark.common.errors import UserError

MAX_BYTES = 2**30
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> np.ndarray:
    # By content, since browsers unpack a file and keep its name.
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        with opener(path, "rb") as file:
            kind, rank = struct.unpack("3sB", file.read(4))
            if kind != _UNSIGNED_BYTES:
                raise ValueError("it does not begin like one")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if (size := math.prod(shape)) > MAX_BYTES:
                raise ValueError(f"it claims {size:,} bytes, and the limit is {MAX_BYTES:,}")
            content = file.read(size + 1)
            if len(content) != size:
                raise ValueError("its length is not what its header says")
            return np.frombuffer(content, np.uint8).reshape(shape)
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile):
        reason = "it is cut off or damaged"
    except ValueError as error:
        reason = str(error)
    raise UserError(f"{path} is not a usable IDX file: {reason}. Replace it with a fresh copy.")
