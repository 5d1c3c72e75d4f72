"""Downloads, from a server on loopback that misbehaves as it is told to."""

import gzip
import hashlib
import io
import multiprocessing
import pickle
import socket
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from test_data import write_idx
from torchvision import datasets

from cl_bench.data import adult, cifar10, cifar100, download, fashion_mnist, mnist
from cl_bench.data.location import ensure_files
from cl_bench.errors import DataError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.asked.append(name)
        content = self.server.files[name]
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "busy":
            self.send_error(503)
            return
        if fault == "slow":
            time.sleep(5)
        if fault != "silent":
            self.send_response(200)
            if fault != "cut without a length":
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            half = content[: len(content) // 2]
            sent = {None: content, "slow": content, "wrong": content[::-1]}.get(fault, half)
            self.wfile.write(sent)
        if fault in ("silent", "stall"):
            self.rfile.read()  # Until the client gives up.

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(monkeypatch):
    """Serves `files`, with each of `faults` in turn."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.asked = {}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mirror(host, digits, monkeypatch):
    """The host, in place of the mirrors of MNIST and Fashion-MNIST."""
    write_idx(Path("served"), digits)
    host.files = {f"{path.name}.gz": gzip.compress(path.read_bytes(), 1) for path in sorted(Path("served").iterdir())}
    for source in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(source, "mirrors", [host.url])
        monkeypatch.setattr(source, "resources", [(name, md5(packed)) for name, packed in host.files.items()])
    return host


@pytest.fixture
def nobody():
    """The URL of a port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


def md5(content):
    return hashlib.md5(content).hexdigest()


def files_in(folder):
    return [path.name for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]


FAULTS = {
    "busy": "answered 503",
    "silent": "stalled",
    "stall": "stalled",
    "cut": "(broke off|wrong checksum)",
    "cut without a length": "wrong checksum",
    "wrong": "wrong checksum",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_leaves_no_file(mirror, digits, monkeypatch, fault):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.3)
    mirror.faults = [fault] * 3
    with pytest.raises(DataError, match=f"could not be downloaded.*{FAULTS[fault]}.*MNIST/raw.*mnist_5k works now"):
        mnist("data")
    assert (files_in("data"), len(mirror.asked)) == ([], 3)
    mirror.faults = [fault]
    assert mnist("data").fingerprint == digits.fingerprint


def test_a_host_that_takes_five_seconds_is_waited_for(mirror, digits):
    mirror.faults = ["slow"]
    assert fashion_mnist("data").fingerprint == digits.fingerprint
    assert len(mirror.asked) == 4


def test_the_next_mirror_serves_when_one_cannot(mirror, nobody, digits, monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "mirrors", [nobody, mirror.url])
    assert mnist("data").fingerprint == digits.fingerprint


def test_an_offline_machine_is_told_at_once(nobody, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: pytest.fail("waited to try again")))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [nobody, nobody])
    with pytest.raises(DataError, match=r"cannot be reached.*MNIST/raw.*dataset=mnist_5k works now"):
        mnist("data")


def fingerprint_of_mnist(folder):
    return mnist(folder).fingerprint


def test_jobs_that_waited_for_a_failed_download_do_not_wait_for_each_other():
    waiting = threading.Barrier(2, timeout=10)

    def fetch(folder):
        waiting.wait()
        (folder / "set").mkdir()
        (folder / "set/file").write_text("whole")

    Path("data/set").mkdir(parents=True)
    with ThreadPoolExecutor() as pool, FileLock("data/set/.lock"):
        jobs = [pool.submit(ensure_files, "Set", Path("data"), [Path("set/file")], fetch, True) for _ in range(2)]
        time.sleep(0.5)
    assert [job.exception() for job in jobs] == [None, None]
    assert Path("data/set/file").read_text() == "whole"


def test_jobs_that_start_together_on_a_cold_folder_share_one_download(mirror, digits, tmp_path):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert pool.map(fingerprint_of_mnist, [tmp_path / "cold"] * 4, chunksize=1) == [digits.fingerprint] * 4
    assert [path.name for path in (tmp_path / "cold").iterdir()] == ["MNIST"]
    assert mirror.asked == list(mirror.files)


@pytest.mark.parametrize("placed", [4, 1])
def test_archives_that_the_user_fetched_are_unpacked(mirror, digits, placed):
    Path("data/MNIST/raw").mkdir(parents=True)
    for name in list(mirror.files)[:placed]:
        # Packed again, as Linux distributions do, so that no checksum matches.
        Path("data/MNIST/raw", name).write_bytes(gzip.compress(gzip.decompress(mirror.files[name]), 2))
    assert mnist("data", download=placed < 4).fingerprint == digits.fingerprint
    assert len(mirror.asked) == 4 - placed


def test_a_data_folder_that_cannot_be_made_is_named(mirror):
    Path("taken").touch()
    with pytest.raises(DataError, match=r"cannot be put in taken \(Not a directory\).*set data_dir"):
        mnist("taken")


@pytest.mark.parametrize(("load", "source"), [(cifar10, datasets.CIFAR10), (cifar100, datasets.CIFAR100)])
def test_cifar(host, monkeypatch, load, source):
    images = np.random.default_rng(0).integers(256, size=(100, 3, 32, 32), dtype=np.uint8)
    labels = [row % (10 if load is cifar10 else 100) for row in range(100)]
    batch = pickle.dumps({"data": images.reshape(100, -1), "labels": labels, "names": []})
    with tarfile.open("packed", "w:gz") as archive:
        for name in ("train", "test", "meta"):
            entry = tarfile.TarInfo(f"{source.base_folder}/{name}")
            entry.size = len(batch)
            archive.addfile(entry, io.BytesIO(batch))
    host.files = {source.filename: Path("packed").read_bytes()}
    host.faults = ["wrong"]
    monkeypatch.setattr(source, "url", host.url + source.filename)
    monkeypatch.setattr(source, "tgz_md5", md5(host.files[source.filename]))
    monkeypatch.setattr(source, "train_list", [["train", md5(batch)]])
    monkeypatch.setattr(source, "test_list", [["test", md5(batch)]])
    monkeypatch.setattr(source, "meta", {"filename": "meta", "key": "names", "md5": md5(batch)})
    assert np.array_equal(load("data").train.x, images)


def test_adult_is_held_to_the_checksums_of_the_original_files(host, real_data, monkeypatch):
    host.files = {name: real_data(f"adult/{name}").read_bytes() for name in ("adult.data", "adult.test")}
    host.faults = ["cut without a length"]
    monkeypatch.setattr(import_module("cl_bench.data.adult"), "SOURCE", host.url)
    assert len(adult(data_dir="data").test) == 16281
    assert host.asked == ["adult.data", "adult.data", "adult.test"]


def test_a_download_is_as_readable_as_any_file_that_the_user_makes(host):
    host.files = {"table": b"1,2"}
    download.download_file(Path("table").resolve(), f"md5:{md5(b'1,2')}", [host.url])
    Path("made").touch()
    assert Path("table").stat().st_mode == Path("made").stat().st_mode
