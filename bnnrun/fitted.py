"""What training gives, and everything else takes."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bnnrun.arithmetic import available_threads, computing, has_native_bf16, in_bf16
from bnnrun.config import Config
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Split
from bnnrun.devices import CPU, private_randomness, seed_device, stream_seed
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import Likelihood
from bnnrun.methods.base import Method, Problem
from bnnrun.models.frozen import FrozenNetwork
from bnnrun.nn.footprint import Footprint, measuring
from bnnrun.options import parse

# Each copy takes its draws from a stretch of indices of its own, so that no two share their noise.
DRAWS_APART = 100_003


@dataclass(frozen=True)
class HeldOutScores:
    """One entry for each held-out row, from the copy that did not learn it. Any level's limits follow from them."""

    surprise: Tensor  # with several targets, a column for each
    stratum: Tensor
    unit: Tensor
    ahead: Tensor  # whether the row is later than all that its copy learned from


@dataclass(frozen=True)
class Drift:
    """A row's variance grows by `rate` times its horizon; see evaluation/drift.py."""

    rate: float | list[float]  # with several targets, a list
    longest: float  # horizon of a held-out row
    knots: list[Tensor]  # for each copy, times that it learned from


@dataclass(frozen=True)
class Calibration:
    factor: float | list[float]
    evidence: int | None  # independent held-out rows; a run of format 1 kept neither this nor their scores
    slack: float
    scores: HeldOutScores | None
    drift: Drift | None
    added: float | list[float] = 0.0


