"""torch's exporter, with stand-ins for the operations that ONNX or its runtime lacks."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from bnnrun.errors import UsageError, first_line
from bnnrun.nn.surgery import tensors_in

LARGE = 100  # the exporter rounds a plain number to float32, which would lose the digits that vary in a large target
OPSET = 20  # the first that joins strings


def _erfc(x: Tensor) -> Tensor:
    return 1 - x.erf()


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt()


def _softplus(x: Tensor) -> Tensor:
    return x.clamp(min=0) + _log1p((-x.abs()).exp())


def _log1p(x: Tensor) -> Tensor:
    return (1 + x.double()).log().to(x.dtype)


def _median(x: Tensor, dim: int) -> Any:
    return SimpleNamespace(values=x.topk((x.shape[dim] + 1) // 2, dim, largest=False).values.select(dim, -1))


def _cdist(x: Tensor, y: Tensor, *options: Any, **named: Any) -> Tensor:
    return (x.square().sum(1, keepdim=True) - 2 * x @ y.T + y.square().sum(1)).clamp(min=0).sqrt()


def _pooled(x: Tensor, size: tuple[int, int] | int) -> Tensor:
    """Adaptive average pooling, as two products."""

    def weights(before: int, after: int) -> Tensor:
        spans = [range(place * before // after, -(-(place + 1) * before // after)) for place in range(after)]
        return torch.tensor([[(pixel in span) / len(span) for span in spans] for pixel in range(before)])

    height, width = (size, size) if isinstance(size, int) else size
    if (height, width) == (1, 1):
        return x.mean((2, 3), keepdim=True)
    return x if x.shape[2:] == (height, width) else weights(x.shape[2], height).T @ x @ weights(x.shape[3], width)


def _resized(x: Tensor, size: Any = None, **options: Any) -> Tensor:
    """Two products give torch's own pixels, from which ONNX's Resize differs at the edges."""
    if size is None or x.dim() != 4:
        return F.interpolate(x, size, **options)
    height, width = (size, size) if isinstance(size, int) else size
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        down, across = (
            F.interpolate(torch.eye(before)[None, None], (before, after), **options)[0, 0].tolist()
            for before, after in ((x.shape[2], height), (x.shape[3], width))
        )
    return torch.tensor(down).T @ x @ torch.tensor(across)


STAND_INS: dict[Any, Callable[..., Any]] = {
    Tensor.erfc: _erfc,
    Tensor.erfc_: _erfc,
    Tensor.exp2_: lambda x: (x * math.log(2)).exp(),
    Tensor.hypot: _hypot,
    Tensor.log1p: _log1p,
    Tensor.median: _median,
    Tensor.sort: lambda x, dim=-1, descending=False, stable=False: x.topk(x.shape[dim], dim, descending),
    Tensor.copysign: lambda x, sign: x * sign.sign(),
    Tensor.nan_to_num: lambda x: x.masked_fill(x.isnan(), 0),
    torch.searchsorted: lambda known, x: (known < x[:, None]).sum(1),
    torch.cdist: _cdist,
    F.softplus: _softplus,
    F.adaptive_avg_pool2d: _pooled,
    F.interpolate: _resized,
}
ARITHMETIC = {Tensor.add, Tensor.sub, Tensor.mul, Tensor.div}


class _StandingIn(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = list(tensors_in((args, kwargs)))
        if tensors and not any(isinstance(own, FakeTensor) for own in tensors):
            with _disable_current_modes(), torch._C.DisableTorchFunction():  # what no input reaches is worked out now
                return func(*args, **(kwargs or {}))
        if (
            func in ARITHMETIC
            and args[0].dtype == torch.float64
            and isinstance(args[1], float)
            and abs(args[1]) > LARGE
        ):
            args = (args[0], torch.tensor(args[1], dtype=torch.float64))
        return STAND_INS.get(func, func)(*args, **(kwargs or {}))


class _Traced(nn.Module):
    def __init__(self, compute: Callable[..., Any]) -> None:
        super().__init__()
        self.compute = compute

    def forward(self, batched: list[Tensor], others: list[Tensor]) -> Any:
        with _StandingIn():
            return self.compute(batched, others)


def traced(compute: Callable[..., Any], batched: Sequence[Tensor], others: Sequence[Tensor] = ()) -> onnx.ModelProto:
    """The graph of `compute(batched, others)`, for any number of rows in `batched`."""
    rows = torch.export.Dim.DYNAMIC
    shapes, talker = ([{0: rows}] * len(batched), [None] * len(others)), logging.getLogger("torch.onnx")
    level = talker.level
    talker.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            arguments = (list(batched), list(others))
            program = torch.export.export(_Traced(compute).eval(), arguments, dynamic_shapes=shapes, strict=False)
            exported = torch.onnx.export(program, opset_version=OPSET, verbose=False, optimize=False)
    except Exception as error:  # the exporter's own kinds are many
        raise UsageError(f"this network cannot be exported: {first_line(error.__cause__ or error)[:300]}") from error
    finally:
        talker.setLevel(level)
    assert exported is not None
    return exported.model_proto
