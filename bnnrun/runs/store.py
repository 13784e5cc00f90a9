"""A run's .pt files and history.csv. They hold tensors and plain values only, so opening one never runs code."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from bnnrun.data.record import Record
from bnnrun.errors import UsageError
from bnnrun.files import replacing, write_text
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.migration import FORMAT, migrate_checkpoint
from bnnrun.training.progress import Progress
from bnnrun.training.store import Checkpoint, Store

MODEL_KEYS = ("schema", "posterior", "calibration", "familiarity")


class FolderStore(Store):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder, self.board = folder, folder / "tensorboard"

    def load(self) -> Checkpoint | None:
        if not (self.folder / "checkpoint.pt").exists():
            return None
        checkpoint = load_checkpoint(self.folder)
        self.progress = checkpoint.progress
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        super().save(checkpoint)
        contents = {
            "format": FORMAT,
            **checkpoint.model,
            "progress": vars(self.progress),
            "training": checkpoint.training,
        }
        save_values(self.folder / "checkpoint.pt", contents)
        if history := self.progress.history:
            text = io.StringIO()
            writer = csv.DictWriter(text, list(history[-1]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(history)
            write_text(self.folder / "history.csv", text.getvalue(), claimed=True)


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    path = folder / "checkpoint.pt"
    if not path.is_file():
        raise UsageError(f"{folder} has no checkpoint.pt. Train it again with reset=true.")
    with _loading(path) as stored:
        contents = migrate_checkpoint(stored)
        model = {key: contents[key] for key in MODEL_KEYS}
        return Checkpoint(model, Progress(**contents["progress"]), contents["training"])


def load_record(folder: RunFolder) -> Record:
    with _loading(folder / "rows.pt") as stored:
        return Record.from_values(stored)


def load_start(folder: RunFolder) -> dict[str, Any]:
    """The values of the model that an unfinished update goes on from."""
    with _loading(folder / "start.pt") as stored:
        return stored


def save_values(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path, claimed=True) as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:
            # torch's zip writer raises its own error on top of the file's.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


@contextmanager
def _loading(path: Path) -> Iterator[dict[str, Any]]:
    try:
        # One open file for both reads: a run in progress may replace the path at any moment.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if zipfile.ZipFile(file).testzip() is not None:  # torch.load does not check the checksums
                raise zipfile.BadZipFile
            file.seek(0)
            yield torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # what a damaged pickle raises depends on where it is damaged
        state = "damaged, or is not bnnrun's" if path.exists() else "missing"
        raise UsageError(f"{path} is {state}. Restore a copy, or train again with reset=true.") from None
