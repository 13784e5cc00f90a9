"""Choosing a device, and seeding its random numbers."""

import ctypes
import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bnnrun.errors import RunFailed, UsageError, first_line

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise UsageError(f"device={name}, but torch finds no CUDA GPU here. Use the device cpu, or leave it out.")
    try:
        if (device := torch.device(name)).type != "cuda":
            torch.zeros(1, device=device).cpu()
        elif (device.index or 0) >= torch.cuda.device_count():  # a tensor would open a context on every rank's GPU 0
            raise RuntimeError(f"there are {torch.cuda.device_count()} GPUs")
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = first_line(error)[:100]
        raise UsageError(f"device={name} cannot be used ({reason}). Try auto, cpu, cuda or cuda:1.") from None
    return torch.device(name)


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunFailed(
            "the GPU ran out of memory. To train in smaller parts, add trainer.accumulate=2 or more; to predict, -b."
        ) from None


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again takes up to a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def stream_seed(*purpose: object, index: int = 0) -> int:
    """The seed of item `index` in the stream named by `purpose`. The CPU generator reads only 32 bits."""
    return (zlib.crc32(repr(purpose).encode()) + index) % 2**32


def seed_device(device: torch.device, seed: int) -> None:
    """Like torch.manual_seed, which visits every backend and is too slow to call each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":  # torch.cuda.manual_seed would seed the current device alone
        torch.cuda.init()
        torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ].manual_seed(seed)
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """Leave the caller's random state as it was."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type):
        yield
