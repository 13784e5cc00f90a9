"""How well a score tells foreign inputs from in-distribution ones."""

import numpy as np
import torch

from bnnrun.likelihoods.class_metrics import ranking


def detection_metrics(known: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    """Foreign inputs are the positive class, and should score higher."""
    is_foreign = np.repeat([False, True], [len(known), len(foreign)])
    ranked = ranking(torch.from_numpy(np.concatenate([known, foreign])), torch.from_numpy(is_foreign))
    accepts_95 = np.quantile(known, 0.95, method="inverted_cdf")
    return {
        "auroc": min(ranked["auroc"].mean().item(), 1.0),
        "aupr": min(ranked["average_precision"].mean().item(), 1.0),
        "fpr95": float(np.mean(foreign <= accepts_95)),
    }


def flagged_shares(members: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ROC curve: the shares of the others and of the members that pass each threshold, from the highest down."""
    thresholds = np.append(np.inf, np.unique(np.concatenate([members, others]))[::-1])
    raised, found = (1 - np.searchsorted(np.sort(own), thresholds) / len(own) for own in (others, members))
    return raised, found
