"""The one prediction path: raw input → optional noise → preprocessing → draws → running summary."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bnnrun.config import Config
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Split
from bnnrun.devices import CPU, private_randomness, seed_device, stream_seed
from bnnrun.errors import RunFailed
from bnnrun.evaluation.noise import Corruption
from bnnrun.likelihoods.base import Likelihood, Metrics, Summary
from bnnrun.likelihoods.categorical import Categorical
from bnnrun.likelihoods.gaussian import Gaussian
from bnnrun.methods.base import Method, Problem
from bnnrun.ranks import ALONE, Ranks

# A pass takes as many rows as hold this many input numbers: 128 CIFAR images, or eight times that on a GPU.
NUMBERS_PER_PASS = 128 * 3 * 32 * 32
MOST_ROWS_PER_PASS = 4096
# Quantiles need all the draws of a row at once, so with many draws a batch takes fewer rows.
MOST_DRAWN_ROWS = 2**19


class Predictor:
    """A method together with the preprocessing and calibration that its outputs need."""

    def __init__(self, config: Config, schema: Schema, train_size: int, device: torch.device) -> None:
        self.schema, self.device = schema, device
        self.likelihood = _likelihood(config, schema)
        self.preprocess = schema.inputs.preprocessor().to(device)
        shape = schema.inputs.shape
        problem = Problem(lambda: config.model.build(shape, self.likelihood.outputs), self.likelihood, train_size)
        with private_randomness(CPU):
            seed_device(CPU, stream_seed(config.seed, "init"))
            self.method: Method[Any] = config.method.build(problem).to(device)
        self.calibration: float | None = None
        self.default_n = math.ceil(config.trainer.draws / self.method.components)
        rows = min(max(NUMBERS_PER_PASS // math.prod(shape), 4), MOST_ROWS_PER_PASS)
        self.batch_size = rows * (1 if device.type == "cpu" else 8)
        self.ranks: Ranks = ALONE
        self.on_progress: Callable[[int], object] = lambda rows: None

    def draw_count(self, n: int | None = None) -> int:
        """The total for `n` draws from each component."""
        return self.method.components * ((n or self.default_n) if self.method.random_draws else 1)

    def summarize(self, split: Split, n: int | None = None, corruption: Corruption | None = None) -> Summary:
        """The calibrated prediction for each example; its targets are not looked at."""
        return self._summaries(split, n, corruption, [self.calibration or 1.0], scored=False)[0]

    def score(self, split: Split, n: int | None = None, corruption: Corruption | None = None) -> Summary:
        """`summarize`, with each example's scores against its target."""
        return self._summaries(split, n, corruption, [self.calibration or 1.0], scored=True)[0]

    def score_both_ways(self, split: Split, n: int | None = None) -> tuple[Summary, Summary | None]:
        """With and, if there is one, without the calibration, from the same draws."""
        if self.calibration is None:
            return self.score(split, n), None
        calibrated, uncalibrated = self._summaries(split, n, None, [self.calibration, 1.0], scored=True)
        return calibrated, uncalibrated

    def metrics(self, summary: Summary, split: Split) -> Metrics:
        means = {f"{kind}_mean": summary[kind].mean().item() for kind in ("total", "aleatoric", "epistemic")}
        return self.likelihood.metrics(summary, split.y) | means

    def outputs(self, split: Split, n: int | None = None) -> Tensor:
        """Every draw's raw outputs, draws × examples × outputs. For small splits only."""
        with self.evaluating():
            parts = [torch.cat(list(self._draws(x, n))) for x, _ in self.batches(split)]
        return torch.cat([part for own in self.ranks.gather(parts) for part in own], dim=1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.method.training
        self.method.eval()
        try:
            with torch.no_grad(), private_randomness(self.device):
                yield
        finally:
            self.method.train(was_training)

    def batches(
        self, split: Split, corruption: Corruption | None = None, draws: int = 1
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """This rank's share of the split, as network inputs and targets."""
        own = split.select(self.ranks.share(len(split)))
        size = min(self.batch_size, max(MOST_DRAWN_ROWS // draws, 1))
        for start in range(0, len(own), size):
            index = slice(start, start + size)
            raw = own.raw(index).to(self.device)
            x = self.preprocess(raw) if corruption is None else corruption(raw, self.preprocess)
            yield own.arranged(x, index), own.y[index]

    def _draws(self, x: Tensor, n: int | None) -> Iterator[Tensor]:
        count, together = self.draw_count(n), max(self.batch_size // len(x), 1)
        for first in range(0, count, together):
            draws = self.method.draws(x, range(first, min(first + together, count))).cpu()
            if not draws.isfinite().all():
                raise RunFailed("the network's predictions are not finite: training has diverged.")
            yield draws

    def _summaries(
        self, split: Split, n: int | None, corruption: Corruption | None, calibrations: Sequence[float], scored: bool
    ) -> list[Summary]:
        parts = []
        with self.evaluating():
            for x, y in self.batches(split, corruption, self.draw_count(n)):
                accumulators = [self.likelihood.accumulator(calibration) for calibration in calibrations]
                for draws in self._draws(x, n):
                    for accumulator in accumulators:
                        accumulator.add(draws)
                parts.append([accumulator.summary(y if scored else None) for accumulator in accumulators])
                self.on_progress(len(x) * self.ranks.count)
        parts = [part for own in self.ranks.gather(parts) for part in own]
        return [
            {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
            for batches in zip(*parts, strict=True)
        ]


def _likelihood(config: Config, schema: Schema) -> Likelihood:
    target = schema.target
    if target.classes is None:
        return Gaussian(target.mean, target.std, config.likelihood.noise)
    return Categorical(len(target.classes))
