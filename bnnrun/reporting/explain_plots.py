"""The plots of `explain`. Each is drawn on one axis, so that a file and a page can arrange them in their own ways."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from bnnrun.likelihoods.base import USUAL_LEVEL
from bnnrun.reporting.figures import short

Plot = Callable[[Any], None]
MOST_BARS, MOST_COVERAGE_PLOTS, MOST_BANDS = 15, 6, 3


def explain_plots(found: dict[str, Any]) -> dict[str, dict[str, Plot]]:
    """For each table, its plots under their titles."""
    plots: dict[str, dict[str, Plot]] = {name: {} for name in ("importance", "effects", "coverage", "risk_coverage")}
    if found.get("importance"):
        plots["importance"]["What each column is worth"] = partial(_importance, found)
    for column, rows in groupby(found.get("effects", ()), lambda row: row["column"]):
        frame = pd.DataFrame(rows)
        # Bands are in their targets' own units, so each needs an axis to itself.
        parts = list(frame.groupby("of", sort=False))[:MOST_BANDS] if "lower95" in frame else [("", frame)]
        for title, part in parts:
            plots["effects"][f"{title} by {column}" if len(parts) > 1 else f"By {column}"] = partial(_effect, part)
    groups = [list(own) for _, own in groupby(found["coverage"], lambda row: (row["target"], row["by"]))]
    several = len({own[0]["target"] for own in groups}) > 1
    for own in sorted(groups, key=lambda own: not any(row["short"] for row in own))[:MOST_COVERAGE_PLOTS]:
        title = f"{own[0]['target']} by {own[0]['by']}" if several else f"By {own[0]['by']}"
        plots["coverage"][title] = partial(_coverage, pd.DataFrame(own))
    if "risk_coverage" in found:
        plots["risk_coverage"]["Sending doubtful cases to a person"] = partial(
            _risk, pd.DataFrame(found["risk_coverage"])
        )
    return {name: own for name, own in plots.items() if own}


def _listed(axis: Any, labels: list[str]) -> range:
    axis.set_yticks(places := range(len(labels)), list(map(short, labels)))
    axis.set_ylim(len(labels) - 0.4, -0.6)
    axis.grid(False, axis="y")
    return places


def _readable(ticks: Any, values: Any) -> None:
    ticks.set_major_locator(MaxNLocator(4 if ticks.axis_name == "x" else 6, steps=[1, 2, 5, 10]))
    if values.max() - values.min() > 100 and 1e4 < abs(values).max() < 1e8:
        ticks.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _importance(found: dict[str, Any], axis: Any) -> None:
    table = pd.DataFrame(found["importance"][:MOST_BARS])
    errors = {"xerr": table["std"].astype(float).fillna(0), "error_kw": {"linewidth": 1}}
    axis.barh(_listed(axis, table["column"].tolist()), table["importance"], **errors)
    axis.axvline(0, color="black", linewidth=0.8)
    axis.set_xlabel(f"fall in {found['explained']}\nwhen the column is shuffled")


def _effect(table: pd.DataFrame, axis: Any) -> None:
    kind, column, lines = (
        table["kind"].iloc[0],
        short(table["column"].iloc[0], 40),
        list(table.groupby("of", sort=False)),
    )
    is_listed, has_band = kind in ("category", "yes/no"), "lower95" in table
    for title, own in lines:
        label = "prediction" if has_band else short(str(title))
        if is_listed:
            places = _listed(axis, own["value"].tolist())
            axis.plot(own["prediction"], places, "o", label=label)
            band = partial(axis.hlines, places, linewidth=9)
        else:
            x = pd.to_datetime(own["value"]) if kind == "date" else own["value"].astype(float)
            axis.plot(x, own["prediction"], ".-", label=label)
            band = partial(axis.fill_between, x, linewidth=0)
        if has_band:
            band(own["lower95"], own["upper95"], alpha=0.25, label="95% interval")
    predicted = short(str(lines[0][0]), 40) if len(lines) == 1 else "chance"
    axis.set(xlabel=predicted if is_listed else column + " (seconds)" * (kind == "duration"))
    axis.set(ylabel=column if is_listed else predicted)
    values = table.filter(["prediction", "lower95", "upper95"]).to_numpy()
    _readable(axis.xaxis if is_listed else axis.yaxis, values)
    if not has_band:
        (axis.set_xlim if is_listed else axis.set_ylim)(0, min(1.15 * values.max(), 1.02))
    if kind == "date":
        axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
        axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif not is_listed:
        _readable(axis.xaxis, table["value"].astype(float))
    if has_band or len(lines) > 1:
        axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, borderpad=0)


def _coverage(table: pd.DataFrame, axis: Any) -> None:
    places, errors = pd.Series(_listed(axis, table["value"].tolist())), 2 * table["std"].astype(float).fillna(0)
    for colour, own in (("C0", ~table["short"]), ("C3", table["short"])):
        axis.errorbar(table["coverage95"][own], places[own], xerr=errors[own], fmt="o", color=colour, linewidth=1)
    axis.axvline(USUAL_LEVEL, linestyle="--", color="grey")
    axis.set(xlabel="covered, ± two standard errors", ylabel=short(table["by"].iloc[0], 40))
    axis.set_xlim(min(table["coverage95"].min() - 0.05, 0.8), 1.01)
    axis.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _risk(table: pd.DataFrame, axis: Any) -> None:
    axis.plot(table["referred"], table["error"], ".-", clip_on=False)
    axis.set(xlabel="least certain cases, sent to a person", ylabel="errors among the rest", ylim=(0, None))
    axis.set_ylim(0, max(1.1 * table["error"].max(), 0.01))
    for ticks in (axis.xaxis, axis.yaxis):
        ticks.set_major_formatter(PercentFormatter(1))
