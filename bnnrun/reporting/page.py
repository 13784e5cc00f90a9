"""report.html: one file, with its plots inside it."""

import base64
import io
from collections.abc import Callable, Iterator
from itertools import groupby
from statistics import fmean, median_low
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from bnnrun.likelihoods import CONFIDENCE_BINS
from bnnrun.reporting.collect import Group, Rows, read_rows
from bnnrun.reporting.comparison import Line, Section
from bnnrun.reporting.figures import axis_label, panels

if TYPE_CHECKING:  # it needs torch, which a comparison does without
    from bnnrun.reporting.story import Story

# More lines than this cannot be told apart, and more plots make a page slow to write and to open.
MOST_LINES = 10
MOST_SECTIONS = 10

Curve = tuple[list[float], list[float]]


def as_html(sections: list[Section], left_out: list[tuple[str, str]], story: "Story | None" = None) -> str:
    environment = Environment(loader=PackageLoader("bnnrun.reporting", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    parts = []
    for index, section in enumerate(sections):
        plotted = _best_lines(section) if index < MOST_SECTIONS else []
        names = dict.fromkeys(name for line in section.lines for name in line.estimates)
        metrics = [name for name in names if not name.endswith("_test_se")]
        parts.append({"section": section, "plotted": plotted, "plots": list(_plots(plotted)), "metrics": metrics})
    return environment.get_template("report.html").render(parts=parts, left_out=left_out, story=story)


def _best_lines(section: Section) -> list[Line]:
    def val_nll(line: Line) -> float:
        return line.estimates["val_nll"].mean if "val_nll" in line.estimates else float("inf")

    return sorted(sorted(section.lines, key=val_nll)[:MOST_LINES], key=lambda line: line.number)


def _plots(lines: list[Line]) -> Iterator[tuple[str, bytes]]:
    """Each plot's title, and its PNG."""
    plots: list[tuple[str, str, str, Callable[[Group], Curve]]] = [
        ("Training loss", "epoch", "NLL", _from_history("train_nll")),
        ("Validation loss, before calibration", "epoch", "NLL", _from_history("val_nll")),
        ("Reliability on the test set", "confidence", "accuracy", _reliability),
        ("Mean accuracy on the tasks so far", "after task", "accuracy", _tasks_so_far),
    ]
    sizes = [run.sample(run.ood["n"]) for line in lines for run in line.group.runs if run.ood]
    largest = None if None in sizes else max(filter(None, sizes), default=None)
    for sweep, name in (("gaussian", "Gaussian noise"), ("salt_pepper", "salt and pepper")):
        for key, label in (("total_mean", "total uncertainty"), ("epistemic_mean", "epistemic uncertainty")):
            plots.append((f"{label.capitalize()} under {name}", "level p", label, _from_sweep(sweep, key, largest)))
    measured = [own for line in lines for own in line.group.corruptions()]
    most = max((own["n"] for own in measured), default=0)
    for key in dict.fromkeys(key for own in measured for key in own["mean"]):
        plots.append((f"Under corruptions: {axis_label(key)}", "severity", axis_label(key), _by_severity(key, most)))
    for title, across, up, curve_of in plots:
        curves = [curve_of(line.group) for line in lines]
        if not any(x for x, _ in curves):
            continue
        png = io.BytesIO()
        with panels(png) as (axis,):
            if curve_of is _reliability:
                axis.plot([0, 1], [0, 1], "--", color="grey")
            for colour, (line, (x, y)) in enumerate(zip(lines, curves, strict=True)):
                if x:
                    label = f"#{line.number} {line.names[0]}"
                    axis.plot(x, y, color=f"C{colour}", label=label, marker="." if len(x) < 20 else None)
                    if across == "epoch" and (kept := _kept_epoch(line.group)) in x:
                        axis.plot(kept, y[x.index(kept)], "D", color=f"C{colour}", markeredgecolor="black", zorder=3)
            if across == "epoch":
                axis.plot([], [], "D", color="white", markeredgecolor="black", label="epoch kept")
            axis.set(xlabel=across, ylabel=up)
            axis.legend(fontsize=8, ncols=1 + (len(lines) > 5))
        yield title, png.getvalue()


def _from_history(key: str) -> Callable[[Group], Curve]:
    """The mean over runs and folds, in which one that has stopped stays where it ended."""

    def curve(group: Group) -> Curve:
        histories = (read_rows(run.folder / "history.csv") for run in group.runs)
        folds = [list(rows) for history in histories for _, rows in groupby(history, lambda row: row.get("fold"))]
        longest = max(map(len, folds), default=0)
        return _mean_curve(
            [rows + [rows[-1] | {"epoch": epoch + 1} for epoch in range(len(rows), longest)] for rows in folds],
            "epoch",
            key,
        )

    return curve


def _kept_epoch(group: Group) -> float:
    """The median over runs and folds. Where none was chosen, it is the last."""
    kept = [epoch for run in group.runs for epoch in run.result.get("kept_epochs", [run.result.get("best_epoch")])]
    last = [row.get("epoch", 0) for row in read_rows(group.runs[0].folder / "history.csv")]
    return median_low(kept) if kept and all(kept) else max(last, default=0)


def _from_sweep(sweep: str, key: str, size: int | None) -> Callable[[Group], Curve]:
    name = f"ood/{sweep}.csv"
    return lambda group: _mean_curve([read_rows(run.folder / name) for run in group.checked_runs(size)], "level", key)


def _by_severity(key: str, size: int) -> Callable[[Group], Curve]:
    """Of the runs that were measured on so many images."""

    def curve(group: Group) -> Curve:
        found = (own["by_severity"] for own in group.corruptions() if own["n"] == size)
        return _mean_curve([[{"at": int(at)} | row for at, row in own.items()] for own in found], "at", key)

    return curve


def _mean_curve(tables: list[Rows], across: str, up: str) -> Curve:
    points: dict[float, list[float]] = {}
    for row in (row for rows in tables for row in rows if across in row and up in row):
        points.setdefault(row[across], []).append(row[up])
    return list(points), [fmean(values) for values in points.values()]


def _tasks_so_far(group: Group) -> Curve:
    matrices = [run.result["continual"]["accuracy"] for run in group.runs if "continual" in run.result]
    tables = [[{"task": task, "mean": fmean(row[:task])} for task, row in enumerate(rows, 1)] for rows in matrices]
    return _mean_curve(tables, "task", "mean")


def _reliability(group: Group) -> Curve:
    """The runs' test examples are pooled bin by bin."""
    pooled: dict[int, list[tuple[float, float, float]]] = {}
    for bins in (result["reliability"] for result in group.results() if "reliability" in result):
        for entry in zip(bins["count"], bins["confidence"], bins["accuracy"], strict=True):
            pooled.setdefault(min(int(entry[1] * CONFIDENCE_BINS), CONFIDENCE_BINS - 1), []).append(entry)
    columns = [list(zip(*pooled[index], strict=True)) for index in sorted(pooled)]
    return [fmean(claimed, count) for count, claimed, _ in columns], [fmean(got, count) for count, _, got in columns]
