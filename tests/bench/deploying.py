"""`shiftbed deploy` from an empty cache: three sites of 500 images, and a new one of 500."""

from tests.bench.harness import whole


def costs(place):
    sites, root = place.sample(500), place.scratch / "deploy"
    (new := root / "new").mkdir(parents=True)
    for file in (sketches := (sites / "sketch").rename(root / "sketch")).glob("*/*"):
        file.rename(new / "-".join(file.relative_to(sketches).parts))
    settings = [f"out={root / 'runs'}", f"cache_dir={root / 'cache'}", f"weights={place.weights}"]
    words = [sites.rename(root / "sites"), root / "model", "--site", new, "device=cpu"]
    side = whole("shiftbed", "deploy", *words, *settings)
    yield ["Command", "Time", "Peak memory, all processes"]
    yield ["`shiftbed deploy`", f"{side.seconds:.0f} s", f"{side.peak_bytes / 1e9:.1f} GB"]
