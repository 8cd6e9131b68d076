import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark.common.arrays import read_named_arrays
from benchmark.store.runs import Candidate, RunFolder, Snapshot
from selection import measure
from selection.criteria import Settings
from selection.external.feature_files import ArrayNames, read_samples
from selection.external.ranking import rank, usable_criterion
from selection.scoring import ScoringSettings, score_candidate
from sweeps.commands.score import read_accuracies
from tests.sweeping import main_of

main = main_of("score")

LABELS = np.tile(["007", "7", "NA"], 20)
DOMAINS = np.repeat(["Zürich", "None"], 30)
FEATURES = np.random.default_rng(0).normal(size=(60, 3)).round(3) + 3 * (LABELS == "7")[:, None]
FRAME = pd.DataFrame(FEATURES, columns=["f0", "f1", "f2"]).assign(label=LABELS, domain=DOMAINS)
CSV = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def score(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 2
        printed = capsys.readouterr()
        assert printed.out == ""
        return printed.err

    return run


def npz(name, shift=0.0, **changes):
    features = FEATURES + shift * (DOMAINS == "None")[:, None]
    np.savez(name, **{"features": features, "labels": LABELS, "domains": DOMAINS, **changes})
    return name


def savez(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


AS_LISTS = FRAME[["label", "domain"]].assign(vector=FEATURES.tolist(), age=np.arange(60) % 7)
WRITERS = {
    "npz, other spellings": lambda path: savez(
        path, X=FEATURES[..., None, None], Label=LABELS[:, None], DOMAIN=np.char.encode(DOMAINS)
    ),
    "parquet": FRAME.to_parquet,
    "parquet, categories": FRAME.astype({"label": "category"}).to_parquet,
    "parquet, named index": FRAME.set_index(pd.Index(np.arange(60) ** 2, name="n")).to_parquet,
    "parquet, lists": AS_LISTS.to_parquet,
    "csv, lists": AS_LISTS.to_csv,
    "csv, index": FRAME.set_index(np.arange(60) ** 2).to_csv,
    "csv, ids": FRAME.assign(
        path="a/1.png", patient_id=np.arange(60) // 3, n=np.arange(60), ImageID=4, remark="ok"
    ).to_csv,
    "tsv, utf-16": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "european": lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "spaces": lambda path: FRAME.to_csv(path, sep=" ", index=False),
    "gzip": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "untidy": lambda path: path.write_bytes(
        ("\ufeffThe label and domain of each\n\n" + CSV.replace(",", ", ") + ",,,,\n\n")
        .replace("\n", ",\r\n")
        .encode()
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_file_gives_the_same_samples(tmp_path, writer):
    WRITERS[writer](tmp_path / "file")
    samples = read_samples(tmp_path / "file", ArrayNames())
    np.testing.assert_array_equal(samples.features, FEATURES)
    assert samples.labels.tolist() == LABELS.tolist()
    assert samples.domains.tolist() == DOMAINS.tolist()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_safetensors(tmp_path, dtype):
    import safetensors.torch
    import torch

    features, codes = torch.tensor(FEATURES).to(getattr(torch, dtype)), torch.arange(60)
    tensors = {"features": features, "labels": codes % 3 - 1, "domains": codes < 30}
    safetensors.torch.save_file(tensors, tmp_path / "file")
    samples = read_samples(tmp_path / "file", ArrayNames())
    np.testing.assert_array_equal(samples.features, features.double().numpy())
    assert samples.labels[:3].tolist() == [-1, 0, 1]


@pytest.mark.parametrize("estimator", ["per-feature", "paper"])
def test_the_reference_file(shared, score, estimator):
    found = score(shared / "reference/pacs_features.npz", "--estimator", estimator)
    expected = json.loads((shared / "reference/pacs_features_expected.json").read_text())[estimator]
    for name in ("variation", "informativeness"):
        np.testing.assert_allclose(found[name], expected[name], atol=0.002)


def test_a_snapshot_gets_the_sweeps_own_figures(tmp_path, score):
    rows = np.arange(60)
    sources = Snapshot(FEATURES.astype(np.float16), rows % 3, rows // 30, rows % 5 == 0)
    candidate = Candidate("step1", sources, None, np.eye(3))
    RunFolder(tmp_path).write_candidate(candidate)
    expected = score_candidate(candidate, ScoringSettings()).summary
    found = score("snapshots/step1.sources.safetensors", "--estimator", "paper")
    assert found["n_samples"] == 48
    for name in ("v_mean", "v_informative", "v_max", "n_informative"):
        assert found[name] == expected[name]


def test_one_file_with_a_small_cell(score, capsys):
    labels = np.where(np.arange(60) < 2, "rare", LABELS)
    found = score(npz("a.npz", labels=labels))
    assert found["variation"] == measure(FEATURES, labels, DOMAINS).variation.tolist()
    assert found["skipped_cells"] == [{"domain": "Zürich", "label": "rare", "size": 2}]
    assert main(["a.npz"]) == 0
    text = capsys.readouterr().out
    assert f"V mean         {found['v_mean']:.4f}" in text
    assert "class rare: 2" in text


def test_columns_are_named_or_their_fate_is_told(score):
    table = FRAME.rename(columns={"label": "kind", "domain": "site"}).assign(age=np.arange(60) % 9)
    table.to_csv("a.csv")
    flags = ["--labels", "kind", "--domains", "Site"]
    (left,) = score("a.csv", *flags)["warnings"]
    assert "(unnamed)" in left
    assert score("a.csv", *flags, "--features", "f[01],age")["feature_names"] == ["f0", "f1", "age"]


@pytest.mark.parametrize("spelling", ["na", "NA.", "ＮＡ", "7.0"])
def test_names_that_look_alike_get_a_warning(tmp_path, score, spelling):
    (tmp_path / "a.csv").write_bytes(with_cell("label", spelling))
    (warning,) = score("a.csv")["warnings"]
    assert f"'{spelling}'" in warning


def test_the_ranking_is_algorithm_1(score, capsys):
    files = [npz(f"{shift}.npz", shift) for shift in (9, 0, 1, 0.1)]
    accuracy = np.array([0.95, 0.94, 0.88, 0.5])
    variation = np.array([score(file)["v_mean"] for file in files])
    r0 = accuracy[:3].std() / variation[:3].std()
    found = score(*files, "--val-acc", *accuracy)
    assert found["r0"] == pytest.approx(r0)
    assert [each["file"] for each in found["files"]] == ["0.npz", "9.npz", "1.npz", "0.1.npz"]
    expected = sorted(accuracy - r0 * variation, reverse=True)
    assert [each["score"] for each in found["files"]] == pytest.approx(expected)
    assert found["warnings"] == []
    assert score(*files, "--val-acc", *accuracy, "--r0", 0)["files"][0]["file"] == "9.npz"
    assert main([*files, "--val-acc", "95%,94%,88%,50%"]) == 0
    assert "Best: 0.npz" in capsys.readouterr().out


def test_the_user_hears_when_the_estimated_r0_decides_nothing(score):
    files = [npz("steady.npz"), npz("shifted.npz", 9)]
    found = score(*files, "--val-acc", 0.9, 0.92)
    assert "tie" in found["warnings"][0]
    assert found["files"][0]["file"] == "shifted.npz"
    above = score(*files, "--val-acc", 0.9, 0.92, "--r0", found["r0"] * 1.01)
    assert (above["files"][0]["file"], above["warnings"]) == ("steady.npz", [])
    assert score(*files, "--val-acc", 0.92, 0.9)["warnings"] == []
    assert "V plays no part" in score(*files, "--val-acc", 0.5, 0.9)["warnings"][0]


def test_a_model_without_informative_features_comes_last(score, refusal):
    files = [npz("dead.npz", features=np.zeros((60, 2))), npz("a.npz")]
    options = ["--criterion", "variation-informative", "--val-acc", 0.9]
    last = score(*files, *options, 0.8)["files"][-1]
    assert (last["file"], last["score"]) == ("dead.npz", None)
    assert "No model is eligible" in refusal("dead.npz", *options)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=6))
def test_a_ranking_holds_every_model_in_falling_order(models):
    rows = [{"val_acc": accuracy, "v_mean": variation} for accuracy, variation in models]
    ranked = rank(rows, usable_criterion("variation"), Settings()).rows
    assert sorted(ranked.index) == list(range(len(models)))
    assert (np.diff(ranked.score) < 1e-11).all()


def test_files_with_different_samples_get_a_warning(score):
    def is_warned(*files):
        return any("other samples" in each for each in score(*files)["warnings"])

    FRAME[3:].to_parquet("fewer.parquet")
    FRAME[::-1].to_csv("reversed.csv")
    for name in "xy":
        FRAME.assign(path=[f"{name}{row}" for row in range(60)]).to_csv(f"{name}.csv")
    assert is_warned(npz("a.npz"), "fewer.parquet")
    assert is_warned("a.npz", npz("b.npz", domains=np.repeat(["Bern", "None"], 30)))
    assert is_warned("x.csv", "y.csv")
    assert not is_warned("a.npz", "reversed.csv", "x.csv", npz("c.npz", labels=np.arange(60) % 3))


@pytest.mark.parametrize(
    ("words", "expected", "is_noted"),
    [
        (["0.9", "1"], [0.9, 1], False),
        (["90", "0"], [0.9, 0], True),
        (["0.5%,90%"], [0.005, 0.9], False),
    ],
)
def test_accuracies(words, expected, is_noted):
    values, notes = read_accuracies(words, 2)
    assert (values, bool(notes)) == (pytest.approx(expected), is_noted)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--val-acc", "0.9", "90"], "could be a fraction"),
        (["--val-acc", "1", "90%"], "could be a fraction"),
        (["--val-acc", "0,9", "0,8"], "4 value(s) for 2"),
        (["--val-acc", "nan", "101"], "not an accuracy"),
        (["--r0", "1"], "Add --val-acc"),
        (["--criterion", "oracle"], "Choose from"),
        (["--labels", "kind"], "no array 'kind'"),
        (["missing.npz"], "no such file"),
    ],
)
def test_mistaken_options(refusal, options, expected):
    assert expected in refusal(npz("a.npz"), "a.npz", *options)


def with_cell(column, value):
    frame = FRAME.astype(object)
    frame.loc[4, column] = value
    return frame.to_csv(index=False).encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "It is empty"),
        (CSV.splitlines()[0].encode(), "no rows"),
        (CSV.encode()[:-12], "Row 60 has 3 cell(s)"),
        (CSV.replace("label", "kind").encode(), "--labels"),
        (CSV.replace("f0", "Labels").encode(), "could each be the labels"),
        (CSV.replace("f0", "f1").encode(), "Two columns"),
        (with_cell("f1", "oops"), "Row 5 of the column 'f1' holds 'oops'"),
        (with_cell("f1", None), "Row 5 of the column 'f1' holds nothing"),
        (with_cell("label", None), "Row 5 of the column 'label'"),
        (FRAME.assign(f0="1,234", f1=1, f2=2).to_csv(sep="\t").encode(), "'1,234'"),
        (AS_LISTS.assign(vector="[1. ... 2.]").to_csv().encode(), "shortened"),
        (AS_LISTS.assign(vector=[[1.0]] + [[1.0, 2.0]] * 59).to_parquet(), "2 in row 2"),
        (FRAME.to_parquet()[:-20], "cut off"),
        (b"PK\x03\x04 and no more", "cut off"),
        (b"\x40\0\0\0\0\0\0\0{", "cut off"),
        (pickle.dumps({}), "np.savez"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, refusal, content, expected):
    (tmp_path / "file").write_bytes(content)
    assert expected in refusal("file")


