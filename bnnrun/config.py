"""The typed config of a run. Default values live in conf/."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny

from bnnrun.data.schema import Schema, Target
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.splits import Data
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import Likelihood, LikelihoodOptions
from bnnrun.likelihoods.several import several_likelihood
from bnnrun.methods.base import MethodOptions
from bnnrun.models.base import ModelOptions
from bnnrun.options import Count, FilePath, Positive, Section, Seed, parse, parse_plugin


class TrainerOptions(Section):
    epochs: Count | None
    batch_size: Count | None
    budget: Count | None
    max_steps: Count | None
    accumulate: Count
    draws: Count
    mirror: bool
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

    def load_data(self, schema: Schema | None = None) -> Data:
        folds = self.trainer.folds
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
    for key in ("method", "model", "dataset", "likelihood", "trainer"):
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
