"""A user's own network: `model.source=FILE.py:NAME`, called as NAME(input_shape, outputs)."""

import inspect
import sys
import traceback
import types
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from bnnrun.errors import UsageError, first_line, suggest
from bnnrun.models.base import ModelOptions, Shape

TRIAL_ROWS = 7
MODULE = "bnnrun_custom_model"


class Options(ModelOptions):
    source: str

    @field_validator("source")
    @classmethod
    def _file_and_name(cls, source: str) -> str:
        file, _, name = source.rpartition(":")
        if not file or not name.isidentifier():
            raise UsageError(f"model.source={source}: write it as FILE.py:NAME.")
        return f"{Path(file).expanduser().absolute()}:{name}"

    @property
    def file(self) -> Path:
        return Path(self.source.rpartition(":")[0])

    def code(self) -> bytes:
        try:
            return self.file.read_bytes() if self._stored_code is None else self._stored_code
        except OSError as error:
            raise UsageError(f"model.source: cannot read {self.file} ({error.strerror}).") from None

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        name, code = self.source.rpartition(":")[2], self.code()
        with self._users_code():
            module = sys.modules[MODULE] = types.ModuleType(MODULE)
            module.__file__ = str(self.file)
            exec(compile(code, self.file, "exec"), vars(module))
            if not callable(factory := getattr(module, name, None)):
                own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == MODULE]
                raise UsageError(f"{self.file.name} has no class or function {name}. {suggest(name, own)}")
            extra = (
                {"dropout": self.dropout} if self.dropout and "dropout" in inspect.signature(factory).parameters else {}
            )
            network = factory(input_shape, outputs, **extra)
            if not isinstance(network, nn.Module) or not list(network.parameters()):
                raise UsageError(f"{name}(input_shape, outputs) should return an nn.Module with parameters.")
            _try_out(network, input_shape, outputs)
        return nn.Sequential(_Contiguous(), network)

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        """The file can import its neighbours, as a script can, and its errors name their line."""
        sys.path.insert(0, str(self.file.parent))
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.file)
            ]
            place = f"{self.file.name}, line {lines[-1]}" if lines else self.file.name
            raise UsageError(
                f"{place}: {type(error).__name__}: {first_line(error)}\n"
                "The network is built as NAME(input_shape, outputs), and called with one batch."
            ) from None
        finally:
            sys.path.remove(str(self.file.parent))


class _Contiguous(nn.Module):
    """Batches of images are channels-last, on which `.view` fails."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous()


def _try_out(network: nn.Module, input_shape: Shape, outputs: int) -> None:
    """Check the output's shape, and mark the layers in which a method cannot draw noise for each example."""
    layers = [module for module in network.modules() if type(module) in (nn.Linear, nn.Conv2d)]
    calls: Counter[nn.Module] = Counter()

    def count(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        calls[layer] += 1 if arguments and arguments[0].dim() > 1 and len(arguments[0]) == TRIAL_ROWS else 2

    hooks = [layer.register_forward_pre_hook(count) for layer in layers]
    with torch.no_grad():
        result = network.eval()(torch.zeros(TRIAL_ROWS, *input_shape))
    network.train()
    for hook in hooks:
        hook.remove()
    if not isinstance(result, Tensor) or result.shape != (TRIAL_ROWS, outputs):
        found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UsageError(f"the network returns {found} for {TRIAL_ROWS} examples; ({TRIAL_ROWS}, {outputs}) is needed.")
    for layer in layers:
        # Methods replace these two exact types alone. A subclass gets weight noise, or is named as not covered.
        if calls[layer] != 1:
            layer.__class__ = type(f"{type(layer).__name__} that is not called once on the batch", (type(layer),), {})
