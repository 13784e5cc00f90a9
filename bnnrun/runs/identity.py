"""What makes two runs the same experiment."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

# These say where and how a run is carried out, or how much it logs, and not what it computes.
# Files count by their contents, which have fingerprints.
INCIDENTAL = {
    "format",
    "name",
    "out",
    "device",
    "files",
    "planned",
    "update.of",
    "update.additions",
    "dataset.root",
    "dataset.path",
    "dataset.val_path",
    "dataset.test_path",
    "dataset.memory_gb",
    "trainer.processes",
    "trainer.threads",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.log_every",
    "trainer.tensorboard",
}
FINGERPRINTS = {
    "fingerprints.data": "the data",
    "fingerprints.model": "the model's file",
    "fingerprints.method": "the method's file",
    "fingerprints.start": "the run that is updated",
    "fingerprints.split": "the split",
    "fingerprints.source": "bnnrun's source",
}


@cache
def source_fingerprint() -> str:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update((package / name).read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def defining(stored: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The part of a config.json that defines the experiment, under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in stored.items():
        if (name := f"{prefix}{key}") not in INCIDENTAL:
            flat |= defining(value, f"{name}.") if isinstance(value, dict) else {name: value}
    for key in flat.keys() & {"model.source", "method.source"}:  # one file may hold several
        flat[key] = flat[key].rpartition(":")[2]
    if "model.backbone" in flat:
        flat["model.backbone"] = Path(flat["model.backbone"]).name
    return flat


def default_name(stored: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(defining(stored), sort_keys=True).encode()).hexdigest()
    names = "-".join(stored[section]["name"] for section in ("method", "model", "dataset"))
    return f"{names}-seed{stored['seed']}-{digest[:8]}"


def differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    old, new = defining(there), defining(here)
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [FINGERPRINTS.get(key, f"{key} ({old.get(key)} there, {new.get(key)} here)") for key in changed]
