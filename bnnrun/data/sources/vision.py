"""The datasets that torchvision downloads and reads."""

import re
import socket
import tarfile
import zipfile
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from filelock import FileLock

from bnnrun.data.schema import Target
from bnnrun.data.sources.base import Examples, ImageDatasetOptions
from bnnrun.data.splits import Split, fingerprint
from bnnrun.errors import RunFailed, UsageError, first_line
from bnnrun.files import replacing

IDX_FILES = "raw/{train,t10k}-{images-idx3,labels-idx1}-ubyte"
# torchvision's class for each name, and where under the data folder it looks.
DATASETS = {
    "cifar10": ("CIFAR10", "cifar-10-batches-py/"),
    "cifar100": ("CIFAR100", "cifar-100-python/"),
    "mnist": ("MNIST", f"MNIST/{IDX_FILES}"),
    "fashion-mnist": ("FashionMNIST", f"FashionMNIST/{IDX_FILES}"),
    "svhn": ("SVHN", "{train,test}_32x32.mat"),
}
CONNECT_SECONDS, STALL_SECONDS = 5, 120


class Options(ImageDatasetOptions):
    name: Literal["cifar10", "cifar100", "mnist", "fashion-mnist", "svhn"]

    def read(self, target: Target | None) -> Examples:
        train, classes = read_part(self.name, self.data_folder(), train=True)
        test, _ = read_part(self.name, self.data_folder(), train=False)
        content = fingerprint(train.source, train.y, test.source, test.y)
        return self.in_memory({"train": train, "test": test}, classes, content)


def read_part(name: str, folder: Path, train: bool) -> tuple[Split, list[str]]:
    """Through a cache, since torchvision takes seconds to import and checks every file each time."""
    cache = folder / "decoded-images" / f"{name}-{'train' if train else 'test'}.npz"
    stored = {}
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        stored = dict(np.load(cache))
    if stored.get("sources") != _sources(name, folder):
        stored = _decoded(name, folder, train) | {"sources": np.array(_sources(name, folder))}
        with suppress(RunFailed), replacing(cache, claimed=True) as file:  # the folder may be read-only
            np.savez(file, **stored)
    split = Split.whole(torch.from_numpy(stored["x"]), torch.from_numpy(stored["y"]), "train" if train else "test")
    return split, stored["classes"].tolist()


def _sources(name: str, folder: Path) -> str:
    """What shows a change in the dataset's own files."""
    start = re.split("[{]", DATASETS[name][1])[0]
    files = sorted(folder.glob(f"{start}*" if start else "*_32x32.mat"))
    return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _decoded(name: str, folder: Path, train: bool) -> dict[str, Any]:
    dataset = _open(name, folder, train)
    images = np.asarray(dataset.data)
    if name == "svhn":
        images, labels, classes = images.transpose(0, 2, 3, 1), dataset.labels, [str(digit) for digit in range(10)]
    else:
        labels, classes = dataset.targets, dataset.classes
    x = np.ascontiguousarray(images if images.ndim == 4 else images[..., None])
    return {"x": x, "y": np.asarray(labels, np.int64), "classes": np.array(classes)}


def _open(name: str, folder: Path, train: bool) -> Any:
    import torchvision

    class_name, files = DATASETS[name]
    reader = getattr(torchvision.datasets, class_name)
    part = {"split": "train" if train else "test"} if name == "svhn" else {"train": train}
    unreadable = (
        OSError,
        RuntimeError,
        HTTPException,
        EOFError,
        ValueError,
        TypeError,
        AssertionError,
        tarfile.TarError,
    )
    try:
        # Files that are already there may be in a read-only folder, where no lock can be made.
        return reader(folder, **part)
    except unreadable:
        pass
    connect = socket.create_connection

    def connect_quickly_then_wait(address: tuple[str, int], *_: Any) -> socket.socket:
        """torchvision sets no timeout, and would wait for ever."""
        connection = connect(address, CONNECT_SECONDS)
        connection.settimeout(STALL_SECONDS)
        return connection

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"), patch.object(socket, "create_connection", connect_quickly_then_wait):
            with suppress(*unreadable):  # another process may have fetched it meanwhile
                return reader(folder, **part)
            # torchvision takes an MNIST file that was cut short while unpacking for a whole one.
            for archive in folder.glob(f"{class_name}/raw/*-ubyte.gz"):
                archive.with_suffix("").unlink(missing_ok=True)
            return reader(folder, **part, download=True)
    except unreadable as error:
        raise UsageError(
            f"{name} could not be read or downloaded ({first_line(error).rstrip(':')}).\n"
            f"Put its files at {folder}/{files}, or point BNNRUN_DATA at them. dataset=digits needs no download."
        ) from None
