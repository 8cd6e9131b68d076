"""Choosing the sources, the size of the validation split, and several data sets."""

import shutil

import numpy as np
import pytest

from benchmark.common.errors import UserError
from benchmark.data.split import split_domains
from selection.evaluation import EvaluationSettings, evaluate
from selection.report import render
from sweeps.planning import plan_sweeps
from tests.sweeping import TINY, plan, sweep_here, write_images

ONE = [*TINY, "algorithms=ERM", "hparams.lr=0.01"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("data"), domains="abcd")


def test_sources_train_as_if_no_other_domain_were_there(data, tmp_path):
    sweep = sweep_here(tmp_path / "some", *ONE, f"dataset={data}", "sources=[b,A]")
    rows = sweep.folder.table().rows
    assert set(rows.target) == {"C", "D"}
    three = shutil.copytree(data, tmp_path / "three", ignore=lambda *_: ["d"])
    alone = sweep_here(tmp_path / "alone", *ONE, f"dataset={three}", "targets=c")
    figures = ["val_loss", "target_loss", "v_mean"]
    expected = alone.folder.table().rows[figures].to_numpy()
    np.testing.assert_array_equal(rows.query("target == 'C'")[figures].to_numpy(), expected)


def test_other_sources_are_another_study_however_they_are_spelt(data, tmp_path):
    def name(*settings):
        return plan(tmp_path, *ONE, f"dataset={data}", *settings).study.name

    assert name("sources=[a,b]") == name("sources=[B,A]") != name()
    assert name("sources=[a,b,c,d]") == name()


def test_one_source_leaves_variation_blank_with_the_reason(data, tmp_path):
    table = sweep_here(tmp_path, *ONE, f"dataset={data}", "sources=a", "targets=b").folder.table()
    assert table.rows.v_mean.isna().all()
    assert table.rows.target_acc.notna().all()
    assert "source" in " ".join(render([table]).split()).partition("variation")[2]


def test_leave_one_out_checks_only_on_sources(data, tmp_path):
    jobs = plan(tmp_path, *ONE, f"dataset={data}", "sources=[a,b]", "leave_one_out=true").jobs
    pairs = {job.config.target + job.config.held_out for job in jobs}
    assert pairs == {"C", "D", "AC", "AD", "BC", "BD"}


def test_leave_one_out_picks_where_two_domains_are_not_sources(data, tmp_path):
    settings = [f"dataset={data}", "sources=[a,b]", "targets=c", "leave_one_out=true"]
    table = sweep_here(tmp_path, *ONE, *settings).folder.table()
    (evaluation,) = evaluate([table], EvaluationSettings())
    pool = evaluation.pools["C"]
    expected = table.rows.query("target == 'C' and held_out != ''").groupby("step").held_out_acc
    found = dict(zip(pool["step"], pool["leave_one_out_acc"], strict=True))
    assert found == pytest.approx(expected.mean().to_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["sources=[a,e]"], "no domain 'e'"),
        (["sources=a", "targets=a"], "nothing to train on without A"),
        (["targets=[a+b]"], "name the others in sources="),
    ],
)
def test_senseless_roles_are_refused(data, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        plan(tmp_path, *ONE, f"dataset={data}", *settings)


@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.29, 0.5])
def test_the_validation_share_is_domainbeds(data, tmp_path, share, stratify):
    dataset = plan(tmp_path, *ONE, f"dataset={data}").dataset
    sizes = {len(split.validation) for split in split_domains(dataset, 0, stratify, share)}
    assert sizes == {int(24 * share)}


def test_the_validation_share_is_a_grid_axis(data, tmp_path):
    axis = "grid.ERM.holdout_fraction=[0.2,0.5]"
    sweep = sweep_here(tmp_path, *ONE, f"dataset={data}", "targets=a", axis)
    stored = [job.folder.read_predictions("step20", "validation") for job in sweep.jobs]
    assert [len(each.ids) for each in stored] == [3 * 4, 3 * 12]
    assert "Ensemble" in render([sweep.folder.table()])


def test_a_list_sweeps_each_data_set_unless_it_names_a_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = plan_sweeps([*ONE, f"dataset=[digits,{data}]", "device=cpu"])
    assert [sweep.study.dataset for sweep in found] == ["digits", data.name]
    shutil.copytree(data, "[old]")
    assert [x.study.dataset for x in plan_sweeps([*ONE, "dataset=[old]"])] == ["[old]"]
