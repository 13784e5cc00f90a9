"""What all likelihoods of a number share: its intervals, columns and metrics."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor
from torch.special import ndtri

from bnnrun.data.schema import Target
from bnnrun.errors import UsageError, some
from bnnrun.likelihoods.base import (
    USUAL_LEVEL,
    Columns,
    Coverage,
    Level,
    Likelihood,
    Loss,
    Metrics,
    Predictive,
    Summary,
)

SMALLEST_TAIL = 1e-300
# In standardised units. It keeps the loss bounded where a network can fit its data exactly.
SMALLEST_NOISE = 1e-3
# An interval that ends on a common value covers more than its level. Some rows must not pay for that without limit.
MOST_TRIMMED_BY_TIES = 1.5
HEAVY_KURTOSIS = 20  # past it, a row or two make a batch's squared error, and the mean's term fades
GOLDEN = (math.sqrt(5) - 1) / 2
LATTICE = 377  # points; a Fibonacci number spreads them most evenly
ROWS_AT_ONCE = 512
Bounds = tuple[float, float]


class NumberPredictive(Predictive):
    bounds: Bounds
    most_trimmed: ClassVar[float] = math.inf  # how many times its share a tail may become on held-out rows' word

    @abstractmethod
    def chances(self, y: Tensor) -> tuple[Tensor, Tensor | float, Tensor]:
        """Of a smaller target, of this very one, and of a larger. Each keeps its digits far out in its tail."""

    @abstractmethod
    def interval(self, tails: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Which leaves out so much below and so much above."""

    @abstractmethod
    def variances(self) -> tuple[Tensor, Tensor]:
        """Aleatoric and epistemic."""

    @abstractmethod
    def at(self, pick: Tensor, normal: Tensor, rows: slice = slice(None)) -> Tensor:
        """Rows × samples, from uniform numbers that pick a draw and its component, and from standard normal ones."""

    def sample(self, count: int, generator: Generator, pick: Tensor | None = None) -> Tensor:
        shape = (len(self.mean), count)
        pick = torch.rand(shape, generator=generator, dtype=torch.float64) if pick is None else pick
        values = self.at(pick, torch.randn(shape, generator=generator, dtype=torch.float64)).T
        return values.clamp(*self.bounds)

    def crps(self, y: Tensor) -> Tensor:
        """Of a lattice of samples, which is within about a percent."""
        steps = torch.arange(LATTICE, dtype=torch.float64)
        levels, scores = (steps + 0.5) / LATTICE, []
        for start in range(0, len(y), ROWS_AT_ONCE):
            truth = y[rows := slice(start, start + ROWS_AT_ONCE)]
            pick, normal = (own.expand(len(truth), -1) for own in ((steps + 0.5) * GOLDEN % 1, ndtri(levels)))
            errors = torch.from_numpy(np.sort((self.at(pick, normal, rows) - truth).numpy()))
            scores.append(errors.abs().mean(1) - errors @ (2 * levels - 1) / LATTICE)
        return torch.cat(scores)

    def errors(self, y: Tensor) -> Tensor:
        return (y[:, 0] - self.mean) / torch.add(*self.variances()).sqrt().clamp(min=SMALLEST_TAIL)

    def surprise(self, y: Tensor) -> Tensor:
        """The log-odds of a smaller target. Of a value with a chance of its own, the part nearest the median counts."""
        below, own, above = self.chances(y)
        return _log_odds(below, above + own).clamp(min=0) + _log_odds(below + own, above).clamp(max=0)

    def summary(self, levels: Sequence[Level]) -> Summary:
        aleatoric, epistemic = self.variances()
        summary = {"prediction": self.mean}
        for level in levels:
            own = (1 - level.share) / 2
            tails = [own] * 2 if level.limits is None else _tails(level.limits)
            ends = self.interval([min(tail, own * (self.most_trimmed if level.assured else 1)) for tail in tails])
            summary |= {name: ends[side] for name, side in _ends(level).items()}
        summary = {name: values.clamp(*self.bounds) for name, values in summary.items()}
        return summary | {"total": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}

    def scores(self, y: Tensor) -> Summary:
        return super().scores(y) | {"crps": self.crps(y)}


