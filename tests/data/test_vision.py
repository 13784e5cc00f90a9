"""Small files in each dataset's real format, downloaded from a server on loopback."""

import gzip
import hashlib
import pickle
import shutil
import socket
import struct
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import bnnrun, configure, refused, result_of
from torchvision import datasets

from bnnrun.data.sources import vision

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
GREY = RANDOM.integers(256, size=(20, 28, 28, 1), dtype=np.uint8)
LABELS = np.arange(20) % 10


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def host():
    Path("host").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="host")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def serve_cifar100(host, monkeypatch):
    folder = Path("cifar-100-python")
    folder.mkdir()
    batch = {"data": COLOUR.transpose(0, 3, 1, 2).reshape(20, -1), "fine_labels": LABELS.tolist()}
    for name, contents in {"train": batch, "test": batch, "meta": {"fine_label_names": list("abcdefghij")}}.items():
        (folder / name).write_bytes(pickle.dumps(contents))
    with tarfile.open("host/cifar.tar.gz", "w:gz") as archive:
        archive.add(folder)
    changes = {
        "url": f"{host}cifar.tar.gz",
        "tgz_md5": md5("host/cifar.tar.gz"),
        "train_list": [["train", md5(folder / "train")]],
        "test_list": [["test", md5(folder / "test")]],
        "meta": datasets.CIFAR100.meta | {"md5": md5(folder / "meta")},
    }
    for name, value in changes.items():
        monkeypatch.setattr(datasets.CIFAR100, name, value)
    return COLOUR


def serve_mnist(host, monkeypatch):
    images = struct.pack(">4i", 2051, 20, 28, 28) + GREY.tobytes()
    labels = struct.pack(">2i", 2049, 20) + LABELS.astype(np.uint8).tobytes()
    names = [name for name, _ in datasets.MNIST.resources]
    for name in names:
        Path("host", name).write_bytes(gzip.compress(images if "images" in name else labels))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [host])
    monkeypatch.setattr(datasets.MNIST, "resources", [(name, md5(f"host/{name}")) for name in names])
    return GREY


def serve_svhn(host, monkeypatch):
    zero_is_ten = np.where(LABELS == 0, 10, LABELS)[:, None]
    scipy.io.savemat("host/svhn.mat", {"X": COLOUR.transpose(1, 2, 3, 0), "y": zero_is_ten})
    files = {part: [f"{host}svhn.mat", f"{part}_32x32.mat", md5("host/svhn.mat")] for part in ("train", "test")}
    monkeypatch.setattr(datasets.SVHN, "split_list", files)
    return COLOUR


@pytest.mark.parametrize(
    ("name", "serve"), [("cifar100", serve_cifar100), ("mnist", serve_mnist), ("svhn", serve_svhn)]
)
def test_download_and_read(name, serve, host, monkeypatch):
    images = serve(host, monkeypatch)
    options = configure(f"dataset={name}").dataset
    data = options.load()
    assert np.array_equal(data.test.examples(), images)
    assert np.array_equal(data.test.y[:, 0], LABELS)
    assert (len(data.train), len(data.held[0]), len(data.schema.target.classes)) == (18, 2, 10)
    shutil.rmtree("host")
    assert options.load().fingerprint == data.fingerprint


def test_ood_against_other_images_adds_to_earlier_results(digits_run, host, monkeypatch):
    serve_svhn(host, monkeypatch)
    serve_mnist(host, monkeypatch)
    shutil.copytree(digits_run, "run")
    for name in ("svhn", "mnist"):
        assert bnnrun("ood", "run", "--limit", 40, "--against", name) == 0
    detection = result_of("run/ood")["detection"]
    assert list(detection) == ["svhn", "mnist"]
    assert all(scores["total"]["auroc"] > 0.8 for scores in detection.values())


@pytest.mark.parametrize("listens", [False, True])
def test_a_host_that_refuses_or_stays_silent_gives_advice(listens, monkeypatch, capsys):
    monkeypatch.setattr(vision, "STALL_SECONDS", 0.2)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        monkeypatch.setattr(datasets.CIFAR10, "url", f"http://127.0.0.1:{dead.getsockname()[1]}/cifar.tar.gz")
        message = refused(capsys, "train", "model=cnn")
    assert "data/cifar-10-batches-py" in message and "dataset=digits" in message
    assert not Path("experiments").exists()


def test_a_download_waits_longer_once_it_is_connected(host, monkeypatch):
    images, send = serve_mnist(host, monkeypatch), SimpleHTTPRequestHandler.copyfile
    monkeypatch.setattr(vision, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", lambda *arguments: time.sleep(0.3) or send(*arguments))
    assert np.array_equal(configure("dataset=mnist").dataset.load().test.examples(), images)


@pytest.mark.parametrize("kept", [0, 6, 5000])
def test_a_file_that_was_cut_short_while_unpacking_is_unpacked_again(kept, host, monkeypatch):
    images, options = serve_mnist(host, monkeypatch), configure("dataset=mnist").dataset
    options.load()
    cut = Path("data/MNIST/raw/t10k-images-idx3-ubyte")
    cut.write_bytes(cut.read_bytes()[:kept])
    shutil.rmtree("host")
    assert np.array_equal(options.load().test.examples(), images)


def test_decoded_images_are_cached_until_their_files_change(host, monkeypatch):
    images, options = serve_mnist(host, monkeypatch), configure("dataset=mnist").dataset
    options.load()
    with monkeypatch.context() as without:
        without.setattr(vision, "_open", None)
        assert np.array_equal(options.load().test.examples(), images)
    raw = Path("data/MNIST/raw/t10k-images-idx3-ubyte")
    raw.write_bytes(raw.read_bytes()[:16] + bytes(images.size))
    Path("data/decoded-images/mnist-train.npz").write_text("damaged")
    assert not options.load().test.examples().any() and options.load().train.examples().any()
