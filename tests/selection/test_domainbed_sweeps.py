import json
import re

import pytest

from benchmark.store.candidates import TABLE_NAME, write_table
from selection.external.domainbed.tables import read_sweep
from selection.report import render
from tests.selection.synthetic_tables import candidate, table_of
from tests.sweeping import main_of

main = main_of("report")


def record(step, test_envs=(0,), accuracies=(0.5, 0.6, 0.8), hparams=None, **args):
    """Each domain's 20% split is 0.1 above its 80% split."""
    usual = {
        "dataset": "Mine",
        "algorithm": "ERM",
        "trial_seed": 0,
        "hparams_seed": 0,
        "steps": 301,
    }
    return {
        "args": {**usual, "test_envs": list(test_envs), **args},
        "hparams": hparams or {"lr": 0.1},
        "step": step,
        **{f"env{env}_in_acc": each for env, each in enumerate(accuracies)},
        **{f"env{env}_out_acc": each + 0.1 for env, each in enumerate(accuracies)},
    }


def write_run(folder, *records, tail="", encoding="utf-8", newline="\n"):
    folder.mkdir(parents=True)
    text = "".join(json.dumps(each) + newline for each in records) + tail
    (folder / "results.jsonl").write_bytes(text.encode(encoding))


def report_text(*tables):
    return " ".join(render(tables).split())


def test_the_reference_sweep_gives_domainbeds_own_tables(shared, capsys):
    sweep = shared / "reference" / "domainbed_sweep"
    printed = (shared / "reference" / "domainbed_sweep_expected.txt").read_text()
    figures = [re.findall(r"\S+ \+/- \S+", line) for line in printed.splitlines() if "+/-" in line]
    # For each method, DomainBed prints the targets in one table and their average in the next.
    expected = [
        [*cells, *average] for cells, average in zip(figures[::2], figures[1::2], strict=True)
    ]
    assert [len(row) for row in expected] == [5, 5, 5]

    assert main([str(sweep), "--by", "algorithm", "--error", "domainbed"]) == 0
    out = capsys.readouterr().out
    assert [
        re.findall(r"\S+ \+/- \S+", line) for line in out.splitlines() if "+/-" in line
    ] == expected
    assert not re.search("Warning|Unfinished", out)


def test_a_record_becomes_a_row_for_each_role(tmp_path):
    write_run(tmp_path / "single", record(0), record(300))
    write_run(tmp_path / "twins", record(300, (2, 0)))
    (table,) = read_sweep(tmp_path)
    columns = ["val_acc", "target_train_acc", "target_val_acc", "held_out_acc"]
    rows = table.rows.fillna(0).round(9)[["target", "held_out", "is_last", *columns]]
    assert rows.to_numpy().tolist() == [
        ["env0", "", False, 0.8, 0.5, 0.6, 0],
        ["env0", "", True, 0.8, 0.5, 0.6, 0],
        ["env0", "env2", True, 0.7, 0.5, 0.6, 0.8],
        ["env2", "env0", True, 0.7, 0.8, 0.9, 0.5],
    ]
    assert (table.study.reported_split, table.missing_runs, table.study.warnings) == (
        "train",
        [],
        [],
    )


def test_what_is_left_out_is_named_and_the_rest_counts(tmp_path):
    write_run(tmp_path / "cut", record(0), tail=json.dumps(record(300))[:-40])
    write_run(tmp_path / "empty")
    write_run(tmp_path / "three", record(300, (0, 1, 2)))
    (tmp_path / "crashed").mkdir()
    (tmp_path / "crashed" / "err.txt").touch()
    (table,) = read_sweep(tmp_path)
    assert table.rows.step.tolist() == [0]
    for words in (
        *("cut/results.jsonl: line 2 is cut off", "empty/results.jsonl: it is empty"),
        *("crashed: it has no results.jsonl", "holds out every domain"),
        *("Unfinished: cut-", "stops at step 0", "Val 50.00*"),
    ):
        assert words in report_text(table)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"env1_out_acc": 71.0}, "env1_out_acc is not a number from 0 to 1"),
        ({"env1_out_acc": float("nan")}, "env1_out_acc is not a number"),
        ({"env3_out_acc": 0.5}, "lacks 'env3_in_acc'"),
        ({"step": "300"}, "step is not a whole number"),
        ({"args": []}, "must be objects"),
        ({"args": record(0, (7,))["args"]}, "lacks 'env3_in_acc'"),
    ],
)
def test_a_senseless_record_is_left_out(tmp_path, change, words):
    write_run(tmp_path / "run", {**record(0), **change}, record(300))
    (table,) = read_sweep(tmp_path)
    assert table.rows.step.tolist() == [300]
    assert words in report_text(table)


