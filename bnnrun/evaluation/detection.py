"""How well a score tells foreign inputs from in-distribution ones."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score


def detection_metrics(known: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    """Foreign inputs are the positive class, and should score higher."""
    is_foreign = np.repeat([False, True], [len(known), len(foreign)])
    scores = np.concatenate([known, foreign])
    accepts_95 = np.quantile(known, 0.95, method="inverted_cdf")
    return {
        "auroc": float(roc_auc_score(is_foreign, scores)),
        "aupr": float(average_precision_score(is_foreign, scores)),
        "fpr95": float(np.mean(foreign <= accepts_95)),
    }
