"""A user's own network: `model.source=FILE.py:NAME`, called as NAME(input_shape, outputs)."""

import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from bnnrun.data.schema import Inputs
from bnnrun.errors import UsageError, first_line, suggest
from bnnrun.models.base import ModelOptions, Shape
from bnnrun.models.foreign import try_out

MODULE = "bnnrun_custom_model"


class Options(ModelOptions):
    source: str
    is_users_code = True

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

    def kept(self) -> bytes:
        try:
            return self.file.read_bytes() if self._kept is None else self._kept
        except OSError as error:
            raise UsageError(f"model.source: cannot read {self.file} ({error.strerror}).") from None

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        return self.build(inputs.shape, outputs, getattr(inputs, "are_codes", False))

    def build(self, input_shape: Shape, outputs: int, are_codes: bool = False) -> nn.Module:
        name, code = self.source.rpartition(":")[2], self.kept()
        with self.blamed("The network is built as NAME(input_shape, outputs), and called with one batch."):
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
            wrapped = nn.Sequential(entry := _Entry(), network, _MainOutput())
            try:
                try_out(wrapped, input_shape, outputs)
            except RuntimeError:
                if not are_codes:
                    raise
                entry.dtype = torch.long  # as nn.Embedding needs
                try_out(wrapped, input_shape, outputs)
        return wrapped

    @contextmanager
    def blamed(self, advice: str) -> Iterator[None]:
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
            if "indices" in str(error) or isinstance(error, IndexError):
                advice = "If the inputs are ids, give them with dataset=arrays and dataset.standardize=false."
            raise UsageError(f"{place}: {type(error).__name__}: {first_line(error)}\n{advice}") from None
        finally:
            sys.path.remove(str(self.file.parent))


class _Entry(nn.Module):
    """Batches of images are channels-last, on which `.view` fails."""

    dtype: torch.dtype | None = None

    def forward(self, x: Tensor) -> Tensor:
        return x.to(dtype=self.dtype).contiguous()


class _MainOutput(nn.Module):
    """Of several, the first, or the one called `logits`. Auxiliary heads are not trained."""

    def forward(self, outputs: Any) -> Any:
        if isinstance(outputs, Mapping):
            return outputs.get("logits", outputs)
        return outputs[0] if isinstance(outputs, tuple | list) and outputs else outputs
