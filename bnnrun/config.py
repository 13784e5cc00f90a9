"""The typed config of a run. Default values live in conf/."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny

from bnnrun.data.record import Record
from bnnrun.data.schema import Schema, Target
from bnnrun.data.sources.base import DatasetOptions, OwnDataOptions
from bnnrun.data.splits import Data
from bnnrun.data.updates import Update, addition_key
from bnnrun.errors import UsageError, suggest
from bnnrun.likelihoods.base import Likelihood, LikelihoodOptions
from bnnrun.likelihoods.several import several_likelihood
from bnnrun.methods.base import MethodOptions
from bnnrun.models.base import ModelOptions
from bnnrun.options import Count, FilePath, Positive, Section, Seed, parse, parse_plugin
from bnnrun.own_code import Keeping, blaming

SECTIONS = ("method", "model", "dataset", "likelihood", "trainer")


class TrainerOptions(Section):
    epochs: Count | None
    batch_size: Count | None
    budget: Count | None
    max_steps: Count | None
    accumulate: Count
    draws: Count
    mirror: bool
    replay: Annotated[int, Field(ge=0)]
    folds: Annotated[int, Field(ge=1, le=100)] | Literal["auto"]
    keep_best: bool
    checks: Count | None
    average: Annotated[float, Field(gt=0, le=1)] | None
    patience: Count | Literal["auto"] | None
    precision: Literal["auto", "fp32", "bf16", "bf16-training"]
    threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"]
    compile: bool
    processes: Annotated[int, Field(ge=1, le=64)]
    checkpoint_every: Count | None
    checkpoint_minutes: Positive
    log_every: Count
    tensorboard: bool


class Config(Section):
    method: SerializeAsAny[MethodOptions]
    model: SerializeAsAny[ModelOptions]
    dataset: SerializeAsAny[DatasetOptions]
    likelihood: SerializeAsAny[LikelihoodOptions]
    trainer: TrainerOptions
    recipe: str | None
    seed: Seed
    name: Annotated[str, Field(min_length=1, max_length=200)] | None
    out: FilePath
    device: str
    planned: list[str] = []  # the settings that followed the data
    update: Update | None = None
    _record: Record | None = None

    @property
    def keeping(self) -> dict[str, Keeping]:
        return {"model": self.model, "method": self.method}

    def kept_files(self) -> dict[str, bytes]:
        """Of each section that has one."""
        return {name: contents for name, own in self.keeping.items() if (contents := own.kept()) is not None}

    def with_kept(self, files: dict[str, bytes]) -> "Config":
        return self.model_copy(update={name: self.keeping[name].with_kept(own) for name, own in files.items()})

    def in_trial(self) -> AbstractContextManager[None]:
        """Within it, an error of the user's own code becomes a short message."""
        return blaming(self.keeping.values(), f"This was in a trial step of method={self.method.name}.")

    def with_record(self, record: Record) -> "Config":
        copy = self.model_copy()
        copy._record = record
        return copy

    def record_of(self, data: Data) -> Record:
        baseline = self.new_likelihood(data.schema.target).baseline(data.train.y)
        return (
            replace(self._record, baseline=baseline)
            if self._record
            else Record.of(data, baseline, self.dataset.has_copies)
        )

    @property
    def paths(self) -> dict[str, Path]:
        """The user's own files and folders, under their keys."""
        additions = enumerate(self.update.additions if self.update else ())
        return self.dataset.paths | {addition_key(index): Path(own.path) for index, own in additions if own.path}

    def with_paths(self, paths: dict[str, str]) -> "Config":
        changes: dict[str, Any] = {
            "dataset": self.dataset.model_copy(update={key: paths[key] for key in self.dataset.paths})
        }
        if self.update:
            additions = enumerate(self.update.additions)
            moved = [own.model_copy(update={"path": paths.get(addition_key(index))}) for index, own in additions]
            changes["update"] = self.update.model_copy(update={"additions": moved})
        return self.model_copy(update=changes)

    def without_rows(self) -> "Config":
        """Those that came from Python."""
        changes: dict[str, Any] = {}
        if isinstance(self.dataset, OwnDataOptions):
            changes["dataset"] = self.dataset.holding(None)
        if self.update:
            emptied = [own.holding(None) for own in self.update.additions]
            changes["update"] = self.update.model_copy(update={"additions": emptied})
        return self.model_copy(update=changes)

    def overridden(self, settings: dict[str, Any]) -> "Config":
        """By values under dotted keys. The sections that no key names stay the same objects."""
        values = self.model_dump()
        for key, value in settings.items():
            section, _, leaf = key.rpartition(".")
            if not isinstance(owner := values.get(section) if section else values, dict):
                raise UsageError(f"unknown key {key}. {suggest(section, SECTIONS)}")
            owner[leaf] = value
        checked, planned = parse_config(values), [key for key in self.planned if key not in settings]
        named = {name: getattr(checked, name) for key in settings if (name := key.partition(".")[0])}
        kept = {name: own._kept for name, own in self.keeping.items() if own._kept is not None}
        return self.model_copy(update=named | {"planned": planned}).with_kept(kept)

    def load_data(self, schema: Schema | None = None) -> Data:
        folds = self.trainer.folds
        if self.update:
            assert self._record is not None and folds != "auto"
            return self.update.load(self.dataset, self._record, folds)
        dataset = self.dataset if schema else self.dataset.for_side(self.model.own_side)
        data = dataset.load(None if folds == "auto" else folds, schema)
        return data if schema else replace(data, schema=self.model.completed(data.schema, data.train))

    def settled_likelihood(self, target: Target) -> LikelihoodOptions:
        """Several targets may each suit another, so there the choice stays with the schema."""
        return self.likelihood if target.several else self.likelihood.settled(target, self.method.usual_noise)

    def new_likelihood(self, target: Target) -> Likelihood:
        options = self.settled_likelihood(target)
        return several_likelihood(options, target) if target.several else options.build(target)

    def with_trainer(self, **changes: Any) -> "Config":
        trainer = parse(TrainerOptions, self.trainer.model_dump() | changes, "trainer")
        return self.model_copy(update={"trainer": trainer})


def parse_config(values: dict[str, Any]) -> Config:
    for key in SECTIONS:
        if not isinstance(values.get(key), dict):
            raise UsageError(f"the config has no {key} section.")
    method, model, dataset, likelihood = (values[key] for key in ("method", "model", "dataset", "likelihood"))
    sections = {
        "method": parse_plugin("bnnrun.methods", method.get("name"), method, "method"),
        "model": parse_plugin("bnnrun.models", model.get("name"), model, "model"),
        "dataset": parse_plugin("bnnrun.data.sources", dataset.get("kind"), dataset, "dataset"),
        "likelihood": parse_plugin("bnnrun.likelihoods", likelihood.get("name"), likelihood, "likelihood"),
        "trainer": parse(TrainerOptions, values["trainer"], "trainer"),
    }
    return parse(Config, values | sections)