def test_object_arrays_are_never_unpickled(refusal, score):
    assert "np.asarray(labels, dtype=str)" in refusal(npz("a.npz", labels=LABELS.astype(object)))
    assert score(npz("b.npz", paths=LABELS.astype(object)))["n_samples"] == 60


@pytest.mark.parametrize(
    ("encoding", "sites"), [("gbk", ["上海", "北京"]), ("cp1252", ["Cœur", "St Mary’s"])]
)
def test_a_code_page_is_read_rightly_and_named(score, encoding, sites):
    FRAME.assign(domain=np.repeat(sites, 30)).to_csv("a.csv", encoding=encoding, index=False)
    found = score("a.csv")
    assert found["domains"] == sites
    assert "not UTF-8" in found["warnings"][0]


@pytest.mark.parametrize("digits", [0, 2])
@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\xa0,", "'."])
def test_grouped_thousands_are_a_feature_like_any_other(tmp_path, marks, digits):
    sizes = 1000 + 1.25 * np.arange(60) ** 2 * (1 if digits else 4)
    written = [f"{size:,.{digits}f}".translate(str.maketrans(",.", marks)) for size in sizes]
    FRAME.assign(f3=written).to_csv("a.csv", sep=";", decimal=marks[1], index=False)
    samples = read_samples(tmp_path / "a.csv", ArrayNames())
    np.testing.assert_array_equal(samples.features, np.column_stack([FEATURES, sizes]))
    assert samples.notes == ["Read as numbers with grouped thousands: 'f3'."]


def test_a_safetensors_header_of_any_length_is_read(tmp_path):
    import safetensors.numpy

    first_bytes = set()
    for padding in range(0, 256, 8):
        safetensors.numpy.save_file({"x": FEATURES}, tmp_path / "file", {"note": "a" * padding})
        first_bytes.add((tmp_path / "file").read_bytes()[0])
        np.testing.assert_array_equal(read_named_arrays(tmp_path / "file")["x"](), FEATURES)
    assert pickle.PROTO[0] in first_bytes
