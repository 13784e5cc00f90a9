"""Hydra composes each job's config, and bnnrun owns everything else."""

import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bnnrun.commands.overrides import Arguments, choices, read_arguments
from bnnrun.console import show_messages
from bnnrun.errors import UsageError, first_line, suggest

if TYPE_CHECKING:
    from bnnrun.config import Config

_COMPOSING = threading.Lock()
OmegaConf.register_new_resolver("if", lambda holds, then, otherwise: then if holds else otherwise, replace=True)


def run_hydra(job: Callable[[DictConfig], Any], arguments: Arguments) -> None:
    argv = ["bnnrun train", *arguments.overrides, *arguments.flags]
    # Hydra reads sys.argv alone, and would turn every exception into its own exit status 1.
    with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        try:
            hydra.main("pkg://bnnrun_conf", arguments.config_name, version_base="1.3")(job)()
        except (HydraException, OmegaConfBaseException) as error:
            raise UsageError(_explain(error, arguments)) from None


def chosen_recipe() -> str | None:
    """Of the job that Hydra is running."""
    runtime = HydraConfig.get().runtime
    folders = [Path(source.path) for source in runtime.config_sources if source.provider == "command-line"]
    name = runtime.choices.get("recipe")
    return name if name != "none" and any(name in choices("recipe", own) for own in (None, *folders)) else None


def job_settings(composed: DictConfig, recipe: str | None) -> tuple["Config", bool]:
    """The checked config of a job, and whether to start it over."""
    show_messages()
    config, reset = _checked(composed, recipe)
    # A job that the scheduler starts again must go on, whatever its command line says.
    restarts = (os.environ.get(name, "0") for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"))
    return config, reset and all(count == "0" for count in restarts)


def compose_config(words: list[str]) -> "Config":
    """The config that `bnnrun train` would make of these words."""
    arguments = read_arguments(words)
    # Hydra has one state for the process, which may be that of the caller's own application.
    with _COMPOSING, patch.dict(Singleton._instances):
        Singleton._instances.pop(GlobalHydra, None)
        try:
            with hydra.initialize_config_module("bnnrun_conf", version_base="1.3"):
                return _checked(hydra.compose("config", arguments.overrides), None)[0]
        except (HydraException, OmegaConfBaseException) as error:
            raise UsageError(_explain(error, arguments)) from None


def _checked(composed: DictConfig, recipe: str | None) -> tuple["Config", bool]:
    from bnnrun.config import parse_config

    try:
        values: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UsageError(f"{error.full_key}: {first_line(error)}") from None
    values.pop("suggested")
    reset = values.pop("reset", False)
    if not isinstance(reset, bool):
        raise UsageError(f"reset={reset}: the value should be true or false.")
    return parse_config({"recipe": recipe} | values), reset


def _explain(error: Exception, arguments: Arguments) -> str:
    """Hydra's own advice for a misspelt key is to add a +, which would only hide the mistake."""
    text = str(error)
    if match := re.search(r"Could not override '([^']+)'", text):
        key = match[1]
        parent, _, leaf = key.rpartition(".")
        groups = [
            word for word in arguments.overrides if re.fullmatch(r"(method|model|dataset|likelihood)=[\w-]+", word)
        ]
        with hydra.initialize_config_module("bnnrun_conf", version_base="1.3"):
            section = OmegaConf.select(hydra.compose(arguments.config_name, groups), parent)
        if parent == "method" and OmegaConf.select(section, "name") == "custom":
            return f"to pass your method a keyword, write +{key}=..."
        known = [str(name) for name in section] if isinstance(section, DictConfig) else []
        return f"unknown key {key}. {suggest(leaf, known) if known else 'See: bnnrun train --help'}"
    if match := re.search(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} lists several values. Add -m to run one job for each."
    if match := re.search(r"Could not find 'hydra/launcher/(joblib|submitit)", text):
        return f"that launcher is not installed: pip install hydra-{match[1]}-launcher"
    if override := getattr(error, "override", None):
        return f"cannot read {override}: {first_line(error)}"
    return first_line(error)
