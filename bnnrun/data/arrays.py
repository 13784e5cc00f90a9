"""Reading .npz and .npy files, and recognising how an array holds its examples."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from bnnrun.data.limits import LARGEST_SIDE, MOST_COLUMNS
from bnnrun.data.tables.table import Table, of_arrays
from bnnrun.errors import UsageError, first_line, some


class Arrays(Mapping[str, np.ndarray]):
    """A file's arrays under their names in lower case, each read when it is asked for."""

    def __init__(self, source: Path | dict[str, np.ndarray]) -> None:
        self.name = source.name if isinstance(source, Path) else "the data"
        with self._reading():
            loaded = np.load(source, mmap_mode="r") if isinstance(source, Path) else source
        self.stored = {"x": loaded} if isinstance(loaded, np.ndarray) else loaded
        self.names = {name.lower(): name for name in self.stored}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise UsageError(f"{self.name} has no array {name}. It has: {some(self.names, 10)}.")
        with self._reading():
            return self.stored[self.names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def dimensions(self, name: str) -> int:
        """From its header alone; 0 if it is not there."""
        if name not in self.names or isinstance(self.stored, dict):
            return 0
        with self._reading(), self.stored.zip.open(f"{self.names[name]}.npy") as file:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            return len(
                (np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0)(file)[0]
            )

    def new_inputs(self) -> np.ndarray:
        """What is there to predict on: the only array, or x, or x_test."""
        return self[next(iter(self)) if len(self) == 1 else "x" if "x" in self else "x_test"]

    def labelled(self, x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
        """The examples, and their targets as rows × targets."""
        x, y = as_examples(self[x_name], x_name), self[y_name]
        if y.ndim not in (1, 2) or len(y) != len(x) or y.size == 0:
            raise UsageError(
                f"{y_name} has shape {y.shape}. It needs a label or numbers for each of {len(x)} examples."
            )
        return x, y.reshape(len(x), -1)

    def groups(self, endings: list[str]) -> np.ndarray | None:
        """Of the parts whose names end so, one after another; None unless they all have groups."""
        if not all(f"groups{ending}" in self for ending in endings):
            return None
        for ending in endings:
            if (shape := self[f"groups{ending}"].shape) != self[f"y{ending}"].shape[:1]:
                raise UsageError(f"groups{ending} has shape {shape}. It needs one name for each example.")
        return np.concatenate([self[f"groups{ending}"] for ending in endings])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = (
                "it is not made of plain arrays of numbers or text" if "pickle" in str(error) else first_line(error)
            )
            raise UsageError(f"cannot read {self.name}: {reason}.") from None


def as_examples(x: np.ndarray, name: str) -> np.ndarray:
    """Rows × features, or images × height × width × channels."""
    if x.dtype.kind not in "buif" or not 1 <= x.ndim <= 4 or x.size == 0:
        raise UsageError(f"{name} ({x.dtype}, shape {x.shape}) should hold numbers: feature rows, or images.")
    if x.ndim in (1, 3):
        x = x[..., None]
    if x.ndim == 2:
        if x.shape[1] > MOST_COLUMNS:
            raise UsageError(f"{name} has {x.shape[1]:,} columns, and the limit is {MOST_COLUMNS:,}.")
        return x
    if x.shape[1] < x.shape[3] and x.shape[3] > 4:
        x = x.transpose(0, 2, 3, 1)
    if max(x.shape[1:]) > LARGEST_SIDE:
        raise UsageError(f"{name} has images of shape {x.shape[1:]}, and the limit is {LARGEST_SIDE} pixels a side.")
    return x


def checked_block(x: np.ndarray, name: str, first: int = 0) -> np.ndarray:
    """In a type that torch takes. NaN is a gap in a feature row; nothing else that is not finite is allowed."""
    if x.dtype.kind == "f":
        wrong = (np.isinf(x) if x.ndim == 2 else ~np.isfinite(x)).reshape(len(x), -1).any(1)
        if wrong.any():
            raise UsageError(f"{name}[{first + int(wrong.argmax())}] holds a value that is not finite.")
    kept = (np.float32, np.float64) if x.ndim == 2 else (np.uint8, np.float32)
    return np.require(x, x.dtype if x.dtype in kept else kept[-1], ["C", "W"])


def as_table(y: np.ndarray, name: str) -> tuple[Table, list[int]]:
    """With the positions of its columns. Several targets are called y0, y1 and so on."""
    # Through text, a float32 is the number that it prints as.
    cells = y.astype(str).astype(np.float64) if y.dtype.kind == "f" else y if y.dtype.kind in "biu" else y.astype(str)
    indices = list(range(y.shape[1]))
    names = [f"y{index}" for index in indices] if len(indices) > 1 else ["y"]
    return of_arrays(name, names, [pa.array(np.ascontiguousarray(own)) for own in cells.T], first_row=0), indices


def pixel_range(x: np.ndarray) -> tuple[float, float]:
    """Black and white: 0 and 1, or 0 and 255, where the values fit them; otherwise their own extremes."""
    low, high = float(x.min()), float(x.max())
    if x.dtype == np.uint8 or (low >= 0 and 1 < high <= 255):
        return 0.0, 255.0
    return (0.0, 1.0) if low >= 0 and high <= 1 else (low, max(high, low + 1e-6))
