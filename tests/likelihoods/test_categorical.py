import math

import pytest
import torch
from scipy.stats import entropy
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from bnnrun.data.schema import Target
from bnnrun.likelihoods import categorical, softmax
from bnnrun.likelihoods.base import Correction, Level
from bnnrun.likelihoods.class_metrics import calibration_error, risk_coverage_area


def likelihood_of(classes):
    return categorical.Categorical(Target(classes=list("abcdefg"[:classes])))


def summarize(draws, y, temperature=1.0):
    likelihood = likelihood_of(draws.shape[-1])
    predictive = likelihood.predictive(draws[None], Correction(temperature))
    summary = predictive.summary([Level(0.95)]) | predictive.scores(y[:, None])
    return summary, likelihood.metrics(summary, y[:, None])


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_metrics_agree_with_other_libraries(classes, monkeypatch):
    monkeypatch.setattr(softmax, "NUMBERS_AT_ONCE", 2000)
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


@pytest.mark.parametrize("classes", [2, 4])
def test_figures_of_each_class_agree_with_scikit_learn_where_scores_are_tied(classes):
    y = torch.multinomial(torch.arange(1.0, classes + 1).square(), 500, replacement=True)
    logits = (torch.eye(classes)[y] + torch.randn(500, classes)).round()
    summary, ours = summarize(logits[None], y)
    scores, predicted = summary["log_probs"], summary["log_probs"].argmax(1)
    details = likelihood_of(classes).details(summary, y[:, None])
    precision, recall, _, count = sk.precision_recall_fscore_support(y, predicted)
    expected = {"precision": precision, "recall": recall, "count": count}
    expected["auroc"] = sk.roc_auc_score(torch.eye(classes)[y], scores, average=None)
    expected["average_precision"] = sk.average_precision_score(torch.eye(classes)[y], scores, average=None)
    for name, values in expected.items():
        assert [own[name] for own in details["classes"].values()] == pytest.approx(values)
    assert details["confusion"] == sk.confusion_matrix(y, predicted).tolist()
    assert ours["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(y, predicted))
    for name in ("auroc", "average_precision"):  # of two classes, the rarer one's
        assert ours[name] == pytest.approx(expected[name][0] if classes == 2 else expected[name].mean())


def test_an_uncalibrated_set_takes_the_likeliest_classes_until_they_hold_the_level():
    likelihood, levels = likelihood_of(3), [Level(0.5), Level(0.8), Level(0.95)]
    summary = likelihood.predictive(torch.tensor([0.3, 0.1, 0.6]).log().view(1, 1, 1, 3)).summary(levels)
    columns = likelihood.columns(summary, levels)
    assert [columns[name].texts()[0] for name in ("set50", "set80", "set95")] == ["c", "a|c", "a|b|c"]


def test_a_set_does_not_start_like_a_formula():
    likelihood, levels = categorical.Categorical(Target(classes=["-1", "1"])), [Level(0.95)]
    summary = likelihood.predictive(torch.zeros(1, 1, 1, 2)).summary(levels)
    assert likelihood.columns(summary, levels)["set95"].texts().tolist() == ["1|-1"]


def test_perfect_and_certain_predictions():
    y = torch.tensor([0, 1, 1])
    _, ours = summarize(1e4 * torch.eye(2)[y][None], y)
    ones = ["accuracy", "balanced_accuracy", "auroc", "average_precision", "coverage95", "set_size95"]
    assert ours == {"n": 3, "nll": 0, "nll_misclassified": None, "brier": 0, "ece": 0, "aurc": 0} | dict.fromkeys(
        ones, 1
    )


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


def test_smoothing_changes_the_objective_and_not_the_reported_nll():
    logits, y = torch.randn(6, 3), torch.randint(3, (6, 1))
    loss = categorical.Categorical(Target(classes=list("abc")), smoothing=0.2).training_loss(logits, y)
    expected = [torch.nn.functional.cross_entropy(logits, y[:, 0], label_smoothing=share) for share in (0.2, 0)]
    torch.testing.assert_close(list(loss), expected)
