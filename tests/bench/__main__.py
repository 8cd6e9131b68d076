"""Prints Markdown tables. Exits with 1 if two sides' answers disagree, and never for speed."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmark.common.errors import UserError
from benchmark.common.machine import processor_name, usable_cores
from benchmark.devices import device_name, find_device
from tests.bench import (
    deploying,
    ensembles,
    fine_tuning,
    limits,
    loading,
    page,
    probe_sweep,
    scoring,
    tables,
)
from tests.bench.harness import Place, print_table

COMPARISONS = {
    "scoring": scoring.rows,
    "loading": loading.rows,
    "fine-tuning": fine_tuning.rows,
    "gpu": fine_tuning.gpu_rows,
    "probe": probe_sweep.rows,
}
LIMITS = {
    "growth": limits.growth,
    "commands": limits.commands,
    "ensembles": ensembles.costs,
    "deploy": deploying.costs,
    "tables": tables.growth,
    "page": page.times,
}
HEAD = ["Work", "Peer", "Ours", "Peer's", "Ratio", "Peak GB, ours / peer's", "Answers differ by"]


def cells_of(row):
    ratio = row.peer.seconds / row.ours.seconds
    return [
        row.work,
        row.peer_name,
        *(f"{side.seconds:,.{3 if side.seconds < 1 else 1}f} s" for side in (row.ours, row.peer)),
        f"{ratio:,.{2 if ratio < 100 else 0}f}×",
        f"{row.ours.peak_bytes / 1e9:.1f} / {row.peer.peak_bytes / 1e9:.1f}",
        f"{row.difference:.5f}" + ("" if row.agrees else f" (OVER {row.tolerance})"),
    ]


def main():
    parts = [*COMPARISONS, *LIMITS]
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--data-dir", type=Path, default="data", help="where PACS is")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--weights", choices=["pretrained", "random"], default="pretrained")
    arguments = parser.parse_args()
    device, rows = find_device(), []
    gpu = "no GPU" if device == "cpu" else device_name(device)
    print(f"{usable_cores()} cores of {processor_name()}, {gpu}; {arguments.weights} weights.\n")

    def comparisons(place):
        yield HEAD
        for name in (name for name in COMPARISONS if name in arguments.only):
            for row in COMPARISONS[name](place):
                rows.append(row)
                yield cells_of(row)

    with tempfile.TemporaryDirectory() as scratch:
        place = Place(arguments.data_dir.absolute(), Path(scratch), arguments.weights)
        try:
            place.pacs()
        except UserError as error:
            parser.exit(2, f"error: {error}\n")
        print_table(comparisons(place))
        for name in (name for name in LIMITS if name in arguments.only):
            print_table(LIMITS[name](place))
    return 0 if all(row.agrees for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
