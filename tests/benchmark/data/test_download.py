"""Downloads, against a server on loopback and a mock of gdown."""

import hashlib
import json
import random
import stat
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from benchmark.common.errors import UserError
from benchmark.data import archives, obtaining
from benchmark.data.archives import SourceError, unpack_archive
from benchmark.data.cards import DownloadSource, all_cards
from tests.benchmark.data.stand_ins import (
    assert_is_the_stand_in,
    laid_out,
    mnist_files,
    only_loopback,  # noqa: F401
    opened,
    parquet,
    parquet_rows,
    png,
    serving,
    tarred,
    write_files,
    zipped,
)

FILES = laid_out("PACS", "kfold")
ZIP = zipped(FILES)
PAGE = b"\n<!DOCTYPE html><html><title>Quota exceeded</title></html>"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def server(monkeypatch, tmp_path, only_loopback):  # noqa: F811
    with serving() as server:

        def offer(content, checksum=None):
            name = f"/{len(server.files)}"
            server.files[name] = content
            return DownloadSource(url=server.url + name, checksum=checksum or sha256(content))

        def download(*sources, name="PACS"):
            card = replace(all_cards()[name], sources=list(sources))
            monkeypatch.setitem(all_cards(), name, card)
            return opened(name, tmp_path / "data", tmp_path / "cache")

        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        server.offer, server.download = offer, download
        yield server


def left_in(tmp_path):
    return [path.name for path in (tmp_path / "data").iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_is_downloaded_once(server, tmp_path, capsys, pack):
    source = server.offer(pack(FILES))
    assert_is_the_stand_in(server.download(source))
    assert left_in(tmp_path) == ["PACS"]
    capsys.readouterr()
    assert_is_the_stand_in(server.download(source))
    assert (len(server.requests), capsys.readouterr().err) == (1, "")


def on_the_hub(server, shards, sums, listed=True):
    server.files = {f"/datasets/o/n/resolve/r/{name}": data for name, data in shards.items()}
    listing = [{"type": "directory", "path": "data", "oid": ""}]
    for name, checksum in sums.items():
        lfs = {"oid": checksum, "size": len(shards[name]), "pointerSize": 1}
        listing.append({"type": "file", "path": name, "oid": "", "size": lfs["size"], "lfs": lfs})
    server.files["/api/datasets/o/n/tree/r"] = json.dumps(listing).encode()
    return DownloadSource(hugging_face="o/n", revision="r", files={} if listed else sums)


@pytest.mark.parametrize("listed", [False, True])
def test_parquet_shards_give_the_same_samples(server, listed):
    rows = parquet_rows("PACS")
    shards = {
        "data/train-0.parquet": parquet(rows[::2]),
        "data/train-1.parquet": parquet(rows[1::2]),
    }
    sums = {name: sha256(content) for name, content in shards.items()}
    assert_is_the_stand_in(server.download(on_the_hub(server, shards, sums, listed)))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("a.parquet", "sha256 checksum"), ("../a.parquet", "points outside"), ("a.md", "no Parquet")],
)
def test_a_bad_listing_of_the_hub_is_refused(server, tmp_path, name, reason):
    with pytest.raises(UserError, match=reason):
        server.download(on_the_hub(server, {name: b"PAR1"}, {name: "0" * 64}))
    assert left_in(tmp_path) == []


def test_a_set_that_the_hub_lacks_gets_instructions(server):
    with pytest.raises(UserError, match=r"(?s)404.*Fetch it by hand"):
        server.download(DownloadSource(hugging_face="o/n"))


def test_a_download_past_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 2)
    with pytest.raises(UserError, match="limit"):
        server.download(server.offer(PAGE))


def test_parquet_paths_neither_escape_nor_overwrite(server, tmp_path):
    rows = parquet_rows("PACS")
    for index, row in enumerate(rows):
        row["image"]["path"] = ["../../../../same.png", None][index % 5 == 0]
    server.files["/a.parquet"] = parquet(rows)
    dataset = server.download(DownloadSource(url=f"{server.url}/a.parquet"))
    assert len(dataset) == len(rows) == len(list(tmp_path.rglob("*.[pj][np]g")))


