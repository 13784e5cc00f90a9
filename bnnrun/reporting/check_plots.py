"""The plots of `ood` and `prune`."""

from pathlib import Path

import numpy as np
import pandas as pd

from bnnrun.evaluation.detection import flagged_shares
from bnnrun.reporting.figures import axis_label, panels

SWEEP_NAMES = {"gaussian": "Gaussian noise", "salt_pepper": "salt and pepper"}


def plot_sweep(path: Path, table: pd.DataFrame, metric: str, unit: str) -> None:
    level, across = table["level"], f"{SWEEP_NAMES[path.stem]}, level p"
    with panels(path, 3, (3.9, 3.4)) as (uncertainty, quality, nll):
        for kind in ("total", "aleatoric", "epistemic"):
            mean, std = table[f"{kind}_mean"], table[f"{kind}_std"]
            uncertainty.plot(level, mean, "o-", markersize=3, label=kind)
            uncertainty.fill_between(level, (mean - std).clip(lower=0), mean + std, alpha=0.12)
        uncertainty.set(xlabel=across, ylabel=f"{unit}, mean ± std")
        uncertainty.legend()
        for axis, key in ((quality, metric), (nll, "nll")):
            axis.plot(level, table[key], "o-", markersize=3)
            axis.set(xlabel=across, ylabel=axis_label(key))


def plot_corruptions(path: Path, table: pd.DataFrame, metrics: list[str]) -> None:
    """The table's first row is of the clean images."""
    with panels(path, len(metrics), (4.3, 3.6)) as axes:
        for axis, metric in zip(axes, metrics, strict=True):
            for name, own in table[1:].groupby("corruption", sort=False):
                rows = pd.concat([table[:1], own])
                axis.plot(rows["severity"], rows[metric], "o-", markersize=3, label=axis_label(name))
            axis.set(xlabel="severity", ylabel=axis_label(metric))
        axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def plot_detection(
    path: Path, name: str, known: dict[str, np.ndarray], foreign: dict[str, np.ndarray], unit: str
) -> None:
    with panels(path, 2) as (histogram, roc):
        both = np.concatenate([known["total"], foreign["total"]])
        edges = np.histogram_bin_edges(both, 40, range=(0, max(np.quantile(both, 0.99), 1e-12)))
        artists = []
        for scores in (known["total"], foreign["total"]):
            shares = np.histogram(scores.clip(max=edges[-1]), edges)[0] / len(scores)
            artists.append(histogram.stairs(shares, edges, fill=True, alpha=0.55))
        histogram.set(xlabel=f"total {unit}", ylabel="share of inputs")
        histogram.legend(artists, ["test set", name[:40]])
        for score in known:
            roc.plot(*flagged_shares(foreign[score], known[score]), label=axis_label(score))
        roc.plot([0, 1], [0, 1], "--", color="grey")
        roc.set(xlabel="test inputs flagged", ylabel="foreign inputs flagged")
        roc.legend(loc="lower right")


def plot_pruning(path: Path, table: pd.DataFrame, metrics: list[str]) -> None:
    names = {"signal_to_noise": "by |μ| / σ", "magnitude": "by magnitude"}
    ticks = (0, 50, 80, 90, 95, 98, 99)
    with panels(path, len(metrics)) as axes:
        for axis, metric in zip(axes, metrics, strict=True):
            for criterion, rows in table.groupby("criterion", sort=False):
                axis.plot(-np.log(1 - rows["sparsity"]), rows[metric], "o-", markersize=3, label=names[criterion])
            axis.set_xticks([-np.log(1 - tick / 100) for tick in ticks], [f"{tick}%" for tick in ticks])
            axis.set(xlabel="weights set to zero", ylabel=axis_label(metric))
        axes[0].legend()
