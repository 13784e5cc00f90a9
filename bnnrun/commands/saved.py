"""`bnnrun train RUN/config.json`: a saved config in place of the composed one."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from bnnrun.errors import UsageError
from bnnrun.own_code import OwnCode
from bnnrun.runs.folder import DEFAULT_OUT, RunFolder
from bnnrun.runs.trained import kept_file, stored_settings
from bnnrun.runs.whereabouts import located
from bnnrun.training.plan import LEFT_OPEN

NAME = "saved"


def register_saved(path: Path, changed: list[str], trust_code: bool) -> str:
    """Returns the name under which Hydra finds it. `changed` are the keys of the command line."""
    folder = RunFolder(path.parent, path.name)
    config = located(folder, stored_settings(folder))
    if config.update:
        raise UsageError(f"{path} is of an update, which starts from another run's weights. Use bnnrun update.")
    values = config.model_dump()
    values |= {"name": None, "out": str(DEFAULT_OUT), "device": "auto"}
    values["planned"] = [key for key in config.planned if key not in changed]
    if any(key.startswith("dataset.") or key == "trainer.folds" for key in changed):
        for section, _, leaf in (key.partition(".") for key in config.planned):
            values[section][leaf] = LEFT_OPEN[f"{section}.{leaf}"]
    for section, own in config.keeping.items():
        if isinstance(own, OwnCode) and f"{section}.source" not in changed:
            values[section]["source"] = f"{_as_trained(folder, section, own, trust_code)}:{own.own_name}"
    usual: Any = OmegaConf.create((files("bnnrun_conf") / "config.yaml").read_text(encoding="utf-8"))
    of_hydra = [own for own in OmegaConf.to_container(usual.defaults) or () if "hydra/" in str(own)]
    node = {"defaults": ["_self_", *of_hydra], "hydra": usual.hydra, "reset": False, "suggested": {}}
    ConfigStore.instance().store(NAME, node | _literal(values))
    return NAME


def _as_trained(folder: RunFolder, section: str, own: OwnCode, trust_code: bool) -> Path:
    """The user's file where it is unchanged, since it may import its neighbours; else the run's copy."""
    contents = kept_file(folder, section, trust_code)
    return own.file if own.file.is_file() and own.kept() == contents else folder.kept_files()[section].absolute()


def _literal(value: Any) -> Any:
    """A saved text is never an interpolation."""
    if isinstance(value, dict):
        return {key: _literal(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
