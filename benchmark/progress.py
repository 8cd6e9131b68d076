"""Progress bars on standard error, which stay readable in a log file."""

import sys

from tqdm import tqdm


def progress_bar(total: int | None, description: str, unit: str, initial: int = 0) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        total=total,
        initial=initial,
        desc=description,
        unit=unit,
        unit_scale=unit == "B",
        delay=1,
        mininterval=interval,
        maxinterval=max(interval, 10),
        smoothing=0.02,
    )
