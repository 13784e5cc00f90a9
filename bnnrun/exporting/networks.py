"""The draws of a posterior as calls of one ONNX function, which is traced once and takes the weights as arguments."""

import hashlib
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.func import functional_call

from bnnrun.errors import UsageError
from bnnrun.exporting.tracing import traced
from bnnrun.methods.base import Method
from bnnrun.nn.noise import supplying

DOMAIN = "bnnrun"
MOST_BYTES = 1.9e9  # a file cannot pass 2 GB
Pass = Callable[[Method[Any], Tensor], Tensor | None]


class _Passing(nn.Module):
    def __init__(self, method: Method[Any], run: Pass) -> None:
        super().__init__()
        self.method, self.run = method, run

    def forward(self, x: Tensor) -> Tensor | None:
        return self.run(self.method, x)


class Networks:
    """A call stands in the traced graph as a node that is only numbered. `complete` gives it its weights."""

    def __init__(self, example: Tensor) -> None:
        self.example = example
        self.functions: dict[str, tuple[onnx.FunctionProto, list[bool]]] = {}  # with which arguments each uses
        self.weights: dict[str, Tensor] = {}
        self.calls: list[tuple[str, list[str]]] = []

    def prepare(self, name: str, method: Method[Any], run: Pass) -> Callable[[Tensor], Tensor | None]:
        """What stands for `run(method, x)` in a trace. Passes that share a `name` may differ in their weights alone."""
        passing, drawn = _Passing(method, run), list[Tensor]()

        def noted(make: Callable[[], Tensor]) -> Tensor:
            drawn.append(make())
            return drawn[-1]

        with supplying(noted):
            if (output := passing(self.example)) is None:
                return lambda x: None
        state = dict(passing.named_parameters()) | dict(passing.named_buffers())
        arguments = [own.detach().contiguous() for own in (*state.values(), *drawn)]
        if name not in self.functions:
            self.functions[name] = self._function(name, passing, list(state), arguments)
        used = [self._kept(own) for own, is_used in zip(arguments, self.functions[name][1], strict=True) if is_used]
        self.calls.append((name, used))
        number, width = len(self.calls) - 1, output.shape[1]
        return lambda x: torch.onnx.ops.symbolic(
            f"{DOMAIN}::{name}", [x], {"number": number}, dtype=torch.float32, shape=[x.shape[0], width], version=1
        )

    def complete(self, model: onnx.ModelProto) -> None:
        for node in model.graph.node:
            if node.domain == DOMAIN:
                node.input.extend(self.calls[node.attribute.pop().i][1])
        model.functions.extend(function for function, _ in self.functions.values())
        while self.weights:
            name, weight = self.weights.popitem()
            model.graph.initializer.append(numpy_helper.from_array(weight.numpy(), name))

    def _kept(self, weight: Tensor) -> str:
        """Under a name that its contents give, so that the draws share what they have in common."""
        digest = hashlib.sha1(repr((weight.shape, weight.dtype)).encode(), usedforsecurity=False)
        digest.update(weight.numpy().tobytes())
        self.weights[name := f"weight_{digest.hexdigest()[:20]}"] = weight
        if sum(own.nbytes for own in self.weights.values()) > MOST_BYTES:
            raise UsageError("these draws would pass the 2 GB that an ONNX file can hold. Take fewer with -n.")
        return name

    def _function(
        self, name: str, passing: _Passing, keys: list[str], arguments: list[Tensor]
    ) -> tuple[onnx.FunctionProto, list[bool]]:
        def compute(batched: list[Tensor], given: list[Tensor]) -> Tensor:
            drawn = iter(given[len(keys) :])
            with supplying(lambda make: next(drawn)):
                return functional_call(passing, dict(zip(keys, given, strict=False)), batched[0]).float()

        model = traced(compute, [self.example], [own.clone() for own in arguments])
        (x, *others), graph = (own.name for own in model.graph.input), model.graph
        needed = {own for node in graph.node for own in node.input}
        constants = [helper.make_node("Constant", [], [own.name], value=own) for own in graph.initializer]
        function = helper.make_function(
            DOMAIN,
            name,
            [x, *(own for own in others if own in needed)],
            [graph.output[0].name],
            [*constants, *graph.node],
            model.opset_import,
        )
        return function, [own in needed for own in others]