def test_a_restarted_run_counts_once_with_its_later_figures(tmp_path):
    write_run(tmp_path / "run", record(0, accuracies=(0.1, 0.1, 0.1)), record(0), record(300))
    (table,) = read_sweep(tmp_path)
    assert table.rows.target_train_acc.tolist() == [0.5, 0.5]
    assert "a later line repeats" in report_text(table)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"), ("utf-8", "\r")]
)
def test_any_encoding_reads_alike(tmp_path, encoding, newline):
    write_run(tmp_path / "a" / "run", record(0), record(300))
    write_run(tmp_path / "b" / "run", record(0), record(300), encoding=encoding, newline=newline)
    assert report_text(*read_sweep(tmp_path / "a")) == report_text(*read_sweep(tmp_path / "b"))


def test_data_sets_networks_and_splits_stay_apart(tmp_path):
    changes = [{}, {"dataset": "B"}, {"hparams": {"resnet18": True}}, {"holdout_fraction": 0.5}]
    changes.append({"hparams": {"resnet50_augmix": True}})
    write_run(tmp_path / "all", *(record(300, **change) for change in changes))
    assert [len(table.rows) for table in read_sweep(tmp_path)] == [1] * 5


@pytest.mark.parametrize(
    ("change", "backbone"),
    [
        ({"hparams": {"resnet18": False, "use_clip": True}}, "unknown"),
        ({"hparams": {"resnet18": False, "resnet50_augmix": True}}, "unknown"),
        ({"dataset": "RotatedMNIST"}, "unknown"),
        ({"hparams": {"resnet50_augmix": True, "backbone": "ViT-B/16"}}, "ViT-B/16"),
        ({"arch": "convnext"}, "convnext"),
        ({"hparams": {"resnet18": True}}, "resnet18"),
    ],
)
def test_the_network_is_what_the_records_name_and_is_never_guessed(tmp_path, change, backbone):
    write_run(tmp_path / "run", record(300, **change))
    (table,) = read_sweep(tmp_path)
    assert table.study.backbone == backbone
    assert f"backbone {backbone}," in report_text(table)


def test_the_summary_of_the_reference_sweep_is_domainbeds_average(shared, capsys):
    sweep = shared / "reference" / "domainbed_sweep"
    printed = (shared / "reference" / "domainbed_sweep_expected.txt").read_text()
    averages = [line.split()[1:4] for line in printed.splitlines() if "+/-" in line][1::2]
    assert main([sweep, "--by", "algorithm", "--summary", "--error", "domainbed"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1:4] for line in lines if line.startswith("ERM ")] == averages


def test_folders_of_one_name_hold_different_runs_unless_their_settings_agree(tmp_path):
    write_run(tmp_path / "a" / "train_output", record(0))
    write_run(tmp_path / "b" / "train_output", record(0), record(300))
    write_run(tmp_path / "c" / "train_output", record(0, trial_seed=1))
    apart = [table for name in "abc" for table in read_sweep(tmp_path / name)]
    for tables in (apart, read_sweep(tmp_path)):
        assert "3 candidates for env0" in report_text(*tables)
        assert report_text(*tables).count("Unfinished:") == 1


def test_linked_runs_are_read(tmp_path):
    write_run(tmp_path / "elsewhere", record(300))
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "run").symlink_to(tmp_path / "elsewhere")
    assert len(read_sweep(tmp_path / "sweep")[0].rows) == 1


def test_a_saved_sweep_gives_the_same_report(tmp_path, capsys):
    write_run(tmp_path / "sweep" / "run", record(0), tail="{")
    assert main([str(tmp_path / "sweep"), "--save", str(tmp_path / "kept")]) == 0
    first = capsys.readouterr().out
    assert main([str(tmp_path / "kept")]) == 0
    assert capsys.readouterr().out == first


def test_another_tools_file_is_refused_but_costs_no_table_of_ours(tmp_path, capsys):
    write_run(tmp_path / "other", {"loss": 1})
    assert main([str(tmp_path)]) == 2
    assert "no usable DomainBed record" in capsys.readouterr().err
    write_table(tmp_path / TABLE_NAME, table_of([candidate("ours")]))
    assert main([str(tmp_path)]) == 0
    assert "line 1 lacks 'args'" in capsys.readouterr().err


def test_a_run_with_one_source_serves_each_of_three_targets(tmp_path):
    write_run(tmp_path / "run", record(300, (0, 1, 3), (0.1, 0.2, 0.8, 0.4)))
    (table,) = read_sweep(tmp_path)
    assert table.study.protocol == {"sources": ["env2"]}
    found = table.rows.set_index("target")
    assert dict(found.target_train_acc) == {"env0": 0.1, "env1": 0.2, "env3": 0.4}
    assert (set(found.val_acc), "23.33" in report_text(table)) == ({0.9}, True)
