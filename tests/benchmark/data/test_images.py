"""Images read as a person sees them."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmark.data.images import UnreadableImageError, read_image
from tests.benchmark.data.stand_ins import saved

GREY = np.kron([[0, 60, 120], [180, 220, 255]], np.ones((16, 16))).astype(np.uint8)
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "whatever.jpg"

    def read(content):
        path.write_bytes(content)
        image = read_image(path)
        assert image.mode == "RGB"
        return np.asarray(image).astype(int)

    return read


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[("P", kind) for kind in ("PNG", "GIF")],
        *[("CMYK", kind) for kind in ("JPEG", "TIFF")],
        *[("RGB", kind) for kind in ("WEBP", "TIFF", "BMP")],
        ("RGBA", "PNG"),
    ],
)
def test_colours_survive(read, mode, kind):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(read(saved(image, kind, lossless=True, quality=100)) - COLOUR).max() <= 2


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY, "PNG"),
        *[(GREY.astype(np.uint16) * 257, kind) for kind in ("PNG", "TIFF")],
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.int32) * 257, "PPM"),
        (GREY.astype(np.int32), "TIFF"),
        (GREY.astype(np.int32) * 8 - 1024, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greys_of_any_depth_survive(read, values, kind):
    assert (read(saved(Image.fromarray(values), kind)) == GREY[..., None]).all()


def test_a_dark_sixteen_bit_image_stays_dark(read):
    assert read(saved(Image.fromarray(GREY.astype(np.uint16)), "PNG")).max() == 1


@pytest.mark.parametrize(
    ("image", "kind", "options", "expected"),
    [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), "PNG", {}, 255),
        (Image.new("RGBA", (2, 2), (0, 0, 0, 51)), "WEBP", {"lossless": True}, 204),
        (Image.new("LA", (2, 2), (0, 51)), "PNG", {}, 204),
        (Image.new("P", (2, 2)), "GIF", {"transparency": 0}, 255),
        (Image.new("RGB", (2, 2)), "PNG", {"transparency": (0, 0, 0)}, 255),
        (Image.new("I;16", (2, 2), 300), "PNG", {"transparency": 300}, 255),
    ],
)
def test_transparency_is_laid_on_white(read, image, kind, options, expected):
    assert (read(saved(image, kind, **options)) == expected).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, GREY[:, ::-1]), (3, GREY[::-1, ::-1]), (6, np.rot90(GREY)), (8, np.rot90(GREY, -1))],
)
def test_exif_turns_an_image_upright(read, kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(stored), kind, exif=exif, lossless=True, quality=100)
    assert np.abs(read(content) - GREY[..., None]).max() <= 2


def test_a_cut_off_jpeg_reads_as_far_as_it_goes(read):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    content = saved(Image.fromarray(noise), "JPEG")
    cut, whole = read(content[: len(content) * 3 // 4]), read(content)
    assert cut.shape == whole.shape
    assert (cut[:24] == whole[:24]).all()
    with pytest.raises(UnreadableImageError):
        read(saved(Image.fromarray(noise), "PNG")[:5000])


@pytest.mark.parametrize("side", [10_001, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_by_its_header(read, side):
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">2I", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnreadableImageError, match="100,000,000"):
        read(content)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"]), st.floats(0, 1))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_off_file_gives_the_picture_or_a_reason(read, kind, share):
    content = saved(Image.fromarray(COLOUR), kind)
    try:
        outcome = read(content[: int(share * len(content))]).shape == COLOUR.shape
    except UnreadableImageError as error:
        outcome = str(error) and "whatever.jpg" not in str(error)
    assert outcome


def test_a_side_past_the_limit_is_refused(tmp_path):
    Image.new("1", (1, 100_001)).save(tmp_path / "thread.png")
    with pytest.raises(UnreadableImageError, match="100,000 on a side"):
        read_image(tmp_path / "thread.png")
