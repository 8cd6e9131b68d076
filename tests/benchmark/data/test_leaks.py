"""Every sweep says what makes its accuracies untrue."""

import shutil

import numpy as np
import pandas as pd

from benchmark.data.split import split_domains
from benchmark.data.summary import summarise
from tests.sweeping import TINY, plan, write_images


def planned(tmp_path, data, *settings):
    sweep = plan(tmp_path / "runs", *TINY, f"dataset={data}", *settings)
    return sweep.dataset, " ".join(sweep.warnings)


def test_a_sound_set_has_no_leak(tmp_path):
    dataset, said = planned(tmp_path, write_images(tmp_path / "data"))
    assert "copy" not in said
    assert summarise(dataset)["warnings"] == []


def test_copies_across_the_split_are_counted(tmp_path):
    for domain in "abc":
        write_images(tmp_path / "data" / domain, domains=["train"], seed=ord(domain))
        shutil.copytree(tmp_path / "data" / domain / "train", tmp_path / "data" / domain / "test")
    assert "copy" not in planned(tmp_path, tmp_path / "data")[1]
    dataset, said = planned(tmp_path, tmp_path / "data", "columns.group=none", "stratify=false")
    leaked = 0
    for split in split_domains(dataset, 0):
        trained = {dataset.name_of(row).partition("/")[2] for row in split.train}
        leaked += sum(dataset.name_of(x).partition("/")[2] in trained for x in split.validation)
    assert f"inflates validation accuracy: {leaked} of 27 validation images" in said
    assert "144 images have an identical copy in their own" in summarise(dataset)["warnings"][0]


def test_a_target_that_copies_a_source_is_counted(tmp_path):
    data = write_images(tmp_path / "data", domains="ab")
    shutil.copytree(data / "a", data / "c")
    assert "24 of 24 in 'c' (20 trained on there)" in planned(tmp_path, data, "targets=b")[1]


def test_groups_that_span_domains_are_counted(tmp_path):
    data = write_images(tmp_path / "data")
    rows = [
        f"{d}/{c}/{n}.png,{c},{d},{'shared' if n < 9 and d != 'b' else d}{n}"
        for d in "abc"
        for c in "xy"
        for n in range(12)
    ]
    (data / "list.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    said = planned(tmp_path, data / "list.csv")[1]
    assert "36 images share their group with another domain" in said
    assert "18 of 24 in 'c'" in said


def table_warnings(tmp_path, features, labels):
    frame = pd.DataFrame(features).add_prefix("x").assign(label=labels)
    frame.assign(domain=np.repeat(["a", "b", "c"], 40)).to_csv(tmp_path / "t.csv", index=False)
    return " ".join(plan(tmp_path / "runs", f"dataset={tmp_path / 't.csv'}").warnings)


def test_a_tables_copies_are_named_by_their_rows_in_the_file(tmp_path):
    features, labels = np.random.default_rng(0).normal(size=(120, 3)), np.resize([1, 0], 120)
    features[100:] = features[:20]
    features[41] = features[40]
    said = table_warnings(tmp_path, features, labels)
    assert "40 rows have an identical copy in another domain" in said
    assert "2 rows have an identical copy under another label" in said
    assert "row 42 and row 41" in said


def test_rows_that_repeat_by_chance_are_no_copies(tmp_path):
    random = np.random.default_rng(0)
    assert "copy" not in table_warnings(tmp_path, random.integers(3, size=(120, 4)), [0, 1] * 60)


def test_a_validation_split_that_lacks_a_class_names_the_setting(tmp_path):
    data = write_images(tmp_path / "data", classes="vwxyz", count=7)
    assert (
        "Set stratify=true"
        in planned(tmp_path, data, "stratify=false", "scoring.min_cell_size=2")[1]
    )
    assert "lack a class" not in planned(tmp_path, data, "scoring.min_cell_size=2")[1]
