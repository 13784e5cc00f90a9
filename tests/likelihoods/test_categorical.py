import math

import pytest
import torch
from scipy.stats import entropy
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from bnnrun.likelihoods.categorical import Categorical, calibration_error, risk_coverage_area


def summarize(draws, y, temperature=1.0):
    likelihood = Categorical(draws.shape[-1])
    accumulator = likelihood.accumulator(temperature)
    for chunk in draws.split(2):
        accumulator.add(chunk)
    summary = accumulator.summary(y)
    return summary, likelihood.metrics(summary, y)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_metrics_agree_with_other_libraries(classes):
    draws, y = 3 * torch.randn(5, 400, classes, dtype=torch.float64), torch.randint(classes, (400,))
    summary, ours = summarize(draws, y, temperature=1.5)
    each = (draws / 1.5).softmax(-1)
    probs = each.mean(0)
    wrong = probs.argmax(1) != y
    assert ours["accuracy"] == pytest.approx(sk.accuracy_score(y, probs.argmax(1)))
    assert ours["nll"] == pytest.approx(sk.log_loss(y, probs))
    assert ours["nll_misclassified"] == pytest.approx(sk.log_loss(y[wrong], probs[wrong], labels=range(classes)))
    assert ours["brier"] == pytest.approx(classes * sk.mean_squared_error(torch.eye(classes)[y], probs))
    assert ours["ece"] == pytest.approx(multiclass_calibration_error(probs, y, classes, n_bins=15).item(), abs=1e-6)
    for k in (2, 3):
        assert ours.get(f"top{k}") == (pytest.approx(sk.top_k_accuracy_score(y, probs, k=k)) if k < classes else None)
    assert summary["total"].numpy() == pytest.approx(entropy(probs, axis=-1))
    assert summary["epistemic"].numpy() == pytest.approx(entropy(probs, axis=-1) - entropy(each, axis=-1).mean(0))


def test_perfect_and_certain_predictions():
    y = torch.tensor([0, 1, 1])
    _, ours = summarize(1e4 * torch.eye(2)[y][None], y)
    assert ours == {"n": 3, "nll": 0, "accuracy": 1, "nll_misclassified": None, "brier": 0, "ece": 0, "aurc": 0}


def test_a_certain_mistake_has_a_finite_nll():
    _, ours = summarize(torch.tensor([[[0.0, 2000.0]], [[0.0, 1000.0]]]), torch.tensor([0]))
    assert ours["nll"] == pytest.approx(1000 + math.log(2))


def test_confidence_one_belongs_to_the_last_bin():
    confidence = torch.tensor([1.0, 0.95], dtype=torch.float64)
    assert calibration_error(confidence, torch.tensor([False, True])) == pytest.approx(0.475)


def test_risk_coverage_area_by_hand():
    correct = torch.tensor([True, False, True, False])
    assert risk_coverage_area(torch.tensor([0.9, 0.8, 0.7, 0.6]), correct) == pytest.approx(
        (0 + 1 / 2 + 1 / 3 + 2 / 4) / 4
    )
    assert risk_coverage_area(torch.ones(4), correct) == pytest.approx(0.5)
