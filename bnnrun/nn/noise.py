"""The noise of a training step, which on a CPU can take as long as the matrix products, and that of a draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

POOL = 2**21
FEWEST_POOLED = 8192
_supplier = ContextVar[Callable[[Callable[[], Tensor]], Tensor] | None]("supplier of draws", default=None)


def normal_noise(shape: Sequence[int], like: Tensor) -> Tensor:
    """Not to be changed in place: on a CPU it is a window, at a random place, into one long draw."""
    count = math.prod(shape)
    if not like.is_cpu or not FEWEST_POOLED <= count <= POOL // 2 or torch.compiler.is_compiling():
        return torch.randn(tuple(shape), dtype=like.dtype, device=like.device)
    start = int(torch.randint(POOL - count, ()))
    return _pool(like.dtype)[start : start + count].view(*shape)


@cache
def _pool(dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.randn(POOL, generator=torch.Generator().manual_seed(0)).to(dtype)


def of_draw(make: Callable[[], Tensor]) -> Tensor:
    """A tensor that sets one draw apart, whatever the input. Export notes each, and puts it in the graph."""
    return make() if (supplier := _supplier.get()) is None else supplier(make)


@contextmanager
def supplying(supplier: Callable[[Callable[[], Tensor]], Tensor]) -> Iterator[None]:
    token = _supplier.set(supplier)
    try:
        yield
    finally:
        _supplier.reset(token)
