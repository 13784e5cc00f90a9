"""The plots in a run's plots/ folder."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from bnnrun.config import Config
from bnnrun.data.schema import RowInputs
from bnnrun.data.sources import x3
from bnnrun.data.splits import Data
from bnnrun.evaluation.predictor import Predictor
from bnnrun.likelihoods.base import Summary
from bnnrun.reporting.figures import axis_label, panels
from bnnrun.runs.folder import RunFolder


def plot_run(
    folder: RunFolder,
    config: Config,
    data: Data,
    predictor: Predictor,
    history: list[dict[str, float]],
    figures: dict[str, Any],
    summary: Summary,
) -> dict[str, float]:
    """Returns the figures that are read off a plot, for result.json."""
    plots = folder / "plots"
    _learning_curves(plots / "learning_curves.png", history)
    if "continual" in figures:
        _continual(plots / "continual.png", figures["continual"]["accuracy"])
    if "reliability" in figures:
        _reliability(plots / "reliability.png", figures["reliability"], figures["test"]["ece"])
    elif isinstance(config.dataset, x3.Options):
        return _x3_fit(plots / "fit.png", config.method.name, data, predictor)
    else:
        _predicted_against_true(plots / "predictions.png", summary, data)
    return {}


def _learning_curves(path: Path, history: list[dict[str, float]]) -> None:
    curves: dict[str, dict[str, list[float]]] = {}
    for key in history[0]:
        if key not in ("epoch", "step"):
            split, _, name = key.partition("_") if key.startswith(("train_", "val_")) else ("train", "", key)
            curves.setdefault(name, {})[split] = [row[key] for row in history]
    epochs = [row["epoch"] for row in history]
    with panels(path, len(curves), (3.6, 3.2)) as axes:
        for axis, (name, lines) in zip(axes, curves.items(), strict=True):
            for split, values in lines.items():
                colour, label = ("C0", "training") if split == "train" else ("C1", "validation")
                axis.plot(epochs, values, color=colour, label=label, marker="o" if len(epochs) < 20 else None)
            axis.set(xlabel="epoch", ylabel=axis_label(name))
            axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if "val" in lines:
                axis.legend()


def _reliability(path: Path, bins: dict[str, list[float]], ece: float) -> None:
    with panels(path, 2) as (curve, counts):
        curve.plot([0, 1], [0, 1], "--", color="grey", label="perfect calibration")
        curve.plot(bins["confidence"], bins["accuracy"], "o-", label=f"test set, ECE {ece:.3f}", clip_on=False)
        curve.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
        curve.legend()
        counts.bar(bins["confidence"], bins["count"], width=0.04)
        counts.set(xlabel="confidence", ylabel="test examples in the bin", xlim=(0, 1.03))


def _continual(path: Path, accuracy: list[list[float]]) -> None:
    matrix, tasks = np.array(accuracy), np.arange(1, len(accuracy) + 1)
    with panels(path, 2) as (grid, curves):
        grid.pcolormesh(tasks, tasks, matrix, vmin=0, vmax=1, cmap="Blues")
        grid.set(xlabel="task tested", ylabel="after task", title="accuracy", ylim=(tasks[-1] + 0.5, 0.5))
        grid.grid(False)
        if len(tasks) <= 10:
            for (row, column), value in np.ndenumerate(matrix):
                colour = "white" if value > 0.6 else "black"
                grid.text(column + 1, row + 1, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=8)
        for task in range(len(tasks)):
            label = "each task" if task == 0 else None
            curves.plot(tasks[task:], matrix[task:, task], "o-", color="C0", alpha=0.4, markersize=3, label=label)
        curves.plot(
            tasks, [row[:task].mean() for task, row in zip(tasks, matrix, strict=True)], "k", label="mean so far"
        )
        curves.set(xlabel="after task", ylabel="accuracy")
        curves.legend()
        for ticks in (grid.xaxis, grid.yaxis, curves.xaxis):
            ticks.set_major_locator(MaxNLocator(10, integer=True))


def _predicted_against_true(path: Path, summary: Summary, data: Data) -> None:
    shown = np.random.default_rng(0).permutation(len(data.test))[:300]
    truth = data.test.y.numpy()[shown]
    mean, lower, upper = (summary[key].numpy()[shown] for key in ("prediction", "lower95", "upper95"))
    name = data.schema.target.name[:40]
    with panels(path, size=(5.5, 4.5)) as (axis,):
        axis.vlines(truth, lower, upper, alpha=0.25, label="95% interval")
        axis.plot(truth, mean, ".", label="prediction")
        axis.axline((truth[0], truth[0]), slope=1, linestyle="--", color="grey")
        axis.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
        axis.legend()


def _x3_fit(path: Path, method: str, data: Data, predictor: Predictor) -> dict[str, float]:
    x = np.linspace(-x3.FAR_EDGE, x3.FAR_EDGE, 2000)
    band = {key: value.numpy() for key, value in predictor.summarize(x3.at_points(x, data.schema)).items()}
    inputs = data.schema.inputs
    assert isinstance(inputs, RowInputs)
    with panels(path, size=(7, 4.2)) as (axis,):
        axis.fill_between(x, band["lower95"], band["upper95"], alpha=0.25, linewidth=0, label="95% interval")
        axis.plot(x, band["prediction"], label="predicted mean")
        axis.plot(x, x**3, "--", color="black", linewidth=1, label="y = x³")
        shown = data.train.sample(2000)
        train_x = shown.raw()[:, 0] * inputs.std[0] + inputs.mean[0]
        axis.plot(train_x, shown.y, "o", color="C3", markersize=4, label="training data")
        axis.set(xlabel="x", ylabel="y", title=f"{method} on y = x³ + N(0, 3²)", xlim=(x[0], x[-1]), ylim=(-160, 160))
        axis.legend(loc="upper left")
    return {
        "max_std": float(np.sqrt(band["total"].max())),
        "epistemic_std_inside": float(band["epistemic_std"][np.abs(x) < 3].mean()),
        "epistemic_std_outside": float(band["epistemic_std"][np.abs(x) > x3.EDGE].mean()),
    }
