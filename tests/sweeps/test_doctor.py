"""`shiftbed doctor`. The CPU stands in for the GPU."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import torch

from algorithms import ALGORITHMS, AlgorithmError
from sweeps.doctor import downloads, trials
from tests.sweeping import command, main_of, stand_in_program


def test_an_old_driver_fails_with_its_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    stand_in_program(monkeypatch, tmp_path, "nvidia-smi", "echo NVIDIA A100, 535.104.05, 8.0")
    (tmp_path / "file").touch()
    words = ["--json", "--device", "cpu", "--data-dir", tmp_path, "--out", tmp_path / "file/runs"]
    assert main_of("doctor")(words) == 1
    checks = {each["check"]: each for each in json.loads(capsys.readouterr().out)["checks"]}
    assert [name for name in checks if checks[name]["state"] == "failed"] == ["driver", "disk out"]
    assert "whl/cu126" in checks["driver"]["remedy"]
    assert checks["versions"]["figures"]["torch"] == torch.__version__
    assert checks["data PACS"]["state"] == "warning"
    assert all(each["remedy"] for each in checks.values() if each["state"] != "ok")


@pytest.mark.slow
def test_a_broken_library_is_a_finding(tmp_path, monkeypatch, shared):
    (tmp_path / "timm.py").write_text("raise RuntimeError('built for another torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = command("shiftbed", "doctor", "--device=cpu", "--data-dir", shared / "data")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "failed   timm: RuntimeError: built for another torch" in done.stdout
    assert "ok       data PACS: on this machine" in done.stdout


def test_any_source_that_answers_will_do(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/live" else 404)
            self.end_headers()

    monkeypatch.delenv("HF_HUB_OFFLINE")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        dead, live = (f"http://127.0.0.1:{server.server_port}/{x}" for x in ("dead", "live"))
        found = [
            downloads._check_download("x", False, urls, "mend") for urls in ([dead, live], [dead])
        ]
        server.shutdown()
    assert [each.state for each in found] == ["ok", "warning"]
    assert "HTTP 404" in found[1].detail


def test_draws_for_another_device_come_from_the_cpus_generator():
    def state_after(device):
        torch.manual_seed(0)
        with trials.CpuRandomMode():
            blank = torch.empty(5, device=device)
            drawn = [torch.randperm(9, device=device), torch.randn(3, device=device)]
        assert {each.device for each in drawn} == {blank.device}
        return torch.get_rng_state()

    assert torch.equal(state_after("meta"), state_after("cpu"))


def test_an_algorithm_that_parts_from_the_cpu_or_raises_is_named(monkeypatch):
    class Drifting(ALGORITHMS["ERM"]):
        copies = 0

        def make_optimizers(self):
            Drifting.copies += 1
            return [self.adam(self.parameters(), lr=5e-5 * 1.2**Drifting.copies)]

    class Refusing(ALGORITHMS["ERM"]):
        def __init__(self, *_):
            raise AlgorithmError("No backbone will do.")

    monkeypatch.setitem(ALGORITHMS, "IRM", Drifting)
    monkeypatch.setitem(ALGORITHMS, "MMD", Refusing)
    monkeypatch.setattr(trials, "ALGORITHMS", {x: ALGORITHMS[x] for x in ("IRM", "MMD", "SagNet")})
    drifting, refusing, rest = trials.check_agreement("cpu")
    assert (drifting.check, drifting.state) == ("algorithm IRM", "failed")
    assert (refusing.detail, rest.figures) == (
        "AlgorithmError: No backbone will do.",
        {"SagNet": 0},
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_algorithm_follows_the_cpu(device):
    (finding,) = trials.check_agreement(device)
    assert (finding.state, list(finding.figures)) == ("ok", list(ALGORITHMS))


@pytest.mark.slow
def test_the_papers_hours_follow_from_the_measured_speeds():
    (finding,) = trials.check_speed("cpu", "backbone=cnn", "image_size=16")
    training = 1200 * 480_096 / finding.figures["images_per_second"]
    evaluating = 400 * 2 * (9991 + 15_588 + 10_729) / finding.figures["evaluated_per_second"]
    assert finding.figures["paper_hours"] == pytest.approx((training + evaluating) / 3600)
