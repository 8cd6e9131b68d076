"""ColoredMNIST and RotatedMNIST."""

import gzip
import struct

import numpy as np
import pytest
from scipy import ndimage

from benchmark.common.errors import UserError
from benchmark.data.digits import rotate
from tests.benchmark.data.stand_ins import (  # noqa: F401
    idx,
    mnist_files,
    only_loopback,
    opened,
    write_files,
    zipped,
)


def test_the_colours_and_labels_follow_the_recipe(tmp_path):
    dataset = opened("ColoredMNIST", write_files(tmp_path, mnist_files(9000)))
    corner = dataset.pixels[:, 0, 0]
    digits, colours = corner.sum(1) - 1, corner.argmax(1)
    assert not dataset.pixels[np.arange(9000), :, :, 1 - colours].any()
    assert np.mean(dataset.labels == (digits < 5)) == pytest.approx(0.75, abs=0.02)
    agreement = [np.mean((colours == dataset.labels)[dataset.rows_of(d)]) for d in range(3)]
    assert agreement == pytest.approx([0.9, 0.8, 0.1], abs=0.025)
    assert len({image.tobytes() for image in dataset.pixels.max(3)}) == 9000
    assert "9,000 digits, not 70,000" in dataset.warnings[0]


def test_files_read_alike_however_they_are_kept(tmp_path):
    plain, packed = mnist_files(), mnist_files(gzipped=True)
    copies = [
        {f"MNIST/raw/{name}": data for name, data in packed.items()},
        {f"mnist/{name.replace('-idx', '.idx')}": data for name, data in plain.items()},
        {f"{name}.gz": data for name, data in plain.items()},
        {"archive.zip": zipped(plain)},
    ]
    folders = [write_files(tmp_path / str(n), files) for n, files in enumerate(copies)]
    assert len({opened("ColoredMNIST", folder).fingerprint for folder in folders}) == 1


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "cut off"),
        (b"<html></html>", "does not begin"),
        (idx(np.zeros(20, np.uint8))[:-1], "length"),
        (gzip.compress(idx(np.zeros(20, np.uint8)))[:-9], "cut off"),
        (struct.pack(">HBB2I", 0, 8, 2, 2**31, 2**31), "limit"),
        (idx(np.zeros(19, np.uint8)), "a digit for each"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, content, reason):
    write_files(tmp_path, mnist_files() | {"t10k-labels-idx1-ubyte": content})
    with pytest.raises(UserError, match=f"t10k-labels.*{reason}"):
        opened("RotatedMNIST", tmp_path)


@pytest.mark.parametrize("degrees", [0, 15, 45, 75, 90])
def test_rotation_is_scipys(degrees):
    images = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    exact = ndimage.rotate(images * 1.0, degrees, (1, 2), False, order=1, mode="grid-constant")
    assert np.abs(rotate(images, degrees) - exact).max() < 0.51


def test_each_rotated_domain_has_its_own_angle_and_digits(tmp_path):
    files = mnist_files()
    dataset = opened("RotatedMNIST", write_files(tmp_path, files))
    raw = files["train-images-idx3-ubyte"][16:] + files["t10k-images-idx3-ubyte"][16:]
    images, used = np.frombuffer(raw, np.uint8).reshape(-1, 28, 28), []
    for domain, degrees in enumerate([0, 15, 30, 45, 60, 75]):
        origin = {image.tobytes(): n for n, image in enumerate(rotate(images, degrees))}
        used += [origin[dataset.pixels[row].tobytes()] for row in dataset.rows_of(domain)]
    assert sorted(used) == list(range(120))
    assert np.array_equal(images[used, 0, 0] - 1, dataset.labels)


def test_the_real_sets_keep_their_fingerprints(shared):
    datasets = [opened(name, shared / "data") for name in ("ColoredMNIST", "RotatedMNIST")]
    assert [each.fingerprint for each in datasets] == ["ad08380529854223", "2f4fc55cdd2223ca"]
    assert [each.warnings for each in datasets] == [(), ()]


@pytest.mark.slow
def test_the_colored_preset_holds_the_published_recipe():
    from sweeps.composing import compose_config
    from sweeps.grid import expand_trials

    config = compose_config(["dataset=ColoredMNIST"])
    assert (config.hidden, config.image_size, config.steps) == ([390, 390], 14, 501)
    recipe = {"lr": 4.9e-4, "weight_decay": 2 * 1.1e-3, "batch_size": 0, "resnet_dropout": 0}
    assert {
        p.algorithm: p.hparams for p in expand_trials(config) if not p.hparams["batch_size"]
    } == {
        "ERM": recipe,
        "IRM": {**recipe, "irm_lambda": 91257, "irm_penalty_anneal_iters": 190},
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), [("ColoredMNIST", "-90%"), ("RotatedMNIST", "75")])
def test_a_cards_own_preset_trains(tmp_path, name, target):
    from tests.sweeping import sweep_here

    data = write_files(tmp_path / "data", mnist_files(600))
    settings = [f"dataset={name}", f"data_dir={data}", f"targets=[{target}]", "algorithms=CORAL"]
    sweep = sweep_here(tmp_path / "runs", *settings, "steps=2", "seeds=0")
    assert set(sweep.folder.table().rows.target) == {target}
