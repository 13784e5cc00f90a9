"""Choosing a device, and seeding its random numbers."""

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