def test_mnists_files_are_downloaded(server):
    files = mnist_files(gzipped=True)
    server.files = {f"/{name}": content for name, content in files.items()}
    source = DownloadSource(
        url=f"{server.url}/", files={name: sha256(files[name]) for name in files}
    )
    assert len(server.download(source, name="RotatedMNIST")) == 120
    assert len(server.download(name="ColoredMNIST")) == 120


@pytest.mark.parametrize(
    ("content", "checksum", "reason"),
    [
        (ZIP, "0" * 64, "sha256 checksum"),
        (ZIP, "0" * 32, "md5 checksum"),
        (PAGE, None, "web page"),
        (b"", None, "damaged"),
        (tarred(FILES)[:-40], None, "damaged"),
        (zipped({"other/1.png": png(0)}), None, "does not hold PACS"),
        (zipped(FILES | {"../../escaped.png": png(0)}), None, "points outside"),
    ],
    ids=["sha256", "md5", "web page", "empty", "cut off", "another set", "escape"],
)
def test_a_bad_source_leaves_nothing_and_the_next_is_tried(
    server, tmp_path, content, checksum, reason
):
    bad = server.offer(content, checksum)
    with pytest.raises(UserError, match=reason) as raised:
        server.download(bad)
    assert bad.url in str(raised.value)
    assert str(tmp_path / "data" / "PACS.zip") in str(raised.value)
    assert left_in(tmp_path) == []
    assert_is_the_stand_in(server.download(bad, server.offer(ZIP)))


def test_sources_are_tried_in_order_until_one_serves(server):
    sources = [DownloadSource(url=f"{server.url}/gone"), server.offer(ZIP), server.offer(ZIP)]
    assert_is_the_stand_in(server.download(*sources))
    assert [path for path, _ in server.requests] == ["/gone", "/0"]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_dropped_connection_is_taken_up_again(server, resumes):
    server.drops, server.resumes = 1, resumes
    # Longer than a chunk, since the part of a chunk that came is dropped with the connection.
    padded = zipped({**FILES, "kfold/notes.txt": random.Random(0).randbytes(2**18)})
    assert_is_the_stand_in(server.download(server.offer(padded)))
    assert server.requests == [("/0", None), ("/0", f"bytes={2**17}-")]


def test_a_connection_that_always_drops_is_given_up(server, tmp_path):
    server.drops = 99
    with pytest.raises(UserError, match="dropped 3 times"):
        server.download(server.offer(ZIP))
    assert left_in(tmp_path) == []


def test_an_interruption_leaves_no_folder_and_a_kill_is_tidied(server, tmp_path, monkeypatch):
    def interrupted(path, folder):
        write_files(folder, FILES)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(obtaining, "unpack_archive", interrupted)
        server.download(server.offer(ZIP))
    assert left_in(tmp_path) == []
    write_files(tmp_path / "data/.PACS.partial/content", laid_out("PACS", "kfold", least=2))
    assert_is_the_stand_in(server.download(server.offer(ZIP)))
    assert left_in(tmp_path) == ["PACS"]


def test_concurrent_openers_download_once(server, tmp_path, monkeypatch):
    card = replace(all_cards()["PACS"], sources=[server.offer(ZIP)])
    monkeypatch.setitem(all_cards(), "PACS", card)
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(lambda n: opened("PACS", tmp_path / "data", tmp_path / n), "abcd"))
    assert len({dataset.fingerprint for dataset in datasets}) == len(server.requests) == 1


def test_google_drive_goes_through_gdown(server, monkeypatch):
    def download(id, output, use_cookies, timeout=None, retries=0):
        assert (timeout, retries) == (30, 2)
        if id == "dead":
            raise RuntimeError("Too many users have viewed this file")
        Path(output).write_bytes({"page": PAGE, "good": ZIP}[id])

    checksum = hashlib.md5(ZIP).hexdigest()
    dead, page, good = (
        DownloadSource(google_drive=n, checksum=checksum) for n in ("dead", "page", "good")
    )
    with pytest.raises(UserError, match="needs gdown"):
        server.download(good)
    monkeypatch.setitem(sys.modules, "gdown", SimpleNamespace(download=download))
    with pytest.raises(UserError, match=r"(?s)Too many users.*checksum"):
        server.download(dead, page)
    assert_is_the_stand_in(server.download(dead, good))


