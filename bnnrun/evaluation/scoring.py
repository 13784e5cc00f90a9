"""The figures that `train` and `test` both report."""

from typing import Any

from bnnrun.data.splits import Split
from bnnrun.evaluation.predictor import Predictor
from bnnrun.likelihoods.base import Summary
from bnnrun.likelihoods.categorical import reliability


def score_splits(
    predictor: Predictor, test: Split, val: Split | None, n: int | None = None
) -> tuple[dict[str, Any], Summary]:
    """The measured part of result.json, and the test set's summary."""
    summary, uncalibrated = predictor.score_both_ways(test, n)
    figures: dict[str, Any] = {
        "draws": predictor.draw_count(n),
        "calibration": predictor.calibration,
        "test": predictor.metrics(summary, test),
    }
    if uncalibrated is not None:
        figures["test_uncalibrated"] = predictor.metrics(uncalibrated, test)
    if val is not None:
        figures["val"] = predictor.metrics(predictor.score(val, n), val)
    if "log_probs" in summary:
        confidence, predicted = summary["log_probs"].exp().max(1)
        figures["reliability"] = reliability(confidence, predicted == test.y)
    return figures, summary
