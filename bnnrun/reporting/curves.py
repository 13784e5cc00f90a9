"""The comparison's figures: a line for each group of runs, with a band of a standard error over their seeds."""

import io
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from statistics import fmean, median_low, stdev
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

from bnnrun.reporting.collect import Group, Rows, read_rows
from bnnrun.reporting.comparison import Line
from bnnrun.reporting.figures import axis_label, panels, short
from bnnrun.reporting.reliability import pooled_bins

PAPER_DPI = 250
MOST_LABEL_WIDTH = 48  # characters in a row of the legend


class Curve(NamedTuple):
    x: list[float]
    y: list[float]
    errors: list[float]


class Chart(NamedTuple):
    title: str
    across: str
    up: str
    curve_of: Callable[[Group], Curve]


class Picture(NamedTuple):
    title: str
    png: bytes
    pdf: bytes

    @property
    def name(self) -> str:
        return "_".join(re.findall(r"[a-z0-9]+", self.title.lower()))[:80]


def pictures(lines: list[Line]) -> Iterator[Picture]:
    for chart in _charts(lines):
        curves = [chart.curve_of(line.group) for line in lines]
        if any(curve.x for curve in curves):
            labels = [short(line.label, MOST_LABEL_WIDTH) for line in lines]
            labels = (
                labels
                if len(set(labels)) == len(labels)
                else [f"#{own.number} {text}" for own, text in zip(lines, labels, strict=True)]
            )
            columns = min(max(MOST_LABEL_WIDTH // (max(map(len, labels)) + 7), 1), 4)
            size = (4.4, 3.1 + 0.17 * math.ceil((len(lines) + 1) / columns))
            with panels(png := io.BytesIO(), size=size, dpi=PAPER_DPI, pdf=(pdf := io.BytesIO())) as (axis,):
                shown = _draw(axis, chart, list(zip(lines, labels, curves, strict=True)))
                axis.figure.legend(*zip(*shown, strict=True), loc="outside lower center", fontsize=8, ncols=columns)
            yield Picture(chart.title, png.getvalue(), pdf.getvalue())


def _draw(axis: Any, chart: Chart, lines: list[tuple[Line, str, Curve]]) -> list[tuple[Any, str]]:
    """Returns the legend's entries. A group has the same colour in every figure."""
    shown, mark = [], None
    if chart.curve_of is _reliability:
        axis.plot([0, 1], [0, 1], "--", color="grey")
    for colour, (line, label, (x, y, errors)) in enumerate(lines):
        if x:
            shown.append((axis.plot(x, y, color=f"C{colour}", marker="." if len(x) < 20 else None)[0], label))
            ends = ([mean + sign * error for mean, error in zip(y, errors, strict=True)] for sign in (-1, 1))
            axis.fill_between(x, *ends, color=f"C{colour}", alpha=0.2, linewidth=0)
            if chart.across == "epoch" and (kept := _kept_epoch(line.group)) in x:
                axis.plot(kept, y[x.index(kept)], "D", color=f"C{colour}", markeredgecolor="black", zorder=3)
                (mark,) = axis.plot([], [], "D", color="white", markeredgecolor="black")
    if chart.across in ("epoch", "after task", "severity"):
        axis.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axis.set(xlabel=chart.across, ylabel=chart.up)
    return shown + [(mark, "epoch kept")] * (mark is not None)


def _charts(lines: list[Line]) -> Iterator[Chart]:
    yield Chart("Training loss", "epoch", "training NLL", partial(_from_history, "train_nll"))
    yield Chart("Validation loss, before calibration", "epoch", "validation NLL", partial(_from_history, "val_nll"))
    yield Chart("Reliability on the test set", "confidence", "accuracy", _reliability)
    yield Chart("Mean accuracy on the tasks so far", "after task", "mean accuracy so far", partial(_tasks, fmean))
    yield Chart(
        "Accuracy on the newest task", "after task", "accuracy on that task", partial(_tasks, lambda own: own[-1])
    )
    sizes = [run.sample(run.ood["n"]) for line in lines for run in line.group.runs if run.ood]
    largest = None if None in sizes else max(filter(None, sizes), default=None)
    for sweep, name in (("gaussian", "Gaussian noise"), ("salt_pepper", "salt and pepper")):
        for kind in ("total", "epistemic"):
            label, curve_of = f"{kind} uncertainty", partial(_from_sweep, sweep, f"{kind}_mean", largest)
            yield Chart(f"{label.capitalize()} under {name}", f"{name}, level p", label, curve_of)
    measured = [own for line in lines for own in line.group.corruptions()]
    most = max((own["n"] for own in measured), default=0)
    for key in dict.fromkeys(key for own in measured for key in own["mean"]):
        yield Chart(
            f"Under corruptions: {axis_label(key)}", "severity", axis_label(key), partial(_by_severity, key, most)
        )
    most = max((run.pruned["n"] for line in lines for run in line.group.runs if run.pruned), default=0)
    yield Chart("Pruning by magnitude", "share of the weights set to zero", "test NLL", partial(_pruned, most))


def _from_history(key: str, group: Group) -> Curve:
    """A run is the mean of its folds. One that has stopped stays where it ended."""
    histories = [read_rows(run.folder / "history.csv") for run in group.runs]
    epochs = sorted({row["epoch"] for history in histories for row in history if key in row})

    def at(epoch: float, rows: Rows) -> float | None:
        return next((row[key] for row in reversed(rows) if row["epoch"] <= epoch and key in row), None)

    tables = []
    for history in histories:
        folds = [list(rows) for _, rows in groupby(history, lambda row: row.get("fold"))]
        found = ((epoch, [own for rows in folds if (own := at(epoch, rows)) is not None]) for epoch in epochs)
        tables.append([{"epoch": epoch, key: fmean(values)} for epoch, values in found if values])
    return _mean_curve(tables, "epoch", key)


def _kept_epoch(group: Group) -> float | None:
    """The median over runs and folds, where one was chosen."""
    kept = [epoch for run in group.runs for epoch in run.result.get("kept_epochs", [run.result.get("best_epoch")])]
    return median_low(kept) if kept and all(kept) else None


def _from_sweep(sweep: str, key: str, size: int | None, group: Group) -> Curve:
    return _mean_curve([read_rows(run.folder / f"ood/{sweep}.csv") for run in group.checked_runs(size)], "level", key)


def _by_severity(key: str, size: int, group: Group) -> Curve:
    """Of the runs that were measured on so many images."""
    found = (own["by_severity"] for own in group.corruptions() if own["n"] == size)
    return _mean_curve([[{"at": int(at)} | row for at, row in own.items()] for own in found], "at", key)


def _pruned(size: int, group: Group) -> Curve:
    runs = [run for run in group.runs if run.pruned and run.pruned["n"] in (size, run.result["test"]["n"])]
    tables = [read_rows(run.folder / "prune/result.csv", criterion="magnitude") for run in runs]
    return _mean_curve(tables, "sparsity", "nll")


def _tasks(of_learned: Callable[[list[float]], float], group: Group) -> Curve:
    matrices = [run.result["continual"]["accuracy"] for run in group.runs if "continual" in run.result]
    tables = [[{"task": task, "y": of_learned(row[:task])} for task, row in enumerate(rows, 1)] for rows in matrices]
    return _mean_curve(tables, "task", "y")


def _mean_curve(tables: list[Rows], across: str, up: str) -> Curve:
    points: dict[float, list[float]] = {}
    for row in sorted(
        (row for rows in tables for row in rows if across in row and up in row), key=lambda row: row[across]
    ):
        points.setdefault(row[across], []).append(row[up])
    usable = {x: own for x, own in points.items() if all(map(math.isfinite, own))}
    errors = [stdev(own) / math.sqrt(len(own)) if len(own) > 1 else 0.0 for own in usable.values()]
    return Curve(list(usable), list(map(fmean, usable.values())), errors)


def _reliability(group: Group) -> Curve:
    return Curve(*pooled_bins([result["reliability"] for result in group.results() if "reliability" in result]))
