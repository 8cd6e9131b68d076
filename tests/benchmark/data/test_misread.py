"""Odd layouts, files and pixel ranges are read rightly, or named."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from benchmark.common.errors import UserError
from benchmark.common.files import digest
from benchmark.data import checks
from benchmark.data.cache import cache_images, resize_sample
from benchmark.data.images import MAX_FILE_BYTES, read_image
from benchmark.data.ranges import FLOAT, stated_ranges
from benchmark.data.screening import survey_files
from benchmark.data.summary import as_text, summarise
from sweeps.deploy.model.loading import load
from tests.benchmark.data.stand_ins import files, opened, png, saved, write_files
from tests.sweeping import TINY, main_of, plan, sweep_here

RAMP = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
RAMP_BYTES = np.rint(255 * RAMP)


def parted(pattern):
    """The clean set, with image 0 of each cell in train and image 1 in val."""
    whole = files(pattern.replace("{s}", "<{n}>"))
    return {name.replace("<0>", "train").replace("<1>", "val"): x for name, x in whole.items()}


def unlabelled(pattern):
    return {pattern.format(d=d): png(100 + index) for index, d in enumerate("abc")}


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (files("{d}/train/{c}/{n}.png") | unlabelled("{d}/test/0.png"), "3 image(s) outside"),
        (files("{d}/Train Set/{c}/{n}.png") | unlabelled("{d}/test1/0.png"), "3 image(s) outside"),
        (files("{d}/train/{c}/{n}.png") | unlabelled("{d}/test/unknown/0.png"), "3 image(s)"),
        (parted("{d}/{s}/{c}/{n}.png") | unlabelled("{d}/masks/0.png"), "3 image(s) outside"),
        (files("{d}/train/{c}/{n}.png") | unlabelled("{d}/to do/0.png"), "3 image(s) outside"),
        (parted("{s}/{d}/{c}/{n}.png"), "train, val are taken for splits"),
        (parted("x/{s}/images/{d}/{c}/{n}.png"), "train, val are taken for splits"),
        (parted("{s}/{d}/{c}/{n}.png") | unlabelled("test/{d}/0.png"), "3 image(s) outside"),
        (files("train/{d}/{c}/{n}.png") | unlabelled("test/{d}.png"), "3 image(s) outside"),
        ({("test/" if x[0] == "c" else "train/") + x: y for x, y in files().items()}, "splits"),
        (
            files() | {f"d/cat/{n}.dcm": b"DICM" for n in range(30)},
            "d/cat/10.dcm and 27 more (in all: 30 .dcm)",
        ),
        (files() | {"a/cat/0.png.bak": png(0), "a/cat/x": b"?"}, "1 .bak, 1 without a suffix"),
        (files("{d}/{c}/{n}"), ""),
        (files("{d}/{c}/1.2.840.{n}"), ""),
    ],
)
def test_a_layout_gives_the_true_set_and_names_the_rest(tmp_path, content, note):
    dataset = opened(write_files(tmp_path / "data", content))
    assert dataset.fingerprint == opened(write_files(tmp_path / "clean", files())).fingerprint
    assert note in " ".join(dataset.warnings)
    assert bool(note) == bool(dataset.warnings)


@pytest.mark.parametrize("pattern", ["{d}/{c}/{n}.png", "{d}/{c}/{c}{n}/0.png"])
def test_splits_alone_serve_as_domains_with_a_warning(tmp_path, pattern):
    dataset = opened(write_files(tmp_path, files(pattern, domains=("train", "val"))))
    assert (dataset.domains, dataset.classes) == (("train", "val"), ("cat", "dog"))
    assert "train, val are named like splits" in dataset.warnings[0]


def test_a_class_may_be_a_train_but_splits_are_no_classes(tmp_path):
    assert opened(write_files(tmp_path / "1", files(classes=("bus", "train")))).warnings == ()
    mixed = opened(write_files(tmp_path / "2", files() | unlabelled("{d}/test/0.png")))
    assert "class(es) test are named like splits" in mixed.warnings[0]
    with pytest.raises(UserError, match="names of splits"):
        opened(write_files(tmp_path / "3", files(classes=("train", "test"))))


def test_files_left_out_are_counted_and_not_all_printed(tmp_path):
    scans = {f"d/cat/{n}.dcm": b"DICM" for n in range(300)}
    with pytest.raises(UserError, match=r"300 \.dcm"):
        opened(write_files(tmp_path, scans))
    summary = summarise(opened(write_files(tmp_path, files())))
    assert len(summary["unreadable"]) == 300
    assert as_text(summary, "image").count(".dcm") == 20


def test_lost_parts_are_named(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8))
    whole = saved(noise, "JPEG", comment=b"\xff\xd9")
    cut = whole[: len(whole) // 10]
    odd = {
        "a/cat/cut.jpg": cut,
        "a/cat/padded.jpg": cut.ljust(len(whole), b"\0"),
        "a/cat/trailer.jpg": whole + b"more",
        "b/cat/stack.tif": saved(noise, "TIFF", save_all=True, append_images=[noise]),
    }
    dataset = opened(write_files(tmp_path, files() | odd), skip=True)
    assert len(dataset) == 16
    cut_off, frames = dataset.warnings
    assert cut_off.startswith("2 JPEG(s) are cut off")
    assert "a/cat/cut.jpg, a/cat/padded.jpg" in cut_off
    assert "b/cat/stack.tif" in frames


def test_limits_are_refused_by_name(tmp_path, monkeypatch):
    with open(write_files(tmp_path, files()) / "a/cat/huge.tif", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match=r"huge\.tif: it is over the limit of 1 GiB"):
        opened(tmp_path)
    monkeypatch.setattr(checks, "MAX_DOMAINS", 2)
    with pytest.raises(UserError, match="3 domains, and the limit is 2"):
        opened(tmp_path)


def deep_set(root, values, count=2, **odd):
    """TIFFs of `values`, but for the files that `odd` names, such as a_cat_0."""
    places = [f"{d}_{c}_{n}" for d in "abc" for c in ("cat", "dog") for n in range(count)]
    images = {x: Image.fromarray(odd.get(x, odd.get(x[0], values))) for x in places}
    named = {
        f"{x.replace('_', '/')}.tif": saved(y, "TIFF", description=x) for x, y in images.items()
    }
    return write_files(root, named)


def greys(dataset):
    return np.stack([resize_sample(dataset, 8, row)[0][..., 0] for row in range(len(dataset))])


@pytest.mark.parametrize("outlier", [1.02, -0.01, 5000, -9999, -3e38, np.inf, np.nan])
def test_an_outlier_wrecks_no_scale(tmp_path, outlier):
    odd = RAMP.copy()
    odd[7, 7] = outlier
    dataset = opened(deep_set(tmp_path, RAMP, a_cat_0=odd))
    assert (greys(dataset)[:, :7] == RAMP_BYTES[:7]).all()
    assert (np.asarray(read_image(dataset.paths[0]))[:7, :, 0] == RAMP_BYTES[:7]).all()
    assert dataset.warnings == ()


@pytest.mark.parametrize(("black", "white"), [(0, 255), (-1, 1), (-1024, 3071)])
def test_a_dim_file_stays_dim(tmp_path, black, white):
    values = black + (white - black) * RAMP
    dataset = opened(deep_set(tmp_path, values, a_cat_0=black + (white - black) * RAMP / 255))
    assert greys(dataset)[0].max() == 1
    assert np.abs(greys(dataset)[1:] - RAMP_BYTES).max() <= 1


def test_a_file_on_another_scale_is_named(tmp_path):
    dataset = opened(deep_set(tmp_path, RAMP, a_cat_0=255 * RAMP))
    assert (greys(dataset)[1:] == RAMP_BYTES).all()
    assert "wider pixel_range.\n  For example: a/cat/0.tif" in dataset.warnings[0]


def test_a_target_on_another_scale_moves_no_source(tmp_path):
    dataset = opened(deep_set(tmp_path, RAMP, b=255 * RAMP))
    assert (greys(dataset) == RAMP_BYTES).all()
    assert "0 to 1 in a, c, 0 to 255 in b" in dataset.warnings[0]
    assert (dataset.ranges_of([0, 2]), dataset.ranges_of([0, 1])) == ({FLOAT: (0, 1)}, {})


def test_only_other_pixels_give_another_digest(tmp_path):
    for peak, is_kept in ((1, True), (1.02, False)):
        dataset = opened(deep_set(tmp_path / str(peak), RAMP, a_cat_0=peak * RAMP))
        of_files = digest([each.digest for each in survey_files(dataset.paths, tmp_path)], 32)
        assert (dataset.images_digest == of_files) == is_kept


def test_a_fitted_range_travels_with_the_model(tmp_path):
    data = deep_set(tmp_path / "data", 255 * RAMP, count=12)
    sweep_here(tmp_path / "runs", *TINY, f"dataset={data}", "algorithms=ERM", "targets=a")
    assert main_of("export")([tmp_path / "runs", tmp_path / "model"]) == 0
    dim = load(tmp_path / "model").samples.pixels(Image.fromarray(RAMP))
    assert dim.max() == 1


def test_ten_bits_in_sixteen_name_a_setting_that_travels_with_the_model(tmp_path):
    data = deep_set(tmp_path / "data", np.rint(1023 * RAMP).astype(np.uint16), count=12)
    settings = [*TINY, f"dataset={data}", "algorithms=ERM", "hparams.lr=0.01", "targets=a"]
    before = plan(tmp_path / "runs", *settings, "pixel_range=[0,65535]")
    assert "set pixel_range=[0,1023]" in before.study.warnings[0]
    assert cache_images(before.dataset, 8, tmp_path).pixels.max() == 4
    after = sweep_here(tmp_path / "runs", *settings, "pixel_range=[0,1023]")
    assert after.dataset.warnings == ()
    pixels = cache_images(after.dataset, 8, tmp_path).pixels
    assert np.abs(pixels[..., 0] - RAMP_BYTES).max() <= 1
    assert main_of("export")([tmp_path / "runs", tmp_path / "model"]) == 0
    samples = load(tmp_path / "model").samples
    with Image.open(after.dataset.paths[0]) as image:
        assert (samples.pixels(image) == pixels[0]).all()
    assert (samples.pixels(after.dataset.paths[0]) == pixels[0]).all()
    with pytest.raises(UserError, match="pixel_range"):
        plan(tmp_path / "runs", *settings, "pixel_range=[9,1]")


def colour_png(values):
    """Pillow writes no 16-bit colours."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0)
    content = io.BytesIO(b"\x89PNG\r\n\x1a\n")
    content.seek(8)
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"):
        content.write(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        )
    return content.getvalue()


def test_twelve_bit_colours_keep_their_low_bytes(tmp_path):
    colours = np.dstack([RAMP, 1 - RAMP, RAMP / 2])
    with pytest.raises(UserError, match=r"pixel_range=\[0,4095\]"):
        opened(write_files(tmp_path, dict.fromkeys(files(), colour_png(4095 * colours))))
    assert (
        np.abs(
            read_image(next(tmp_path.rglob("cat/*")), stated_ranges([0, 4095])) - 255 * colours
        ).max()
        < 1
    )
