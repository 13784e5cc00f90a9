"""From the words after `bnnrun train` to the arguments that Hydra needs."""

import os
import re
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from bnnrun.errors import UsageError, first_line, suggest
from bnnrun.lists import listed, unquoted

GROUPS = ("method", "model", "dataset")
# Users' own text, which Hydra's grammar would refuse (~, =, brackets, accents) or change (2024_01 into 202401).
TEXT_KEYS = {"name", "out", "device", "model.source", "method.source", "model.backbone"}
TEXT_KEYS |= {
    f"dataset.{key}" for key in ("root", "path", "val_path", "test_path", "target", "time", "encoding", "sheet")
}
# Lists of such text, written a,b or [a,b].
LIST_KEYS = {f"dataset.{key}" for key in ("group", "drop", "categorical", "numeric", "missing")}
SETTING = re.compile(r"(?P<sign>[+~]*)(?P<key>[^-=][^=]*)=(?P<value>.*)", re.DOTALL)
FLAGS_WITH_VALUE = {"--cfg", "-c", "--package", "-p", "--config-dir", "-cd", "--info", "-i"}
FLAGS = {"--multirun", "-m", "--help", "-h", "--hydra-help", "--resolve"} | FLAGS_WITH_VALUE


@dataclass(frozen=True)
class Arguments:
    flags: list[str]
    overrides: list[str]
    given: dict[str, str]  # as typed
    config_name: str = "config"

    @property
    def is_sweep(self) -> bool:
        return "-m" in self.flags or "--multirun" in self.flags

    @property
    def config_dir(self) -> Path | None:
        words = [part for flag in self.flags for part in flag.split("=", 1)]
        return next((Path(value) for flag, value in pairwise(words) if flag in ("--config-dir", "-cd")), None)


def choices(group: str, folder: Path | None = None) -> list[str]:
    """The built-in ones, or those in a user's `--config-dir`."""
    home = files("bnnrun_conf") / group if folder is None else folder / group
    names = [file.name for file in home.iterdir()] if home.is_dir() else []
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def read_arguments(words: list[str], is_saved: bool = False) -> Arguments:
    """A saved config has no groups to choose from."""
    flags: list[str] = []
    settings = []
    for word in words:
        if match := SETTING.fullmatch(word):
            settings.append(match)
        elif word.partition("=")[0] in FLAGS or (flags and flags[-1] in FLAGS_WITH_VALUE):
            flags.append(word)
        else:
            raise UsageError(f"cannot read {word!r}: settings are written KEY=VALUE. See: bnnrun train --help")
    given = {match["key"]: match["value"] for match in settings}
    arguments = Arguments(flags, [], given)
    if given.pop("hydra.mode", "").upper() == "MULTIRUN":
        flags.append("-m")
    _check_choices(given, arguments.config_dir)
    for match in settings:
        key, value = match["key"], match["value"]
        if key in TEXT_KEYS and value != "null":
            is_whole = value[:1] in ("'", '"') or key == "dataset.target"  # whose commas list several targets
            several = arguments.is_sweep and not Path(value).exists() and not is_whole
            value = ",".join(map(quoted, value.split(",") if several else [value]))
        elif key in LIST_KEYS:
            value = f"[{','.join(map(quoted, listed(value)))}]"
        arguments.overrides.append(f"{match['sign']}{key}={value}")
    if is_saved:
        if groups := given.keys() & {*GROUPS, "likelihood", "pairing", "recipe"}:
            raise UsageError(f"a saved config has its {min(groups)} already. To choose another, leave the file out.")
        return arguments
    arguments.overrides.extend(_implied_by_recipe(given))
    if not any(word.startswith("model=") for word in arguments.overrides):
        if _has_rows(given):
            arguments.overrides.insert(0, "model=tabular")
        elif given.get("dataset") == "images":
            # Settings that only mlp has say which model is meant.
            is_mlp = given.keys() & {"model.hidden", "model.layers", "model.init"}
            arguments.overrides.insert(0, "model=mlp" if is_mlp else "model=pretrained")
    return arguments


def plain_settings(words: list[str]) -> dict[str, Any]:
    """KEY=VALUE, for a config that is already composed."""
    settings: dict[str, Any] = {}
    for word in words:
        if not (match := SETTING.fullmatch(word)):
            raise UsageError(f"cannot read {word!r}: settings are written KEY=VALUE.")
        key, value = match["key"], match["value"]
        if key in LIST_KEYS:
            settings[key] = list(map(unquoted, listed(value)))
        elif key in TEXT_KEYS and value != "null":
            settings[key] = unquoted(value)
        else:
            try:
                settings[key] = OverridesParser.create().parse_override(f"{key}={value}").value()
            except HydraException as error:
                raise UsageError(f"cannot read {word}: {first_line(error)}") from None
    return settings


def quoted(text: str) -> str:
    if unquoted(text) != text:
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _has_rows(given: dict[str, str]) -> bool:
    """Hydra chooses the model before any data is read, and an .npz file may hold rows or images."""
    if given.get("dataset") != "arrays":
        return given.get("dataset") == "table"
    from bnnrun.data.arrays import Arrays

    text = given.get("dataset.path", "")
    named = (Path(unquoted(own)).expanduser() for own in (text, *listed(text)))
    return {Arrays(path).dimensions("x_train") <= 2 for path in named if os.path.isfile(path)} == {True}  # noqa: PTH113


def _check_choices(given: dict[str, str], folder: Path | None) -> None:
    """Hydra would take a misspelt recipe in silence, because the group is optional, and prefers its built-in files."""
    if folder is not None and not folder.is_dir():
        raise UsageError(f"--config-dir {folder}: there is no such folder.")
    for group in (*GROUPS, "likelihood", "pairing", "recipe"):
        built_in, own = choices(group), choices(group, folder) if folder else []
        if hidden := sorted(set(own) & set(built_in)):
            raise UsageError(f"{folder}/{group}/{hidden[0]}.yaml has a built-in name, and would be ignored. Rename it.")
        if group in given and "(" not in given[group]:
            for name in given[group].split(","):
                if name not in built_in + own:
                    raise UsageError(f"unknown {group} {name!r}. {suggest(name, own + built_in)}")


def _implied_by_recipe(given: dict[str, str]) -> list[str]:
    """A recipe is called METHOD_MODEL_DATASET[_VARIANT], and naming it chooses those three."""
    named = [name.split("_") for name in given.get("recipe", "").split(",") if name.count("_") >= 2]
    implied = []
    for position, group in enumerate(GROUPS):
        values = {parts[position] for parts in named}
        if len(values) > 1 and group not in given:
            raise UsageError(f"these recipes are for different values of {group}. Sweep them one {group} at a time.")
        if group not in given:
            implied += [f"{group}={value}" for value in values]
        elif group == "method" and values and values != set(given[group].split(",")):
            raise UsageError(f"recipe={given['recipe']} is not for method={given[group]}. Leave one of them out.")
    return implied