class NumberLikelihood(Likelihood):
    task = "regression"
    uncertainty_unit = "variance"
    headline = {
        "rmse": "RMSE",
        "r2": "R²",
        "coverage95": "95% interval covers",
        "width95": "95% interval's width",
        "nll": "NLL",
    }
    plots = ("predictions",)
    loss = "mse"
    calibration_metric = "coverage95"
    is_number = True
    needs_float32 = True
    baseline_name = "the training rows' mean"
    subject = "a number"
    meanings = {
        "rmse": "the size of a typical error",
        "r2": "the share of the variation that is explained; 1 is perfect",
        "coverage95": "how often the truth lies in the interval",
        "width95": "how wide the interval is, on average",
        "nll": "how surprising the truth is; lower is better",
    }
    explained = "R²"
    name: ClassVar[str]
    purpose: ClassVar[str]
    encoded_width = 1

    def __init__(self, target: Target, mean_weight: float = 0.0, damping: float = 0.0) -> None:
        super().__init__(target)
        self.mean_weight, self.damping = mean_weight * min(HEAVY_KURTOSIS / target.kurtosis, 1) ** 3, damping
        lowest, highest = target.lowest, target.highest
        self.bounds = (-math.inf if lowest is None else lowest, math.inf if highest is None else highest)

    def purpose_in_words(self) -> str:
        names = some(part.name for part in self.target.parts)
        return f"{names}, with an interval that should hold the truth 95% of the time"

    def description(self) -> list[str]:
        below = "" if self.target.highest is None else f"; never above {self.target.highest:g}"
        return [f"Likelihood of {self.target.name}: {self.name}, for {self.purpose}{below}"]

    @abstractmethod
    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss: ...

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return self.training_loss(outputs, encoded).nll

    def damped(self, means: Tensor, stds: Tensor) -> Tensor:
        """The same means, with less gradient where the noise is small. There it would throw plain steps out."""
        return means.detach().lerp(means, stds.detach().clamp(max=1) ** self.damping) if self.damping else means

    def with_mean_term(self, nll: Tensor, errors: Tensor, variances: Tensor) -> Loss:
        """NLL alone neglects the rows that it finds noisy, and those are where most of the squared error lies.

        The term is the NLL that the mean would have under one noise level for the whole batch.
        """
        squares = errors.square().mean()
        return Loss(nll + self.mean_weight * squares / (squares + variances.mean() + 1e-20).detach(), nll)

    def epoch_score(self, calibrated_nll: float, draws: Tensor, y: Tensor) -> float:
        rmse = (self.predictive(draws).mean - y[:, 0]).square().mean().sqrt().clamp(min=SMALLEST_TAIL)
        return (calibrated_nll + self.mean_weight * rmse.log().item()) / (1 + self.mean_weight)

    def quick_metrics(self, predictive: Predictive, y: Tensor) -> dict[str, float]:
        rmse = (predictive.mean - y[:, 0]).square().mean().sqrt()
        return {"nll": -predictive.log_prob(y).mean().item(), "rmse": rmse.item()}

    def metrics(self, summary: Summary, y: Tensor) -> Metrics:
        means = {name: values.mean().item() for name, values in _terms(summary, y).items()}
        mse, variance = means.pop("mse"), y.var(correction=0).item()
        return {"n": len(y), "rmse": math.sqrt(mse), "r2": 1 - mse / variance if variance > 0 else None} | means

    def influences(self, summary: Summary, y: Tensor) -> dict[str, Tensor]:
        terms, spread = _terms(summary, y), (y[:, 0] - y.mean()).square()
        squares = terms["mse"]
        return terms | {
            "rmse": squares / (2 * squares.mean().sqrt()),
            "r2": (squares - spread * squares.mean() / spread.mean()) / spread.mean(),
        }

    def agreement(self, y: Tensor, first: Tensor, second: Tensor) -> float:
        """Of ranks, so that a few large values do not decide."""
        ranks = torch.tensor(pd.Series(y[:, 0].numpy()).rank().to_numpy())
        return 1 - ((ranks[first] - ranks[second]).square().mean() / (2 * ranks.var())).item()

    def columns(self, summary: Summary, levels: Sequence[Level]) -> Columns:
        names = ["prediction", *(name for level in levels for name in _ends(level))]
        spreads: Columns = {f"{kind}_std": summary[kind].sqrt() for kind in ("aleatoric", "epistemic")}
        return {name: summary[name] for name in names} | spreads

    def predictions(self, summary: Summary) -> Tensor:
        columns = self.columns(summary, [Level(USUAL_LEVEL)]).values()
        return torch.stack([own for own in columns if isinstance(own, Tensor)], dim=1)

    def losses(self, mean: Tensor, y: Tensor) -> Tensor:
        stds = y.new_tensor([part.std for part in self.target.parts])
        return ((mean.reshape(y.shape) - y) / stds).square().mean(1)

    def curves(self, positive: int | None) -> dict[str, list[str]]:
        return {self.target.name: ["prediction", "lower95", "upper95"]}

    def coverages(self, summary: Summary, y: Tensor) -> list[Coverage]:
        terms, name = _terms(summary, y), self.target.name
        return [Coverage(name, terms["coverage95"], terms["width95"], {f"predicted {name}": summary["prediction"]})]


def require_number(target: Target, likelihood: str) -> None:
    if target.classes is not None:
        raise UsageError(f"likelihood={likelihood} is for a number, and {target.name!r} is read as classes.")


def _tails(log_odds: np.ndarray) -> list[float]:
    return np.exp(-np.logaddexp(0, log_odds)).clip(max=1 - 1e-12).tolist()


def _log_odds(chance: Tensor, rest: Tensor) -> Tensor:
    return chance.clamp(min=SMALLEST_TAIL).log() - rest.clamp(min=SMALLEST_TAIL).log()


def _ends(level: Level) -> dict[str, int]:
    """The level's columns, each with the end of the interval that it holds."""
    if level.quantile is None:
        return {f"lower{level.name}": 0, f"upper{level.name}": 1}
    return {f"q{100 * level.quantile:.10g}": int(level.quantile >= 0.5)}


def _terms(summary: Summary, y: Tensor) -> dict[str, Tensor]:
    """The metrics that are means over examples."""
    truth, lower, upper = y[:, 0], summary["lower95"], summary["upper95"]
    error = summary["prediction"] - truth
    return {
        "mse": error.square(),
        "mae": error.abs(),
        "nll": summary["nll"],
        "crps": summary["crps"],
        "coverage95": ((lower <= truth) & (truth <= upper)).double(),
        "width95": upper - lower,
    }
