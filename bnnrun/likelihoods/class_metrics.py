"""Measures of predicted classes: calibration, ranking, and the figures of each class."""

from typing import Any

import torch
from torch import Tensor

from bnnrun.likelihoods import CONFIDENCE_BINS

MOST_RANKED_CLASSES = 1000  # each takes a sort of all examples
MOST_CONFUSED_CLASSES = 100
REFERRED = (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


def reliability(confidence: Tensor, correct: Tensor) -> dict[str, list[float]]:
    """The count, mean confidence and accuracy of each confidence bin that holds examples."""
    bins = (confidence * CONFIDENCE_BINS).long().clamp(max=CONFIDENCE_BINS - 1)
    count = bins.bincount(minlength=CONFIDENCE_BINS)
    filled = count > 0

    def mean(values: Tensor) -> list[float]:
        return (bins.bincount(values.double(), minlength=CONFIDENCE_BINS)[filled] / count[filled]).tolist()

    return {"count": count[filled].tolist(), "confidence": mean(confidence), "accuracy": mean(correct)}


def calibration_error(confidence: Tensor, correct: Tensor) -> float:
    bins = zip(*reliability(confidence, correct).values(), strict=True)
    return sum(count * abs(claimed - achieved) for count, claimed, achieved in bins) / len(correct)


def risk_coverage_area(confidence: Tensor, correct: Tensor) -> float:
    return _risks(confidence, correct).mean().item()


def referrals(confidence: Tensor, correct: Tensor) -> list[dict[str, Any]]:
    """The error that remains as the least confident examples are sent to a person."""
    risks, ordered = _risks(confidence, correct), confidence.sort(descending=True).values
    last_kept = {share: max(round((1 - share) * len(risks)), 1) - 1 for share in REFERRED}
    return [
        {"referred": share, "least_confidence": ordered[last].item(), "error": risks[last].item()}
        for share, last in last_kept.items()
    ]


def thresholds(chances: Tensor, is_positive: Tensor) -> list[dict[str, Any]]:
    rows = []
    for threshold in THRESHOLDS:
        flagged, count = chances >= threshold, int(is_positive.sum())
        raised, found = int(flagged.sum()), int((flagged & is_positive).sum())
        shares = {
            "flagged": (raised, len(flagged)),
            "recall": (found, count),
            "precision": (found, raised),
            "false_alarms": (raised - found, len(flagged) - count),
            "accuracy": (int((flagged == is_positive).sum()), len(flagged)),
            "f1": (2 * found, raised + count),
        }
        rows.append({"threshold": threshold} | {name: part / of if of else None for name, (part, of) in shares.items()})
    return rows


def _risks(confidence: Tensor, correct: Tensor) -> Tensor:
    """The error rate among the k most confident examples, for every k. Tied examples share their errors."""
    _, level, count = (-confidence).unique(return_inverse=True, return_counts=True)
    errors = (level.bincount((~correct).double()) / count).repeat_interleave(count)
    return errors.cumsum(0) / torch.arange(1, len(errors) + 1)


def mean_over_classes(values: Tensor, labels: Tensor) -> Tensor:
    """A value an example, whose mean is that of the classes' means and has its standard error."""
    counts = labels.bincount()
    of_class, present = labels.bincount(values) / counts, counts > 0
    return of_class[present].mean() + (values - of_class[labels]) * len(labels) / (counts[labels] * present.sum())


def ranking(scores: Tensor, is_member: Tensor) -> dict[str, Tensor]:
    """AUROC and average precision, each as a value an example: their mean is the figure, and has its standard error.

    scikit-learn gives the figures alone. AUROC's values are those of DeLong et al. (Biometrics, 1988).
    """
    _, rank = (-scores).unique(return_inverse=True)  # 0 for the highest; ties share one
    members, others = (rank.bincount(mask.double()) for mask in (is_member, ~is_member))
    found, raised, count = members.cumsum(0), others.cumsum(0), members.sum()
    beats = torch.where(
        is_member, (1 - (raised - others / 2) / others.sum())[rank], ((found - members / 2) / count)[rank]
    )
    precision = found / (found + raised)
    average = (members * precision).sum() / count

    def of_members_below(values: Tensor) -> Tensor:
        return (members * values / (found + raised)).flip(0).cumsum(0).flip(0)[rank]

    # An example moves the precision of every member that it outranks.
    moves = torch.where(
        is_member, precision[rank] - average + of_members_below(1 - precision), -of_members_below(precision)
    )
    return {
        "auroc": 2 * mean_over_classes(beats, is_member.long()) - beats[is_member].mean(),
        "average_precision": average + moves * len(scores) / count,
    }


def rankings(log_probs: Tensor, labels: Tensor) -> dict[int, dict[str, Tensor]]:
    """Of each class against the rest, for the classes that have examples and others to be told from."""
    present = labels.unique().tolist()
    if not 2 <= len(present) <= MOST_RANKED_CLASSES:
        return {}
    return {code: ranking(log_probs[:, code], labels == code) for code in present}


def class_figures(names: list[str], log_probs: Tensor, covered: Tensor, labels: Tensor) -> dict[str, Any]:
    """`confusion` is true class × predicted class."""
    predicted, size, ranked = log_probs.argmax(1), len(names), rankings(log_probs, labels)
    counts, chosen, found, held = (
        codes.bincount(minlength=size).tolist()
        for codes in (labels, predicted, labels[predicted == labels], labels[covered])
    )
    figures: dict[str, Any] = {
        "classes": {
            name: {
                "count": counts[code],
                "predicted": chosen[code],
                "recall": found[code] / counts[code] if counts[code] else None,
                "precision": found[code] / chosen[code] if chosen[code] else None,
                **{
                    key: ranked[code][key].mean().item() if code in ranked else None
                    for key in ("auroc", "average_precision")
                },
                "coverage95": held[code] / counts[code] if counts[code] else None,
            }
            for code, name in enumerate(names)
        }
    }
    if size <= MOST_CONFUSED_CLASSES:
        figures["confusion"] = (labels * size + predicted).bincount(minlength=size**2).view(size, size).tolist()
    return figures
