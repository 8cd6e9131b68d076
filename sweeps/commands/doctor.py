"""`shiftbed doctor`: check that this machine is ready for sweeps."""

import argparse
import json
from dataclasses import asdict

from benchmark.common.console import write_stdout
from benchmark.common.files import user_path


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Check the libraries, device, driver and disk, and whether weights and data can be "
        "downloaded. On a GPU, also check each algorithm against the CPU, and time the paper's "
        "tables. It downloads nothing. The exit status is 1 if a check failed."
    )
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--device", default="auto", help="auto (the default), cpu, mps, cuda or cuda:N")
    add("--data-dir", type=user_path, default="data", metavar="DIR", help="default: data")
    # This is the folder that sweeps write their runs to.
    add("--out", type=user_path, default="runs", metavar="DIR", help="default: runs")
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> int:
    """Print each check's name, state and remedy, and return the exit status."""
    from sweeps.doctor import run_checks

    results = []
    for result in run_checks(options.device, options.data_dir, options.out):
        results.append(result)
        if not options.json:
            remedy = f"{'':9}{result.remedy}\n" if result.remedy else ""
            write_stdout(f"{result.state:9}{result.check}: {result.detail}\n{remedy}")
    is_ok = all(result.state != "failed" for result in results)
    if options.json:
        report = {"ok": is_ok, "checks": list(map(asdict, results))}
        write_stdout(json.dumps(report, indent=1) + "\n")
    return 0 if is_ok else 1
