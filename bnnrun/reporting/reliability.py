"""The points of a reliability diagram. A nearly empty bin is joined to its neighbour, or the line would zigzag."""

import math
from statistics import fmean

from bnnrun.likelihoods import CONFIDENCE_BINS

FEWEST_EXAMPLES, LEAST_SHARE = 20, 0.01  # of one test set


def pooled_bins(tables: list[dict[str, list[float]]]) -> tuple[list[float], list[float], list[float]]:
    """The confidence, the accuracy and its standard error. Runs share their test examples, so more add no certainty."""
    entries = [entry for own in tables for entry in zip(own["count"], own["confidence"], own["accuracy"], strict=True)]
    fewest = max(FEWEST_EXAMPLES * len(tables), LEAST_SHARE * sum(entry[0] for entry in entries))
    joined: list[list[tuple[float, float, float]]] = []
    for index in reversed(range(CONFIDENCE_BINS)):
        own = [entry for entry in entries if min(int(entry[1] * CONFIDENCE_BINS), CONFIDENCE_BINS - 1) == index]
        if joined and sum(entry[0] for entry in joined[-1]) < fewest:
            joined[-1] += own
        elif own:
            joined.append(own)
    if len(joined) > 1 and sum(entry[0] for entry in joined[-1]) < fewest:
        joined[-2:] = [joined[-2] + joined[-1]]
    columns = [list(zip(*own, strict=True)) for own in reversed(joined)]
    confidence, accuracy = ([fmean(own[which], own[0]) for own in columns] for which in (1, 2))
    sizes = (sum(own[0]) / len(tables) for own in columns)
    return (
        confidence,
        accuracy,
        [math.sqrt(max(p * (1 - p), 0) / size) for p, size in zip(accuracy, sizes, strict=True)],
    )
