"""A user's own folder, and the command that describes it."""

import json
import os
import subprocess
import sys
import unicodedata
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmark.common.errors import UserError
from benchmark.data import screening
from benchmark.data.cache import cache_images
from benchmark.data.folders import image_files, scan_folder
from tests.benchmark.data.stand_ins import files, only_loopback, opened, png, write_files  # noqa: F401
from tests.sweeping import main_of, write_images

main = main_of("data")


@pytest.fixture
def clean(tmp_path):
    return opened(write_files(tmp_path / "clean", files()))


@pytest.mark.parametrize(
    "pattern",
    [
        "outer/inner/{d}/{c}/{n}.png",
        "{d}/images/{c}/{n}.png",
        "{d}/{d}/{c}/{c}/raw/{n}.png",
        "{d}/train/{c}/{n}.png",
        "[x] *?/{d}/{c}/{n} (ü, 猫) 100%'$.PNG",
    ],
)
def test_wrappers_names_and_clutter_make_no_difference(tmp_path, clean, pattern):
    root = write_files(tmp_path / "data", files(pattern))
    clutter = ["._0.png", ".git/x/y/0.png", "__MACOSX/x/y/0.png", "@eaDir/0.png", "Thumbs.db"]
    for folder, _, _ in list(os.walk(root)):
        write_files(Path(folder), dict.fromkeys([*clutter, "notes/README.txt"], png(0)))
    dataset = opened(root)
    assert (dataset.fingerprint, dataset.warnings) == (clean.fingerprint, ())
    assert image_files(root) == [Path(path) for path in dataset.paths]


def test_links_are_followed_but_not_in_circles(tmp_path, clean):
    root, real = tmp_path / "data", tmp_path / "clean"
    (root / "b").mkdir(parents=True)
    (root / "c/cat").mkdir(parents=True)
    for name in ("a", "b/cat", "b/dog", "c/dog", "c/cat/0.png", "c/cat/1.png"):
        (root / name).symlink_to(real / name)
    (root / "b/up").symlink_to(tmp_path)
    (real / "a/cat/self").symlink_to(".")
    (root / "c/knot").symlink_to("knot")
    assert opened(root).fingerprint == clean.fingerprint


def test_an_accent_is_one_letter_however_it_is_stored(tmp_path):
    write_files(tmp_path, files(domains="a", classes=("café", "thé")))
    apart = [unicodedata.normalize("NFD", name) for name in ("café", "thé")]
    write_files(tmp_path, files(domains="b", classes=apart))
    assert opened(tmp_path).classes == ("café", "thé")


@pytest.mark.parametrize("pattern", ["{d}/{c}/{n}.png", "{d}/{c}/raw/{n}.png", "{d}/x/{c}/{n}.png"])
def test_a_missing_class_moves_no_label_and_is_reported(tmp_path, pattern):
    write_files(tmp_path, files(domains="ab") | files(pattern, domains="c", classes=["dog"]))
    dataset = opened(tmp_path)
    assert dataset.labels.tolist() == [0, 0, 1, 1, 0, 0, 1, 1, 1, 1]
    assert dataset.warnings == ("Some domains lack a class: c has no cat.",)


def test_train_and_val_folders_are_not_classes(tmp_path, clean):
    parted = {
        name.replace("/", "/train/" if "0" in name else "/val/", 1): data
        for name, data in files().items()
    }
    assert opened(write_files(tmp_path / "data", parted)).fingerprint == clean.fingerprint


def test_what_is_left_out_or_looks_odd_is_reported(tmp_path):
    odd = ["top.png", "a/loose.png", "a/Dog/1.png", "b/cat/p/1.png", "b/cat/q/1.png"]
    dataset = opened(write_files(tmp_path, files() | dict.fromkeys(odd, png(0))))
    assert len(dataset) == 12 + 3
    for expected in ("top.png", "a/loose.png", "'Dog' and 'dog'", "Subfolders of b/cat"):
        assert expected in " ".join(dataset.warnings)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (files() | files(domains="d", classes="01"), "'a' and 'd' .* share no class names"),
        (files() | files(domains="de", classes="01"), "share no class names"),
        (files("{c}/{n}.png"), "DOMAIN/CLASS/IMAGE"),
        (files(classes=["cat"]), "only the class"),
        ({"notes.txt": b""}, "holds no images"),
    ],
)
def test_a_folder_that_is_no_data_set_is_refused(tmp_path, capsys, content, reason):
    with pytest.raises(UserError, match=reason):
        opened(write_files(tmp_path, content))
    assert main([str(tmp_path)]) == 2
    assert capsys.readouterr().out == ""


