"""The noise floor, the figures behind the new criteria, and scoring stored snapshots again."""

import json
import shutil

import numpy as np
import pytest

from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, read_table
from benchmark.store.runs import Candidate, Snapshot
from benchmark.store.studies import Plan, PlannedRun, StudyFolder
from selection import measure, noise_floor, report
from selection.scoring import SCORING_VERSION, ScoringSettings, score_candidate
from tests.selection.synthetic_tables import TOY
from tests.sweeping import main_of

rescore_command = main_of("rescore")


def samples(n_features, cell_size=12, n_classes=7, n_domains=3):
    labels = np.tile(np.repeat(np.arange(n_classes), cell_size), n_domains)
    domains = np.repeat(np.arange(n_domains), n_classes * cell_size)
    return np.random.default_rng(0).normal(size=(len(labels), n_features)), labels, domains


@pytest.mark.parametrize("estimator", ["paper", "per-feature"])
def test_the_floor_cancels_noise_and_leaves_a_true_shift(estimator):
    features, labels, domains = samples(500)
    features += labels[:, None]
    raw = measure(features, labels, domains, estimator).variation
    assert raw.mean() > 0.3
    assert abs((raw - noise_floor(features, labels, domains, estimator)).mean()) < 0.03

    features[domains == 0] += 2
    raw = measure(features, labels, domains, estimator).variation
    assert (raw - noise_floor(features, labels, domains, estimator)).mean() > 0.2


def test_the_floor_is_that_of_fresh_samples_with_cells_of_the_same_sizes():
    features, labels, domains = samples(600, cell_size=60, n_classes=2)
    kept = (domains > 0) | (np.arange(len(labels)) % 10 == 0)
    rest = labels[kept], domains[kept]
    floor = noise_floor(features[kept, :300], *rest).mean()
    assert floor == pytest.approx(measure(features[kept, 300:], *rest).variation.mean(), abs=0.015)


def test_the_floor_depends_on_neither_threads_nor_skipped_cells():
    features, labels, domains = samples(70)
    floor = noise_floor(features, labels, domains, threads=1)
    np.testing.assert_array_equal(floor, noise_floor(features, labels, domains, threads=3))
    with_stray = np.vstack([features, features[:1] + 50]), [*labels, 0], [*domains, 9]
    np.testing.assert_array_equal(floor, noise_floor(*with_stray))
    with pytest.raises(UserError, match="permutations"):
        noise_floor(features, labels, domains, permutations=0)


def two_feature_candidate(head, name="step1"):
    """Feature 0 is the class, and feature 1 the domain."""
    noise, labels, domains = samples(2, cell_size=200, n_classes=2, n_domains=2)
    features = (noise + 20 * np.stack([labels, domains], axis=1)).astype(np.float16)
    sources = Snapshot(features, labels, domains, np.arange(len(labels)) % 5 == 0)
    return Candidate(name, sources, None, np.array(head, np.float32))


def summary_of(head):
    return score_candidate(two_feature_candidate(head), ScoringSettings()).summary


def test_weighting_and_the_head_overlook_a_feature_that_plays_no_part():
    summary = summary_of([[-1, 0], [1, 0]])
    assert summary["v_mean"] > 0.5
    assert summary["v_denoised"] == pytest.approx(0.5, abs=0.06)
    assert max(summary["v_weighted"], summary["v_head"]) < 0.15
    assert summary_of([[0, -1], [0, 1]])["v_head"] > 0.99


def test_heads_that_predict_alike_score_alike():
    expected = summary_of([[-1, 0], [1, 0]])["v_head"]
    assert summary_of([[0, 7], [50, 7]])["v_head"] == pytest.approx(expected, abs=1e-4)


class TestRescoring:
    @pytest.fixture
    def study(self, tmp_path):
        """Write two finished runs, scored by an earlier version, and one that never started."""
        study = StudyFolder.of(TOY, tmp_path)
        planned = [
            PlannedRun(run=x, slot=x, algorithm="ERM", hparams={}, target="L", seed=seed)
            for seed, x in enumerate("abc")
        ]
        scoring = {"min_cell_size": 7, "informative_threshold": 0.3, "version": 1}
        study.record(TOY, plan := Plan(planned, scoring, "the sweep"))
        names = ["acc", "loss", "val_acc", "val_loss", "train_acc", "train_loss"]
        domains = dict.fromkeys("LR", dict.fromkeys(names, 0.5))
        candidate = two_feature_candidate([[-1, 0], [1, 0]])
        scores = score_candidate(candidate, ScoringSettings())
        del scores.summary["v_head"]
        for folder in map(study.run, "ab"):
            folder.write_candidate(candidate)
            folder.write_head("step1", candidate.head, np.zeros(2))
            folder.write_scores(plan.scoring_key, "step1", scores)
            folder.write("config", {"target": "L", "held_out": ""})
            folder.write("environment", {"hardware": "", "weights_id": ""})
            folder.write(
                "metrics", {"candidates": [{"name": "step1", "step": 1, "domains": domains}]}
            )
            folder.mark_done(1)
        return study

    def test_reports_show_the_new_scores_and_settings_can_be_changed_back(self, study, capsys):
        def run(*flags):
            assert rescore_command([str(study.path.parent), *flags]) == 0
            return capsys.readouterr().out, study.table()

        assert "Head V" not in report.render([study.table()])
        printed, table = run("--informative-threshold", "0")
        assert "2 candidate(s)" in printed
        assert "Head V" in report.render([table])
        assert table.scoring == {
            "min_cell_size": 7,
            "informative_threshold": 0,
            "version": SCORING_VERSION,
        }
        assert table.rows.n_informative.tolist() == [2, 2]
        assert table.provenance["commands"] == ["the sweep"]
        assert [absence.run for absence in table.missing_runs] == ["c"]
        assert read_table(study.path / TABLE_NAME).rows[table.rows.columns].equals(table.rows)

        assert run("--informative-threshold", "0.5")[1].rows.n_informative.tolist() == [1, 1]
        printed, table = run("--informative-threshold", "0")
        assert "0 candidate(s)" in printed
        assert table.rows.n_informative.tolist() == [2, 2]

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ([], "1 of 2 runs"),
            (["--min-cell-size", "1"], "at least 2"),
            (["--min-cell-size", "999"], "at least 999 samples"),
            (["--informative-threshold", "nan"], "between 0 and 1"),
            (["--threads", "0"], "at least 1"),
        ],
    )
    def test_a_failure_leaves_the_report_as_it_was(self, study, capsys, flags, message):
        if not flags:
            shutil.rmtree(study.run("b").path / "snapshots")
        before = json.loads(report.render([study.table()], "json"))
        assert rescore_command([str(study.path), *flags]) == 2
        assert message in capsys.readouterr().err
        assert json.loads(report.render([study.table()], "json")) == before

    def test_a_folder_without_a_sweep_is_refused(self, tmp_path, capsys):
        assert rescore_command([str(tmp_path)]) == 2
        assert "holds no sweep" in capsys.readouterr().err
