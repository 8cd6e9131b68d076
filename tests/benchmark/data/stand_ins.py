"""Tiny stand-ins for the public sets, in their true layouts, and a loopback server for them."""

import gzip
import hashlib
import io
import socket
import struct
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmark.common.machine import default_cache_dir
from benchmark.data.cards import find_card
from benchmark.data.opening import DataRequest, open_dataset


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Import this into a test file, and none of its tests can reach a real source."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setitem(sys.modules, "gdown", None)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def opened(dataset, data_dir="no-such-folder", cache_dir=None, skip=False):
    cache_dir = cache_dir or default_cache_dir()
    return open_dataset(DataRequest(str(dataset), Path(data_dir), cache_dir, skip))


@cache
def png(number):
    """A different picture for each number."""
    content = io.BytesIO()
    Image.new("RGB", (4, 4), tuple(number.to_bytes(3, "little"))).save(content, "PNG")
    return content.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def images_of(name, least=1):
    """(domain's number, class's number, image's number, content), in uneven counts."""
    card = find_card(name)
    places = [
        (domain, label, index)
        for domain in range(len(card.domains))
        for label in range(len(card.classes))
        for index in range(least + (domain + 2 * label) % 3)
    ]
    return [(*place, png(number)) for number, place in enumerate(places)]


def assert_is_the_stand_in(dataset):
    card = find_card(dataset.name)
    assert dataset.domains == tuple(domain.name for domain in card.domains)
    assert dataset.classes == tuple(card.classes)
    found = []
    for domain, label, path in zip(dataset.domain_ids, dataset.labels, dataset.paths, strict=True):
        with open(path, "rb") as file:
            found.append((domain, label, file.read()))
    assert found == [(domain, label, data) for domain, label, _, data in images_of(card.name)]


def laid_out(name, root, domains=None, parts=("",), numbered=False, least=1):
    card = find_card(name)
    domains = domains or [domain.name for domain in card.domains]
    files = {}
    for domain, label, index, content in images_of(name, least):
        part = parts[(index + label) % len(parts)]
        file = Path(str(label) if numbered else card.classes[label], f"{index:05d}.png")
        files[Path(root, domains[domain], part, file).as_posix()] = content
        if "crossval" in parts and part != "test":
            files[Path(root, domains[domain], "full", file).as_posix()] = content
    return files


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, links=(), mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, kind, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def parquet_rows(name):
    domains = find_card(name).domains
    return [
        {
            "image": {"bytes": content, "path": f"{index:05d}.png"},
            "domain": domains[domain].name,
            "label": label,
        }
        for domain, label, index, content in reversed(images_of(name))
    ]


def parquet(rows):
    import pyarrow
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content)
    return content.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def mnist_files(count=120, gzipped=False):
    """Noise, but for the first pixel, which is the digit plus one."""
    random = np.random.default_rng(0)
    digits = random.integers(10, size=count, dtype=np.uint8)
    images = random.integers(256, size=(count, 28, 28), dtype=np.uint8)
    images[:, 0, 0] = digits + 1
    files = {}
    for part, rows in (("train", slice(20, None)), ("t10k", slice(20))):
        files[f"{part}-images-idx3-ubyte"] = idx(images[rows])
        files[f"{part}-labels-idx1-ubyte"] = idx(digits[rows])
    if gzipped:
        return {f"{name}.gz": gzip.compress(content, 1) for name, content in files.items()}
    return files


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """With the headers that Hugging Face's client asks for."""
        if (content := self.server.files.get(self.path.partition("?")[0])) is None:
            return self.send_error(404)
        wanted = self.headers.get("Range")
        start = int(wanted[len("bytes=") : -1]) if wanted and self.server.resumes else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return content[start:]

    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Range")))
        self.server.tokens[self.path.partition("?")[0]] = self.headers.get("Authorization")
        if (content := self.do_HEAD()) is not None:
            self.server.drops -= 1
            self.wfile.write(content[: len(content) // 2] if self.server.drops >= 0 else content)
            if self.server.drops >= 0 and self.server.stalls:
                self.connection.settimeout(None)
                self.rfile.read()  # Until the client gives up.

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """Serves `files`, and hangs up or stalls halfway through the first `drops` answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests, server.drops, server.resumes = {}, [], 0, True
        server.stalls, server.tokens = False, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def files(pattern="{d}/{c}/{n}.png", domains="abc", classes=("cat", "dog")):
    places = [(d, c, n) for d in domains for c in classes for n in range(2)]
    return {pattern.format(d=d, c=c, n=n): png(i) for i, (d, c, n) in enumerate(places)}


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()
