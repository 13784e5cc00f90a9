"""How a device computes: its threads, its precision, and which library multiplies matrices."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from bnnrun.devices import explaining_out_of_memory

# Below this many multiplications in a pass, a second thread gains nothing. It would also spin while it waits for the
# first, which makes a small network several times slower once another process is busy.
LEAST_SHARED_WORK = 15_000_000
LEAST_ONEDNN_WORK = 3_000_000  # below it, oneDNN's fixed cost for a call outweighs its speed
_available = ContextVar[int | None]("available threads", default=None)


@contextmanager
def computing(
    device: torch.device, work: float, threads: int | None = None, least_shared: int = LEAST_SHARED_WORK
) -> Iterator[None]:
    """For passes of about `work` multiplications. Every setting is put back afterwards."""
    with ExitStack() as stack, explaining_out_of_memory():
        if device.type == "cuda":
            stack.enter_context(_setting(torch.backends.cudnn, "benchmark", True))
        if device.type == "cpu":
            usual = torch.get_num_threads()
            if (wanted := threads or (1 if work < least_shared else usual)) != usual:
                torch.set_num_threads(wanted)
                stack.callback(torch.set_num_threads, usual)
                stack.callback(_available.reset, _available.set(_available.get() or usual))
            if _onednn_is_faster_and_exact():
                route = "bf16" if work >= LEAST_ONEDNN_WORK else "ieee"
                stack.enter_context(_setting(torch.backends.mkldnn.matmul, "fp32_precision", route))  # type: ignore[attr-defined]
        yield


def available_threads() -> int:
    """As they were before `computing` took some away."""
    return _available.get() or torch.get_num_threads()


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return device.type == "cpu" and any(_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def in_bf16(device: torch.device, wanted: bool) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16) if wanted else nullcontext()


@cache
def _onednn_is_faster_and_exact() -> bool:
    """On AMD's processors MKL runs at under half of oneDNN's speed. torch sends float32 products to oneDNN only under
    the setting that lets it use bf16, which it then does only with AMX. A product that bf16 would spoil confirms that.
    """
    if "AMD" not in _capabilities().get("cpu_name", "") or _capabilities().get("amx_tile", True):
        return False
    with _setting(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"), torch.autocast("cpu", enabled=False):  # type: ignore[attr-defined]
        matrix = torch.full((256, 256), 1 + 2**-12, dtype=torch.float32)
        return bool(((matrix @ torch.eye(256, dtype=torch.float32)) == matrix).all())


@cache
def _capabilities() -> dict[str, Any]:
    """Releases of torch before `get_capabilities` get the plain settings."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())


@contextmanager
def _setting(owner: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)
