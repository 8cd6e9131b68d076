"""Times whole commands beside the latest release, so that a slowdown shows."""

import pandas as pd

from tests.bench import tables
from tests.bench.deploying import split_off_site
from tests.bench.first_run import DINO, released_code
from tests.bench.harness import whole

N_IMAGES = 64  # of each domain
FP32 = ["device=cpu", "precision=fp32", "embedding_precision=fp32"]


def compare(place, work, words):
    """Run `words(folder)` on each side, with a folder of its own, and return a table's row."""
    seconds = []
    for side, code in (("ours", None), ("released", released_code(place))):
        folder = place.scratch / side
        folder.mkdir(exist_ok=True)
        with (folder / "output").open("wb") as output:
            cache = {"SHIFTBED_CACHE": str(folder / "cache")}
            seconds.append(
                whole("shiftbed", *words(folder), code=code, stdout=output, **cache).seconds
            )
    return [work, *(f"{each:.1f} s" for each in seconds), f"{seconds[0] / seconds[1]:.2f}×"]


def check_same_predictions(place):
    ours, released = (pd.read_csv(place.scratch / x / "output") for x in ("ours", "released"))
    pd.testing.assert_frame_equal(ours, released, atol=1e-3)


def image_rows(place):
    images, release = place.sample(N_IMAGES), place.scratch / "released"
    sources = "sources=[art_painting,cartoon,photo]"
    yield compare(
        place,
        f"`deploy`, 3 sites of {N_IMAGES} images and a new one",
        lambda x: [
            *("deploy", images, x / "images", "--site", images / "sketch"),
            *(sources, f"out={x / 'deploy-runs'}", "seeds=0", *FP32),
        ],
    )

    probe = ["sweep", f"dataset={images}", "preset=probe", "seeds=0", "targets=sketch", *FP32]
    compare(place, "", lambda x: [*probe, f"out={x / 'probe'}", "prepare_only=true"])
    yield compare(
        place,
        "A `probe` sweep of 20 runs, with full caches",
        lambda x: [*probe, f"out={x / 'probe'}"],
    )

    one_run = ["algorithms=ERM", "hparams.lr=5e-5", "hparams.weight_decay=0"]
    words = [*probe, *one_run, f"backbone={DINO}", f"out={release / 'dino'}"]
    cache = {"SHIFTBED_CACHE": str(release / "cache")}
    whole("shiftbed", *words, code=released_code(place), **cache)
    words = ["export", release / "dino", release / "dino-model", "--criterion", "val"]
    whole("shiftbed", *words, code=released_code(place), **cache)
    yield compare(
        place,
        f"`predict`, {4 * N_IMAGES} images, by a DINOv2-small probe that the release exported",
        lambda _: ["predict", release / "dino-model", images, "--device", "cpu"],
    )
    check_same_predictions(place)

    tuning = ["sweep", f"dataset={images}", "preset=tune", "backbone=torchvision/resnet50"]
    tuning += ["image_size=224", "targets=sketch", "seeds=0", *one_run, "hparams.batch_size=8"]
    tuning += ["steps=8", "candidate_every=8", "device=cpu", "precision=fp32"]
    yield compare(
        place,
        "Fine-tuning ResNet-50 for 8 steps of 24 images",
        lambda x: [*tuning, f"out={x / 'tune'}"],
    )


def table_rows(place):
    made_up = tables.write(place.scratch / "made-up.csv", 5000, "abcdefgh")
    for name, work, (table, site) in [
        ("heart", "the heart table", split_off_site(place, "heart", "hungary")),
        ("rain", "`rain`: 4,800 rows at 8 sites", split_off_site(place, "rain", "Sydney")),
        (
            "wide",
            "5,000 made-up rows of 100 columns at 8 sites",
            (made_up, tables.write(place.scratch / "made-up-new.csv", 600, "n", seed=1)),
        ),
    ]:
        yield compare(
            place,
            f"`deploy`, {work}",
            lambda x, name=name, table=table, site=site: [
                "deploy",
                table,
                x / name,
                "--site",
                site,
            ],
        )
    large = tables.write(place.scratch / "large.csv", 1_000_000, "n", seed=2)
    model = place.scratch / "released" / "wide"
    compile_kernel = tables.write(place.scratch / "medium.csv", 50_000, "n", seed=3)
    compare(place, "", lambda _: ["predict", model, compile_kernel])
    yield compare(
        place,
        "`predict`, 1,000,000 rows, by the release's model",
        lambda _: ["predict", model, large],
    )
    check_same_predictions(place)
    yield compare(place, "`check`, those rows", lambda _: ["check", model, large])


def rows(place):
    yield ["Command", "Today", "Latest release", "Today's time over the release's"]
    if released_code(place):
        yield from table_rows(place)
        yield from image_rows(place)
