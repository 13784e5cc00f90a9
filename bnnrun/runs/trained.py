"""Opening a run from its own files."""

import hashlib
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bnnrun.config import Config, parse_config
from bnnrun.data.record import Record
from bnnrun.data.splits import Data, Split
from bnnrun.devices import choose_device
from bnnrun.errors import UsageError
from bnnrun.evaluation.scoring import judged_parts
from bnnrun.fitted import FittedModel
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.store import load_checkpoint, load_record
from bnnrun.runs.whereabouts import located
from bnnrun.training.progress import Progress
from bnnrun.training.store import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRun:
    folder: RunFolder
    model: FittedModel
    progress: Progress
    status: str

    @property
    def state(self) -> dict[str, Any]:
        """By which a measurement is known to be of this checkpoint."""
        return {"status": self.status, "steps": self.progress.step}

    def load_data(self) -> Data:
        data = located(self.folder, self.model.config).load_data(self.model.schema)
        require_same_data(self.folder, data)
        return data

    def located(self) -> FittedModel:
        """With its data's paths as they are now."""
        return replace(self.model, config=located(self.folder, self.model.config))

    def record(self) -> Record:
        """A run on a built-in dataset keeps none, and nor does one of format 1."""
        if (self.folder / "rows.pt").exists():
            return load_record(self.folder)
        try:
            return self.model.config.record_of(self.load_data())
        except UsageError as error:
            raise UsageError(f"this run needs its own data to tell its rows from new ones, but {error}") from None

    def with_unseen_rows(self, limit: int | None) -> tuple[FittedModel, Split]:
        """A model, and labelled rows that it has not learned."""
        data = self.load_data()
        if data.test is not None and data.test.judge is None:
            return self.model, data.test.sample(limit)
        log.warning("No row is new to all of this run's copies: using one copy, and rows that are new to it.")
        parts = data.held[: len(self.model.copies)] if data.test is None else judged_parts(self.model, data.test)
        copy = max(range(len(parts)), key=lambda index: len(parts[index]))
        return self.model.only(copy), parts[copy].sample(limit)


def open_run(
    folder: RunFolder, device: str = "auto", trust_code: bool = False, checkpoint: Checkpoint | None = None
) -> TrainedRun:
    config, checkpoint = read_config(folder, trust_code), checkpoint or load_checkpoint(folder)
    model = FittedModel.from_values(checkpoint.model, config, choose_device(device))
    status = folder.result().get("status", "interrupted")
    if status != "finished":
        log.warning(
            "This run is not finished (%s): using its checkpoint from step %d.", status, checkpoint.progress.step
        )
    return TrainedRun(folder, model, checkpoint.progress, status)


def stored_settings(folder: RunFolder) -> Config:
    values = {
        key: value for key, value in folder.stored_config().items() if key not in ("format", "fingerprints", "files")
    }
    try:
        config = parse_config(values)
    except UsageError as error:
        raise UsageError(f"{folder / folder.config_name}: {error}") from None
    if config.dataset.root is not None and not Path(config.dataset.root).is_dir():
        # The run comes from another machine: look where this one keeps its downloads.
        return config.model_copy(update={"dataset": config.dataset.model_copy(update={"root": None})})
    return config


def read_config(folder: RunFolder, trust_code: bool) -> Config:
    """With the files that the run keeps."""
    config = stored_settings(folder)
    config = config.with_kept({name: kept_file(folder, name, trust_code) for name in folder.kept_files()})
    return config.with_record(load_record(folder)) if config.update else config


def kept_file(folder: RunFolder, section: str, trust_code: bool) -> bytes:
    if (path := folder.kept_files()[section]).suffix == ".py" and not trust_code:
        raise UsageError(
            f"opening this run executes its custom {section}, {path}.\n"
            "If you trust that file, add --trust-code (in Python, trust_code=True)."
        )
    contents = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(contents).hexdigest() != folder.stored_config()["fingerprints"].get(section):
        raise UsageError(f"{path} is missing, or has changed since the run was trained. Restore it.")
    return contents


def require_same_data(folder: RunFolder, data: Data) -> None:
    stored = folder.stored_config()["fingerprints"]
    if stored.get("data") == data.fingerprint and stored.get("split") != data.split_fingerprint:
        raise UsageError(
            f"{folder} was trained on a misreading of its data, so its test rows cannot be found again. "
            "It still predicts; train again for figures."
        )
    if stored.get("data") != data.fingerprint:
        raise UsageError(
            f"the data has changed since {folder} was trained, and a new split would score training rows. "
            "Restore the data, or train again; for added rows, use update or --data."
        )
