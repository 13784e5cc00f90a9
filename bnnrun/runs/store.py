"""checkpoint.pt and history.csv. A checkpoint holds tensors and plain values only, so opening one never runs code."""

import csv
import io
import warnings
import zipfile
from typing import Any

import torch

from bnnrun.errors import UsageError
from bnnrun.files import replacing, write_text
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.migration import FORMAT, migrate_checkpoint
from bnnrun.training.progress import Progress
from bnnrun.training.store import Checkpoint, Store

MODEL_KEYS = ("schema", "posterior", "calibration", "familiarity")


class FolderStore(Store):
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.board = folder, folder / "tensorboard"
        self.progress = Progress()  # that of the run which loads and saves here

    def load(self) -> Checkpoint | None:
        if not (self.folder / "checkpoint.pt").exists():
            return None
        checkpoint = load_checkpoint(self.folder)
        self.progress = checkpoint.progress
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
        contents = {
            "format": FORMAT,
            **checkpoint.model,
            "progress": vars(self.progress),
            "training": checkpoint.training,
        }
        with replacing(self.folder / "checkpoint.pt", claimed=True) as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # torch's zip writer raises its own error on top of the file's.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise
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
    try:
        # One open file for both reads: a run in progress may replace the path at any moment.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if zipfile.ZipFile(file).testzip() is not None:  # torch.load does not check the checksums
                raise zipfile.BadZipFile
            file.seek(0)
            contents: dict[str, Any] = migrate_checkpoint(torch.load(file, map_location="cpu", weights_only=True))
        model = {key: contents[key] for key in MODEL_KEYS}
        return Checkpoint(model, Progress(**contents["progress"]), contents["training"])
    except Exception:  # what a damaged pickle raises depends on where it is damaged
        raise UsageError(
            f"{path} is damaged, or is not bnnrun's. Restore a copy, or train again with reset=true."
        ) from None
