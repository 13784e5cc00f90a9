"""The plots in a run's plots/ folder."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from bnnrun.data.schema import RowInputs
from bnnrun.data.sources import x3
from bnnrun.data.splits import Data
from bnnrun.evaluation.conformal import conformal_level
from bnnrun.evaluation.prediction import summarize
from bnnrun.evaluation.scoring import Scored
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL
from bnnrun.reporting.figures import axis_label, panels
from bnnrun.reporting.target_plots import PLOTS
from bnnrun.training.progress import Progress


def plot_run(plots: Path, model: FittedModel, data: Data, progress: Progress, scored: Scored) -> dict[str, float]:
    """Returns the figures that are read off a plot, for result.json."""
    _learning_curves(plots / "learning_curves.png", pd.DataFrame(progress.history), progress.kept_epochs)
    if progress.task_accuracy:
        _continual(plots / "continual.png", progress.task_accuracy)
    if isinstance(model.config.dataset, x3.Options):
        return _x3_fit(plots / "fit.png", model, data)
    for name in model.likelihood.plots:
        PLOTS[name](plots / f"{name}.png", scored, [part.name[:40] for part in model.schema.target.parts])
    return {}


def _learning_curves(path: Path, history: pd.DataFrame, kept_epochs: list[int | None]) -> None:
    curves: dict[str, dict[str, str]] = {}
    for key in history.columns.drop(["fold", "epoch", "step"], errors="ignore"):
        split, _, name = key.partition("_") if key.startswith(("train_", "val_")) else ("train", "", key)
        curves.setdefault(name, {})[split] = key
    folds = [rows for _, rows in history.groupby("fold")] if "fold" in history else [history]
    style = {"marker": "." if history["epoch"].max() < 20 else None, "alpha": 1 if len(folds) == 1 else 0.55}
    with panels(path, len(curves), (3.6, 3.2)) as axes:
        for axis, (name, lines) in zip(axes, curves.items(), strict=True):
            artists, shown = {}, []
            for rows, kept in zip(folds, kept_epochs, strict=True):
                for split, key in lines.items():
                    colour, label = ("C0", "training") if split == "train" else ("C1", "held out")
                    (artists[label],) = axis.plot(rows["epoch"], rows[key], color=colour, linewidth=1, **style)
                until_kept = rows[rows["epoch"] <= (kept or np.inf)]
                mark = until_kept[["epoch", lines.get("val") or lines["train"]]].iloc[-1]
                (artists["epoch kept"],) = axis.plot(*mark, "D", color="black", markersize=4, zorder=3)
                shown += until_kept[list(lines.values())].to_numpy().ravel().tolist()
            # Held-out loss can soar after the kept epoch, and would flatten all that came before.
            low, high = axis.get_ylim()[0], max(shown) + 0.6 * np.ptp(shown)
            if min(shown) < high < axis.get_ylim()[1]:
                low = history[list(lines.values())].min(axis=None)
                axis.set_ylim(low - 0.05 * (high - low), high)
            axis.set(xlabel="epoch", ylabel=axis_label(name))
            axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if axis is axes[0]:
                axis.legend(artists.values(), artists.keys(), frameon=True, framealpha=0.8, edgecolor="none")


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


def _x3_fit(path: Path, model: FittedModel, data: Data) -> dict[str, float]:
    x, method = np.linspace(-x3.FAR_EDGE, x3.FAR_EDGE, 2000), model.config.method.name
    summary = summarize(model, x3.at_points(x, data.schema), levels=[conformal_level(model, USUAL_LEVEL)])
    band = {key: value.numpy() for key, value in summary.items()}
    inputs = data.schema.inputs
    assert isinstance(inputs, RowInputs)
    with panels(path, size=(7, 4.2)) as (axis,):
        axis.fill_between(x, band["lower95"], band["upper95"], alpha=0.25, linewidth=0, label="95% interval")
        axis.plot(x, band["prediction"], label="predicted mean")
        axis.plot(x, x**3, "--", color="black", linewidth=1, label="y = x³")
        shown = data.train.sample(2000)
        train_x = shown.examples()[:, 0] * inputs.std[0] + inputs.mean[0]
        axis.plot(train_x, shown.y, "o", color="C3", markersize=4, label="training data")
        axis.set(xlabel="x", ylabel="y", title=f"{method} on y = x³ + N(0, 3²)", xlim=(x[0], x[-1]), ylim=(-160, 160))
        axis.legend(loc="upper left")
    return {
        "max_std": float(np.sqrt(band["total"].max())),
        "epistemic_std_inside": float(np.sqrt(band["epistemic"])[np.abs(x) < 3].mean()),
        "epistemic_std_outside": float(np.sqrt(band["epistemic"])[np.abs(x) > x3.EDGE].mean()),
    }
