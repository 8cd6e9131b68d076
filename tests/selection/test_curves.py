import pandas as pd
import pytest

import selection
from benchmark.common.errors import UserError
from benchmark.store.candidates import TABLE_NAME, write_table
from selection.evaluation import evaluate
from selection.evaluation.algorithms import by_algorithm
from selection.predictions.columns import with_prediction_columns
from selection.report.figures.training import training_figure
from selection.report.options import ReportOptions
from tests.selection.analysed_study import draw_panel, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("runs"), ["P"])
    for run in map(folder.run, folder.table().rows.run):
        seed, is_irm = run.read("config")["seed"], run.name.startswith("IRM")
        losses = [
            {
                "step": 0,
                "loss": 2.0 + seed,
                "val_acc": 0.25,
                **({"penalty": 7.0} if is_irm else {}),
            },
            {"step": 1, "loss": 1.0, **({"penalty": 5.0} if is_irm else {})},
        ]
        run.write("metrics", run.read("metrics") | {"losses": losses})
        run.mark_done(0)
    return folder


def test_curves_join_the_logged_terms_and_the_candidates_accuracies(study):
    curves = selection.training_curves(str(study.path.parent))
    row = study.table().rows.set_index("run").loc["IRM-P-s1"]
    own = curves.query("algorithm == 'IRM' and seed == 1 and target == 'P'")
    assert own.set_index(["term", "step"]).value.to_dict() == {
        ("loss", 0): 3,
        ("loss", 1): 1,
        ("penalty", 0): 7,
        ("penalty", 1): 5,
        **{(name, 1): row[name] for name in ("train_acc", "val_acc", "target_acc")},
        ("val_acc", 0): 0.25,
    }
    assert not curves.duplicated(["run", "term", "step"]).any()
    assert "penalty" not in set(curves.query("algorithm == 'ERM'").term)


def test_rows_of_a_sweep_give_their_own_runs_curves(study):
    rows = with_prediction_columns(study.table()).rows.query("seed == 1")
    expected = (
        selection.training_curves(study.path)
        .query("seed == 1")
        .drop(columns=["study", "dataset", "backbone"])
    )
    pd.testing.assert_frame_equal(selection.training_curves(rows), expected.reset_index(drop=True))
    assert selection.training_curves(rows[:0]).empty


def test_a_stored_table_has_only_accuracies_and_an_empty_folder_is_refused(study, tmp_path):
    with pytest.raises(UserError, match="holds no sweep"):
        selection.training_curves(tmp_path)
    write_table(tmp_path / TABLE_NAME, study.table())
    assert set(selection.training_curves(tmp_path).term) == {"train_acc", "val_acc", "target_acc"}


def test_the_figure_averages_each_algorithms_picks(study):
    (summary,) = evaluate([study.table()], ReportOptions())
    figure = training_figure(summary, by_algorithm(summary, ["val"])[0])
    lines = {
        panel.title: [list(line.get_ydata()) for line in draw_panel(panel).lines]
        for panel in figure.panels
    }
    assert (lines["loss"], lines["penalty"]) == ([[2.5, 1], [2.5, 1]], [[7, 5]])
    erm = summary.table.selectable_rows.query("algorithm == 'ERM'")
    assert lines["On validation"][0] == pytest.approx([25, 100 * erm.val_acc.mean()])
