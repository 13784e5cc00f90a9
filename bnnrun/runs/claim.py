"""Taking a folder for a run: a new one, or one that holds the same experiment."""

import hashlib
import logging
from contextlib import ExitStack
from pathlib import Path

from bnnrun.config import Config
from bnnrun.data.splits import Data
from bnnrun.errors import UsageError, some
from bnnrun.files import replacing, write_json
from bnnrun.runs import identity
from bnnrun.runs.folder import MODEL_FILE, RunFolder
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.trained import require_same_data

log = logging.getLogger(__name__)


def claim(
    stack: ExitStack, config: Config, data: Data, reset: bool, resume: RunFolder | None
) -> tuple[RunFolder, bool]:
    """Lock the run's folder until `stack` closes, and say whether the run in it is already complete."""
    fingerprints = {"data": data.fingerprint, "split": data.split_fingerprint, "source": identity.source_fingerprint()}
    if (code := config.model.code()) is not None:
        fingerprints["model"] = hashlib.sha256(code).hexdigest()
    stored = {"format": FORMAT, **config.model_dump(), "fingerprints": fingerprints}
    folder = resume or RunFolder(Path(config.out) / (config.name or identity.default_name(stored)))
    stack.enter_context(folder.locked())
    if resume is not None:
        require_same_data(folder, data)
    elif reset and folder.holds_run():
        folder.clear()
    if not folder.holds_run():
        write_json(folder / "config.json", stored)
    elif resume is None and (changed := identity.differences(folder.stored_config(), stored)):
        raise UsageError(
            f"{folder} holds a different experiment. What differs: {some(changed, 3)}.\n"
            f"Choose another name, replace it with reset=true, or go on with it: bnnrun resume {folder.quoted}"
        )
    if code is not None and not (folder / MODEL_FILE).exists():
        with replacing(folder / MODEL_FILE) as file:
            file.write(code)
    return folder, folder.result().get("status") == "finished"


def note_changed_source(folder: RunFolder) -> None:
    stored = folder.stored_config()
    if stored["fingerprints"].get("source") != identity.source_fingerprint():
        log.warning("bnnrun's source has changed since this run began; it goes on under the new source.")
        # It is now the work of two sources, and must be pooled with the runs of neither.
        sources = [*str(stored["fingerprints"].get("source")).split("+"), identity.source_fingerprint()]
        stored["fingerprints"]["source"] = "+".join(dict.fromkeys(sources))
        write_json(folder / "config.json", stored)