BAD = {"a/cat/empty.jpg": b"", "b/dog/cut.png": png(0)[:45], "c/dog/page.jpg": b"<html>"}


def test_unreadable_files_are_all_named_at_once(tmp_path):
    root = write_files(tmp_path / "data", files() | BAD)
    with pytest.raises(UserError, match="skip_unreadable=true") as raised:
        cache_images(opened(root), 4, tmp_path / "cache")
    assert all(name in str(raised.value) for name in BAD)
    (root / "a/cat/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match="4 image file") as raised:
        opened(root)
    assert all(name in str(raised.value) for name in [*BAD, "gone.png"])


def test_skipping_decodes_once_and_notices_a_mended_file(tmp_path, clean, monkeypatch):
    root = write_files(tmp_path / "data", files() | BAD)
    first = opened(root, skip=True)
    assert first.fingerprint == clean.fingerprint
    assert "3 unreadable file(s) are skipped" in first.warnings[0]
    with monkeypatch.context() as patch:
        patch.setattr(screening, "read_image", None)
        patch.setattr(screening, "file_digest", None)
        second = opened(root, skip=True)
    assert (second.fingerprint, second.warnings) == (first.fingerprint, first.warnings)
    write_files(root, {"a/cat/empty.jpg": png(99)})
    assert len(opened(root, skip=True)) == len(clean) + 1


def test_the_cache_holds_each_image_in_its_row(tmp_path, clean):
    cache = cache_images(clean, 2, tmp_path / "cache")
    assert cache.pixels[:, 0, 0, 0].tolist() == list(range(12))
    assert cache.original_sizes.tolist() == [[4, 4]] * 12


def test_the_command_reports_counts_bad_files_and_duplicates(tmp_path, capsys):
    more = {f"a/cat/more{n}.png": png(100 + n % 7) for n in range(8)} | {"c/dog/copy.png": png(0)}
    root = write_files(tmp_path / "data", files() | BAD | more)
    assert main([str(root), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["counts"] == {
        "a": {"cat": 10, "dog": 2},
        "b": {"cat": 2, "dog": 2},
        "c": {"cat": 2, "dog": 3},
    }
    assert len(summary["small_cells"]) == 5
    assert [file["path"] for file in summary["unreadable"]] == [str(root / name) for name in BAD]
    assert summary["duplicates"] == [[str(root / "a/cat/0.png"), str(root / "c/dog/copy.png")]]

    assert main([str(root), "--sheet", str(tmp_path / "sheet.png")]) == 0
    text = capsys.readouterr().out
    assert ["total", "12", "4", "5", "21"] in [line.split() for line in text.splitlines()]
    assert all(name in text for name in [*BAD, "copy.png", "c / dog: 3"])
    with Image.open(tmp_path / "sheet.png") as sheet:
        pixels = np.asarray(sheet)
    # The first image of each cell fills a thumbnail.
    assert all((pixels == (n, 0, 0)).all(2).sum() >= 64 * 64 for n in range(0, 12, 2))


def test_the_command_needs_no_torch(tmp_path, clean):
    command = [sys.executable, "-X", "importtime", "-m", "shiftbed", "data", tmp_path / "clean"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert clean.fingerprint in result.stdout
    assert " torch\n" not in result.stderr
    assert " numpy\n" in result.stderr


def test_a_folder_that_many_links_lead_to_counts_once(tmp_path):
    root = write_images(tmp_path / "data", count=1)
    levels = [root / "a/x", *(tmp_path / f"level{n}" for n in range(10))]
    for here, below in pairwise(levels):
        below.mkdir()
        (here / "left").symlink_to(below), (here / "right").symlink_to(below)
    Image.new("RGB", (8, 8)).save(levels[-1] / "deep.png")
    assert len(scan_folder(root).samples) == len(image_files(root)) == 7
