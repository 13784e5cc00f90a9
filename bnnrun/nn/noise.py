"""Standard normal numbers for a training step. Drawing them on a CPU can take as long as the matrix products."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

POOL = 2**21
FEWEST_POOLED = 8192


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
