"""Taking a folder for a run: a new one, or one that holds the same experiment."""

import hashlib
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from bnnrun.config import Config
from bnnrun.data.sources.base import OwnDataOptions
from bnnrun.data.splits import Data
from bnnrun.errors import UsageError, some
from bnnrun.files import replacing, require_replaceable, write_json
from bnnrun.fitted import FittedModel
from bnnrun.runs import identity
from bnnrun.runs.folder import OUTPUTS, RunFolder
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.store import save_values
from bnnrun.runs.trained import require_same_data
from bnnrun.runs.whereabouts import describe_files

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """What an update goes on from."""

    model: FittedModel
    digest: str
    notes: list[str]


def claim(
    stack: ExitStack, config: Config, data: Data, reset: bool, resume: RunFolder | None, origin: Origin | None = None
) -> tuple[RunFolder, bool]:
    """Lock the run's folder until `stack` closes, and say whether the run in it is already complete."""
    stored = stored_form(config, fingerprints_of(config, data) | ({"start": origin.digest} if origin else {}))
    folder = resume or RunFolder(Path(config.out) / (config.name or identity.default_name(stored)))
    stack.enter_context(folder.locked())
    if resume is not None:
        require_same_data(folder, data)
    elif reset and folder.holds_run():
        if used := [path for path in config.paths.values() if folder.owns(path)]:
            raise UsageError(
                f"reset=true would remove {used[0]}, which this run is to learn from. Choose another name."
            )
        folder.clear()
    if not folder.holds_run():
        require_replaceable(folder / "plots" / name for name in OUTPUTS["plots"].split())
        write_json(folder / "config.json", stored, claimed=True)
    elif resume is None and (changed := identity.differences(folder.stored_config(), stored)):
        raise UsageError(
            f"{folder} holds a different experiment. What differs: {some(changed, 3)}.\n"
            f"Choose another name, replace it with reset=true, or go on with it: bnnrun resume {folder.quoted}"
        )
    elif resume is None and folder.stored_config() != stored:  # the data may have moved
        write_json(folder / "config.json", stored, claimed=True)
    keep_files(folder, config)
    if not (complete := folder.result().get("status") == "finished"):
        folder.output("plots")
        if origin is not None:
            save_values(folder / "start.pt", origin.model.to_values())
        if (config.update or isinstance(config.dataset, OwnDataOptions)) and not (folder / "rows.pt").exists():
            save_values(folder / "rows.pt", config.record_of(data).to_values())
    return folder, complete


def fingerprints_of(config: Config, data: Data) -> dict[str, str]:
    found = {"data": data.fingerprint, "split": data.split_fingerprint, "source": identity.source_fingerprint()}
    return found | {section: hashlib.sha256(own).hexdigest() for section, own in config.kept_files().items()}


def stored_form(config: Config, fingerprints: dict[str, str]) -> dict[str, Any]:
    return {"format": FORMAT, **config.model_dump(), "fingerprints": fingerprints, "files": describe_files(config)}


def keep_files(folder: RunFolder, config: Config) -> None:
    for section, contents in config.kept_files().items():
        if not (copy := folder.kept_files()[section]).exists():
            with replacing(copy, claimed=True) as file:
                file.write(contents)


def note_changed_source(folder: RunFolder) -> None:
    stored = folder.stored_config()
    if stored["fingerprints"].get("source") != identity.source_fingerprint():
        log.warning("bnnrun's source has changed since this run began; it goes on under the new source.")
        # It is now the work of two sources, and must be pooled with the runs of neither.
        sources = [*str(stored["fingerprints"].get("source")).split("+"), identity.source_fingerprint()]
        stored["fingerprints"]["source"] = "+".join(dict.fromkeys(sources))
        write_json(folder / "config.json", stored, claimed=True)
