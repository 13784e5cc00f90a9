"""Choosing a device, and seeding its random numbers."""

import ctypes
import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bnnrun.errors import UsageError, first_line

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise UsageError(f"device={name}, but torch finds no CUDA GPU here. Use the device cpu, or leave it out.")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = first_line(error)[:100]
        raise UsageError(f"device={name} cannot be used ({reason}). Try auto, cpu, cuda or cuda:1.") from None
    return torch.device(name)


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
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """Leave the caller's random state as it was."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type):
        yield
