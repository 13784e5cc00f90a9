"""Opening a run from its own files."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnnrun.config import Config, parse_config
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data
from bnnrun.devices import choose_device
from bnnrun.errors import UsageError
from bnnrun.evaluation.familiarity import Familiarity
from bnnrun.evaluation.predictor import Predictor
from bnnrun.options import parse
from bnnrun.runs.checkpoint import load_checkpoint
from bnnrun.runs.folder import MODEL_FILE, RunFolder
from bnnrun.runs.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRun:
    folder: RunFolder
    config: Config
    predictor: Predictor
    progress: Progress
    status: str
    familiarity: Familiarity | None  # fitted when training finishes

    def load_data(self) -> Data:
        data = self.config.dataset.load(self.predictor.schema)
        require_same_data(self.folder, data)
        return data


def open_run(
    folder: RunFolder, device: str = "auto", batch_size: int | None = None, trust_code: bool = False
) -> TrainedRun:
    config = read_config(folder, trust_code)
    checkpoint = load_checkpoint(folder)
    schema = parse(Schema, checkpoint["schema"], "checkpoint.pt: schema")
    predictor = Predictor(config, schema, checkpoint["train_size"], choose_device(device))
    restore(predictor, checkpoint)
    predictor.batch_size = batch_size or predictor.batch_size
    progress, status = Progress(**checkpoint["progress"]), folder.result().get("status", "interrupted")
    if status != "finished":
        log.warning("This run is not finished (%s): using its checkpoint from step %d.", status, progress.step)
    familiarity = checkpoint["familiarity"] and Familiarity(**checkpoint["familiarity"])
    return TrainedRun(folder, config, predictor, progress, status, familiarity)


def read_config(folder: RunFolder, trust_code: bool) -> Config:
    values = {key: value for key, value in folder.stored_config().items() if key not in ("format", "fingerprints")}
    try:
        config = parse_config(values)
    except UsageError as error:
        raise UsageError(f"{folder / 'config.json'}: {error}") from None
    if config.dataset.root is not None and not Path(config.dataset.root).is_dir():
        # The run comes from another machine: look where this one keeps its downloads.
        config = config.model_copy(update={"dataset": config.dataset.model_copy(update={"root": None})})
    if config.model.name == "custom":
        config = config.model_copy(update={"model": config.model.with_code(_stored_code(folder, trust_code))})
    return config


def _stored_code(folder: RunFolder, trust_code: bool) -> bytes:
    path = folder / MODEL_FILE
    if not trust_code:
        raise UsageError(
            f"opening this run executes its custom model, {path}.\n"
            "If you trust that file, add --trust-code (in Python, trust_code=True)."
        )
    code = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(code).hexdigest() != folder.stored_config()["fingerprints"].get("model"):
        raise UsageError(f"{path} is missing, or has changed since the run was trained. Restore it.")
    return code


def restore(predictor: Predictor, checkpoint: dict[str, Any]) -> None:
    try:
        predictor.method.load_state_dict(checkpoint["method"])
    except (RuntimeError, TypeError):
        raise UsageError("checkpoint.pt does not fit the network in config.json. Was one of them replaced?") from None
    predictor.calibration = checkpoint["calibration"]


def require_same_data(folder: RunFolder, data: Data) -> None:
    stored = folder.stored_config()["fingerprints"]
    if (stored.get("data"), stored.get("split")) != (data.fingerprint, data.split_fingerprint):
        raise UsageError(
            f"the data has changed since {folder} was trained, and a new split would score training rows. "
            "Restore the data, or train again."
        )