def test_offline_nothing_is_tried(server, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        server.download(server.offer(ZIP))
    assert server.requests == []


def zip_link(name, target):
    link = zipfile.ZipInfo(name)
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped({link: target})


def unpacked(tmp_path, content):
    (tmp_path / "archive").write_bytes(content)
    unpack_archive(tmp_path / "archive", tmp_path / "in")
    return tmp_path / "in"


SOFT, HARD = tarfile.SYMTYPE, tarfile.LNKTYPE
ESCAPES = {
    "parent": lambda top: tarred({"a/../../out": b"new"}),
    "absolute": lambda top: tarred({f"{top}/out": b"new"}),
    "backslashes": lambda top: zipped({"..\\out": b"new"}),
    "drive": lambda top: zipped({"C:out": b"new"}),
    "link": lambda top: tarred({}, [("a", SOFT, "../out")]),
    "absolute link": lambda top: tarred({}, [("a", SOFT, str(top))]),
    "hard link": lambda top: tarred({}, [("a", HARD, "../out")]),
    "zip link": lambda top: zip_link("a", "../out"),
    "redirected link": lambda top: tarred({}, [("b", SOFT, "a/../out"), ("a", SOFT, ".")]),
    "file through a link": lambda top: tarred({"a/out": b"new"}, [("a", SOFT, "..")]),
}


@pytest.mark.parametrize("kind", ESCAPES)
def test_what_points_outside_is_refused(tmp_path, kind):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(SourceError, match="points outside"):
        unpacked(tmp_path, ESCAPES[kind](tmp_path))
    assert (tmp_path / "out").read_bytes() == b"old"
    assert {path.name for path in tmp_path.iterdir()} == {"archive", "in", "out"}


def test_links_within_the_archive_survive_a_move(tmp_path):
    links = [("b/soft", SOFT, "../a/1"), ("b/hard", HARD, "a/1"), ("b/far", SOFT, "../../in/a/1")]
    moved = unpacked(tmp_path, tarred({"./a/1": b"one"}, links)).rename(tmp_path / "moved")
    assert [(moved / name).read_bytes() for name, _, _ in links] == [b"one"] * 3


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ENTRIES"])
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, pack, limit):
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(SourceError, match="limit"):
        unpacked(tmp_path, pack({"a": b"1", "b": b"2", "c": b"3"}))
    assert not (tmp_path / "in" / "c").exists()


def test_vlcs_comes_from_an_archive_on_the_hub(server):
    source = all_cards()["VLCS"].sources[0]
    path = "/datasets/PTeterwak/DomainBed_OOP/resolve/main/all/VLCS.tar.gz"
    server.files[path] = tarred(laid_out("VLCS", "VLCS"))
    assert server.download(source, name="VLCS").short_names == ("C", "L", "S", "V")


def test_only_the_hub_gets_the_token(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    hub = on_the_hub(server, {"a.parquet": b"PAR1"}, {"a.parquet": "0" * 64})
    assert_is_the_stand_in(server.download(hub, server.offer(ZIP)))
    assert list(server.tokens.values()) == ["Bearer hf_made_up", "Bearer hf_made_up", None]


@pytest.fixture
def stalling(server, monkeypatch):
    server.drops, server.stalls = 1, True
    monkeypatch.setattr("benchmark.data.download._TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("benchmark.backbones.pretrained._TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1)
    return server


@pytest.mark.slow
def test_a_stalled_listing_is_given_up_and_a_stalled_file_is_fetched_again(stalling):
    shards = {"a.parquet": parquet(parquet_rows("PACS"))}
    sums = {"a.parquet": sha256(shards["a.parquet"])}
    with pytest.raises(UserError, match="timed out"):
        stalling.download(on_the_hub(stalling, shards, sums))
    stalling.drops = 1
    assert_is_the_stand_in(stalling.download(on_the_hub(stalling, shards, sums, listed=False)))
    assert len(stalling.requests) == 3


@pytest.mark.slow
def test_a_stalled_download_of_weights_is_given_up(stalling, tmp_path, monkeypatch):
    from torchvision.models import ResNet18_Weights

    from benchmark.backbones.catalogue import build_backbone

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(ResNet18_Weights.IMAGENET1K_V1.value, "url", stalling.offer(ZIP).url)
    with pytest.raises(UserError, match=r"timed out.*weights=FILE"):
        build_backbone("torchvision/resnet18", "pretrained", (3, 32, 32))
