"""A run that has no folder until it is saved."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bnnrun.config import Config
from bnnrun.data.record import Record
from bnnrun.devices import choose_device
from bnnrun.errors import UsageError
from bnnrun.evaluation.prediction import KnownDraws, Passes
from bnnrun.evaluation.scoring import score_run
from bnnrun.files import write_json, write_text
from bnnrun.fitted import FittedModel
from bnnrun.runs.claim import fingerprints_of, keep_files, stored_form
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.result import describe_run
from bnnrun.runs.store import FolderStore, save_values
from bnnrun.training.fit import fit, stepping
from bnnrun.training.progress import Progress
from bnnrun.training.store import Checkpoint, Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunInMemory:
    model: FittedModel
    record: Record
    progress: Progress
    result: dict[str, Any]
    fingerprints: dict[str, str]
    notes: list[str]

    def save(self, path: Path) -> Path:
        folder = RunFolder(path := path.absolute())
        config = self.model.config.model_copy(update={"out": str(path.parent), "name": path.name})
        with folder.locked():
            if folder.holds_run():
                raise UsageError(f"{folder} holds a run already. Choose another folder.")
            write_json(folder / "config.json", stored_form(config, self.fingerprints), claimed=True)
            keep_files(folder, config)
            save_values(folder / "rows.pt", self.record.to_values())
            FolderStore(folder).save(Checkpoint(self.model.to_values(), self.progress))
            write_text(folder / "train.log", "".join(f"{note}\n" for note in self.notes), claimed=True)
            write_json(folder / "result.json", self.result, claimed=True)
        return path


def train_in_memory(config: Config, start: FittedModel | None, notes: list[str]) -> RunInMemory:
    """Of rows that the config holds. What is returned holds none of them."""
    if config.trainer.processes > 1:
        raise UsageError("trainer.processes is for the command line. Leave it out.")
    data, store, device = config.load_data(), Store(), choose_device(config.device)
    for warning in data.warnings if start is None else ():
        log.warning("%s", warning)
    model = fit(config, data, start, store, device, known=(known := KnownDraws()))
    with stepping(model):
        figures = score_run(model, data, Passes(known=known)).figures
    result = describe_run("finished", model.config, data.schema, store.progress, device) | figures
    model, record = replace(model, config=model.config.without_rows()), config.record_of(data)
    return RunInMemory(model, record, store.progress, result, fingerprints_of(config, data), [*notes, *data.notes])
