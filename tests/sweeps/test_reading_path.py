"""Someone who only runs benchmarks on images should not have to read the other code."""

import subprocess
import sys

from tests.sweeping import ROOT

# It plans and runs a sweep in one process. The demo is a public set of images, as PACS is.
SCRIPT = """
import sys

import sweeps.commands.sweep
import sweeps.running
from sweeps.composing import compose_config
from sweeps.jobs import JobRunner
from sweeps.planning import plan_sweeps

compose_config(["dataset=PACS", "device=cpu"])
(sweep,) = plan_sweeps(sys.argv[1:])
assert JobRunner(sweep.context, "cpu").run_job(sweep.jobs[0]).state == "done"
unwanted = ("sweeps.deploy", "benchmark.data.tables", "benchmark.inputs.tables")
sys.exit(", ".join(name for name in sys.modules if name.startswith(unwanted)) or 0)
"""


def test_a_sweep_of_images_imports_no_code_for_deployment_or_tables(tmp_path):
    settings = ["steps=2", "device=cpu", f"out={tmp_path}/runs", f"cache_dir={tmp_path}/cache"]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *settings], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
