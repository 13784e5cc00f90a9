"""What all likelihoods of a number share: its intervals, columns and metrics."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.likelihoods.base import USUAL_LEVEL, Level, Likelihood, Metrics, Predictive, Summary

SMALLEST_TAIL = 1e-300
# The variance between copies that is usual near the training data, as a share of that within one.
USUAL_DISAGREEMENT = 0.25


class NumberPredictive(Predictive):
    """With `upper`, probabilities count from the top, which keeps their digits far out in that tail."""

    slack: float
    lowest: float | None

    @abstractmethod
    def copies(self) -> Sequence["NumberPredictive"]: ...

    @abstractmethod
    def cdf(self, y: Tensor, upper: bool = False) -> Tensor: ...

    @abstractmethod
    def quantile(self, probability: float, upper: bool = False) -> Tensor: ...

    @abstractmethod
    def variances(self) -> tuple[Tensor, Tensor]:
        """Aleatoric and epistemic."""

    @abstractmethod
    def crps(self, y: Tensor) -> Tensor: ...

    def errors(self, y: Tensor) -> Tensor:
        return (y[:, 0] - self.mean) / torch.add(*self.variances()).sqrt()

    def surprise(self, y: Tensor) -> Tensor:
        """The log-odds of a smaller target."""
        below, above = (self.cdf(y, upper).clamp(min=SMALLEST_TAIL).log() for upper in (False, True))
        return below - above

    def interval(self, tails: Sequence[float]) -> tuple[Tensor, Tensor]:
        """As wide as a typical copy's, on which the `tails` were found; wider where they disagree unusually.

        The pool's own far quantiles would follow its one widest draw.
        """
        copies, mean = self.copies(), self.mean
        lower, upper = (
            torch.stack([copy.quantile(tail, side) for copy in copies])
            for tail, side in zip(tails, (False, True), strict=True)
        )
        # The stretch is the same at every level, so that intervals nest.
        variances = torch.stack([torch.add(*copy.variances()) for copy in copies])
        between = torch.stack([copy.mean for copy in copies]).var(0, correction=0)
        unusual, widths = (between / variances.mean(0) - USUAL_DISAGREEMENT).clamp(min=0), variances.sqrt()
        stretch = self.slack * (1 + unusual).sqrt() * widths.log().mean(0).exp() / widths.mean(0)
        return mean + stretch * (lower.mean(0) - mean), mean + stretch * (upper.mean(0) - mean)

    def summary(self, levels: Sequence[Level]) -> Summary:
        aleatoric, epistemic = self.variances()
        summary = {"prediction": self.mean}
        for level in levels:
            own = (1 - level.share) / 2
            tails = [own] * 2 if level.limits is None else (-level.limits).sigmoid().clamp(max=1 - 1e-12).tolist()
            tails = tails if level.assured else [min(tail, own) for tail in tails]
            summary[f"lower{level.name}"], summary[f"upper{level.name}"] = self.interval(tails)
        if self.lowest is not None:
            summary = {name: values.clamp(min=self.lowest) for name, values in summary.items()}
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
    sides = 2
    needs_float32 = True
    baseline_name = "the training rows' mean"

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

    def columns(self, summary: Summary, levels: Sequence[Level]) -> dict[str, np.ndarray]:
        names = ["prediction", *(f"{side}{level.name}" for level in levels for side in ("lower", "upper"))]
        spreads = {f"{kind}_std": summary[kind].sqrt().numpy() for kind in ("aleatoric", "epistemic")}
        return {name: summary[name].numpy() for name in names} | spreads

    def predictions(self, summary: Summary) -> Tensor:
        return torch.from_numpy(np.stack(list(self.columns(summary, [Level(USUAL_LEVEL)]).values()), axis=1))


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
