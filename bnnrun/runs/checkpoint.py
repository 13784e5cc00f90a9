"""checkpoint.pt: tensors and plain values only, so that opening one never runs code."""

import warnings
import zipfile
from typing import Any

import torch

from bnnrun.errors import UsageError
from bnnrun.runs.files import replacing
from bnnrun.runs.folder import FORMAT, RunFolder

KEYS = {"format", "schema", "train_size", "method", "optimizer", "progress", "calibration", "familiarity"}


def save_checkpoint(folder: RunFolder, contents: dict[str, Any]) -> None:
    with replacing(folder / "checkpoint.pt") as file:
        try:
            torch.save({"format": FORMAT, **contents}, file)
        except RuntimeError as error:
            # torch's zip writer raises its own error on top of the file's.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_checkpoint(folder: RunFolder) -> dict[str, Any]:
    path = folder / "checkpoint.pt"
    if not path.is_file():
        raise UsageError(f"{folder} has no checkpoint.pt. Train it again with reset=true.")
    try:
        # One open file for both reads: a run in progress may replace the path at any moment.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            intact = zipfile.ZipFile(file).testzip() is None  # torch.load does not check the checksums
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # what a damaged pickle raises depends on where it is damaged
        intact, contents = False, None
    if not intact or not isinstance(contents, dict) or not contents.keys() >= KEYS:
        raise UsageError(f"{path} is damaged, or is not bnnrun's. Restore a copy, or train again with reset=true.")
    return contents
