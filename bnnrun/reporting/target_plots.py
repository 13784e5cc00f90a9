"""The plots of predictions against their targets. A likelihood names those that suit it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bnnrun.evaluation.detection import flagged_shares
from bnnrun.evaluation.scoring import Scored
from bnnrun.likelihoods.several import of_target
from bnnrun.reporting.figures import panels
from bnnrun.reporting.reliability import pooled_bins

MOST_LABELLED_CLASSES = 20
MOST_TARGETS = 6


def _predictions(path: Path, scored: Scored, targets: list[str]) -> None:
    shown = np.random.default_rng(0).permutation(len(scored.split))[:300]
    count = min(len(targets), MOST_TARGETS)
    with panels(path, count, (5.5, 4.5)) as axes:
        for index, (axis, target) in enumerate(zip(axes, targets, strict=False)):
            summary, truth = of_target(scored.summary, index) or scored.summary, scored.split.y.numpy()[shown, index]
            mean, lower, upper = (summary[key].numpy()[shown] for key in ("prediction", "lower95", "upper95"))
            axis.vlines(truth, lower, upper, alpha=0.25, label="95% interval")
            axis.plot(truth, mean, ".", label="prediction")
            axis.axline((truth[0], truth[0]), slope=1, linestyle="--", color="grey")
            axis.set(xlabel=f"true {target}", ylabel=f"predicted {target}")
            axis.locator_params(nbins=5)
        axes[0].legend(loc="upper left")


def _reliability(path: Path, scored: Scored, targets: list[str]) -> None:
    figures = scored.figures
    bins, label = figures["reliability"], f"{figures['scored_on']} examples, ECE {figures['test']['ece']:.3f}"
    with panels(path, 2) as (curve, counts):
        curve.plot([0, 1], [0, 1], "--", color="grey", label="perfect calibration")
        curve.errorbar(*pooled_bins([bins]), fmt="o-", elinewidth=1, label=label, clip_on=False)
        curve.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
        curve.legend()
        counts.bar(bins["confidence"], bins["count"], width=0.04)
        counts.set(xlabel="confidence", ylabel="examples in the bin", xlim=(0, 1.03))


def _confusion(path: Path, scored: Scored, targets: list[str]) -> None:
    """Coloured by the share of the true class, so that a rare class shows as plainly as a common one."""
    if "confusion" not in scored.figures:
        return
    counts, names = np.array(scored.figures["confusion"]), [name[:20] for name in scored.figures["classes"]]
    shares, side = counts / counts.sum(1, keepdims=True).clip(min=1), min(4 + 0.25 * len(names), 8)
    with panels(path, size=(side + 0.8, side)) as (axis,):
        image = axis.imshow(shares, vmin=0, vmax=1, cmap="Blues")
        axis.figure.colorbar(image, label="share of the true class", shrink=0.8)
        axis.set(xlabel=f"predicted {targets[0]}", ylabel=f"true {targets[0]}")
        axis.grid(False)
        if len(names) <= MOST_LABELLED_CLASSES:
            slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 4 else {}
            axis.set_xticks(range(len(names)), names, **slant)
            axis.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(counts):
                colour = "white" if shares[row, column] > 0.6 else "black"
                axis.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)


def _ranking(path: Path, scored: Scored, targets: list[str]) -> None:
    """ROC and precision-recall curves, where there are two classes."""
    figures = scored.figures
    if "positive_class" not in figures or figures["test"]["auroc"] is None:
        return
    name = figures["positive_class"]
    code = list(figures["classes"]).index(name)
    is_member, scores = scored.split.y[:, 0].numpy() == code, scored.summary["log_probs"][:, code].numpy()
    raised, recall = flagged_shares(scores[is_member], scores[~is_member])
    hits, alarms = recall[1:] * is_member.sum(), raised[1:] * (~is_member).sum()
    precision = np.append(1, hits / (hits + alarms))
    found = f"share of class {name[:20]} found"
    with panels(path, 2) as (roc, curve):
        roc.plot(raised, recall, label=f"AUROC {figures['test']['auroc']:.3f}")
        roc.plot([0, 1], [0, 1], "--", color="grey", label="baseline")
        roc.set(xlabel="share of the others flagged", ylabel=found)
        curve.step(
            recall, precision, where="pre", label=f"average precision {figures['test']['average_precision']:.3f}"
        )
        curve.axhline(is_member.mean(), linestyle="--", color="grey", label="baseline")
        curve.set(xlabel=found, ylabel="precision", ylim=(0, 1.03))
        roc.legend(loc="lower right")
        curve.legend()


PLOTS: dict[str, Callable[[Path, Scored, list[str]], None]] = {
    "predictions": _predictions,
    "reliability": _reliability,
    "confusion": _confusion,
    "ranking": _ranking,
}