@dataclass(frozen=True)
class Familiarity:
    """For each copy and each view of an input, a cloud of its training examples; and for each distance, its limit."""

    clouds: list[dict[str, dict[str, Tensor]]]
    limits: dict[str, float]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The posterior is the copies, pooled: one for each fold. A model that is still training has no calibration."""

    config: Config
    schema: Schema
    copies: tuple[Method[Any], ...]
    device: torch.device
    calibration: Calibration | None = None
    familiarity: Familiarity | None = None

    @property
    def likelihood(self) -> Likelihood:
        return self.copies[0].likelihood

    @cached_property
    def preprocess(self) -> nn.Module:
        return self.schema.inputs.preprocessor().to(self.device)

    @cached_property
    def frozen(self) -> FrozenNetwork | None:
        return self.config.model.frozen(self.schema.inputs, self.device)

    def extract(self, images: Tensor) -> Tensor:
        """The frozen backbone's features of preprocessed images."""
        assert self.frozen is not None
        threads = self._threads or available_threads()
        with computing(self.device, math.inf, threads), in_bf16(self.device, self._has_bf16):
            return self.frozen(images)

    def prepared(self, split: Split) -> tuple[Split, Callable[[Tensor], Tensor]]:
        """The examples, and what makes the network's inputs of a batch of them."""
        if self.frozen is None:
            return split, self.preprocess
        known = self.frozen.of(
            split, lambda stored: self.extract(self.preprocess(stored.to(self.device))), self._has_bf16
        )
        return replace(split, source=known), nn.Identity()

    @property
    def footprint(self) -> Footprint:
        """Of one draw for one example."""
        if (copy := self.copies[0]).footprint is None:
            with self.evaluating(), measuring(copy) as footprint:
                shape = self.config.model.input_shape(self.schema.inputs)
                copy.draws(torch.zeros(1, *shape, device=self.device), range(1))
            copy.footprint = footprint
        return copy.footprint

    def computing(self, rows: int) -> AbstractContextManager[None]:
        """The settings that suit passes of so many rows."""
        return computing(self.device, rows * self.footprint.work, self._threads, self.config.model.least_shared_work)

    @property
    def _threads(self) -> int | None:
        return None if self.config.trainer.threads == "auto" else self.config.trainer.threads

    @property
    def _has_bf16(self) -> bool:
        """Hardware without it would take far longer to differ by rounding alone."""
        return self.config.trainer.precision == "bf16" and has_native_bf16(self.device)

    @property
    def predicts_in_bf16(self) -> bool:
        """Of the network that learns. A head is too small to gain."""
        return self._has_bf16 and self.frozen is None and not self.likelihood.needs_float32

    def in_float32(self) -> "FittedModel":
        """Its predictions are then the same on all hardware, and in an exported file."""
        return replace(self, config=self.config.with_trainer(precision="fp32"))

    def in_own_precision(self) -> AbstractContextManager[Any]:
        return in_bf16(self.device, self.predicts_in_bf16)

    def only(self, copy: int) -> "FittedModel":
        """One copy alone, for the rows that it held out."""
        familiarity = self.familiarity and replace(self.familiarity, clouds=[self.familiarity.clouds[copy]])
        if (calibration := self.calibration) and (drift := calibration.drift):
            calibration = replace(calibration, drift=replace(drift, knots=[drift.knots[copy]]))
        return replace(self, copies=(self.copies[copy],), calibration=calibration, familiarity=familiarity)

    def draw_indices(self, n: int | None = None) -> list[range]:
        """For each copy, `n` draws from each of its components; by default, `trainer.draws` or a few more in all."""
        components = self.copies[0].components
        n = n or math.ceil(self.config.trainer.draws / (components * len(self.copies)))
        count = components * (n if self.copies[0].random_draws else 1)
        starts = (copy * components * DRAWS_APART for copy in range(len(self.copies)))
        return [range(start, start + count) for start in starts]

    def draw_count(self, n: int | None = None) -> int:
        return sum(map(len, self.draw_indices(n)))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Leaves the copies' modes and the caller's random state as they were."""
        modes = [copy.training for copy in self.copies]
        for copy in self.copies:
            copy.eval()
        try:
            with torch.no_grad(), private_randomness(self.device):
                yield
        finally:
            for copy, mode in zip(self.copies, modes, strict=True):
                copy.train(mode)

    def to_values(self) -> dict[str, Any]:
        """Tensors and plain values. With the config, they are the whole model."""
        return {
            "schema": self.schema.model_dump(),
            "posterior": [{"train_size": copy.train_size, "state": copy.state_dict()} for copy in self.copies],
            "calibration": self.calibration and asdict(self.calibration),
            "familiarity": self.familiarity and vars(self.familiarity),
        }

    @classmethod
    def from_values(cls, values: dict[str, Any], config: Config, device: torch.device = CPU) -> "FittedModel":
        schema = stored_schema(values)
        copies = tuple(
            new_copy(config, schema, copy["train_size"], device, state=copy["state"]) for copy in values["posterior"]
        )
        if calibration := values["calibration"]:
            scores = calibration["scores"] and HeldOutScores(**calibration["scores"])
            drift = calibration["drift"] and Drift(**calibration["drift"])
            calibration = Calibration(**calibration | {"scores": scores, "drift": drift})
        familiarity = values["familiarity"] and Familiarity(**values["familiarity"])
        return cls(config, schema, copies, device, calibration, familiarity)

    def __reduce__(self) -> tuple[Any, ...]:
        """A user's own classes cannot be pickled, so the pickle carries their source, as it does a backbone."""
        return FittedModel.from_values, (self.to_values(), self.config.with_kept(self.config.kept_files()), self.device)


def stored_schema(values: dict[str, Any]) -> Schema:
    return parse(Schema, values["schema"], "checkpoint.pt: schema")


def fold_seed(config: Config, fold: int) -> int:
    return config.seed if fold == 0 else stream_seed(config.seed, "fold", fold)


def new_copy(
    config: Config,
    schema: Schema,
    train_size: int,
    device: torch.device,
    fold: int = 0,
    state: dict[str, Tensor] | None = None,
) -> Method[Any]:
    """The method for one fold: at its start, or in a stored `state`."""
    likelihood = config.new_likelihood(schema.target)
    problem = Problem(lambda: config.model.build_for(schema.inputs, likelihood.outputs), likelihood, train_size)
    with private_randomness(CPU):
        seed_device(CPU, stream_seed(fold_seed(config, fold), "init"))
        method = config.method.build(problem).to(device)
    if state is not None:
        try:
            method.load_state_dict(state)
        except (RuntimeError, TypeError):
            raise UsageError(
                "checkpoint.pt does not fit the network in config.json. Was one of them replaced?"
            ) from None
    return method
