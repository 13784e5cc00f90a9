"""The base of every config section, and the look-up of methods, models, datasets and likelihoods by name."""

import importlib
import os
import pkgutil
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from bnnrun.errors import UsageError, suggest

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# Stored absolute, so that a run finds its data from any working directory. Links are kept as named.
FilePath = Annotated[
    Text,
    AfterValidator(lambda path: os.path.normpath(Path(path).expanduser().absolute())),
]


class Section(BaseModel):
    """Plain values, checked: no unknown key, no NaN, no silent conversion."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True, frozen=True)


S = TypeVar("S", bound=Section)


def parse(section: type[S], values: Any, prefix: str = "") -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), UsageError):
        raise cause
    name = str(problem["loc"][0]) if problem["loc"] else ""
    key = f"{prefix}.{name}".strip(".")
    if problem["type"] == "extra_forbidden":
        raise UsageError(f"unknown key {key}. {suggest(name, section.model_fields)}")
    if problem["type"] == "missing" or problem["input"] is None:
        raise UsageError(f"{key} needs a value: add {key}=...")
    raise UsageError(f"{key}={problem['input']}: {problem['msg'].replace('Input', 'the value', 1)}.")


def parse_plugin(package: str, name: object, values: Any, prefix: str) -> Any:
    """Check `values` against the `Options` of the file `name` in `package`.

    Only bnnrun's own files can be named, so a config from someone else cannot import anything.
    """
    files = [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]

    def options_of(file: object) -> Any:
        return getattr(importlib.import_module(f"{package}.{file}"), "Options", None) if file in files else None

    if (options := options_of(name)) is None:
        raise UsageError(f"unknown {prefix} {name!r}. {suggest(str(name), filter(options_of, files))}")
    return parse(options, values, prefix)
