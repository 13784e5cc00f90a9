"""Classes: a softmax over logits. Calibration is a temperature."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.likelihoods import CONFIDENCE_BINS
from bnnrun.likelihoods.base import Likelihood, Metrics, Summary


class Categorical(Likelihood):
    uncertainty_unit = "entropy (nats)"

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.outputs = classes

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return F.cross_entropy(outputs.float(), encoded)

    def predictive_nll(self, draws: Tensor, y: Tensor, calibration: float) -> Tensor:
        of_truth = (draws / calibration).log_softmax(-1)[:, torch.arange(len(y)), y]
        return math.log(len(draws)) - of_truth.double().logsumexp(0)

    def quick_metrics(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        correct = draws.softmax(-1).mean(0).argmax(-1) == y
        return {"nll": self.predictive_nll(draws, y, 1).mean().item(), "accuracy": correct.double().mean().item()}

    def accumulator(self, calibration: float) -> "RunningMean":
        return RunningMean(calibration)

    def metrics(self, summary: Summary, y: Tensor) -> Metrics:
        log_probs, nll = summary["log_probs"], summary["nll"]
        probs = log_probs.exp()
        confidence, predicted = probs.max(1)
        correct = predicted == y
        ranked = log_probs.topk(min(3, self.outputs)).indices == y[:, None]
        return {
            "n": len(y),
            "nll": nll.mean().item(),
            "accuracy": correct.double().mean().item(),
            **{f"top{k}": ranked[:, :k].any(1).double().mean().item() for k in (2, 3) if k < self.outputs},
            "nll_misclassified": None if correct.all() else nll[~correct].mean().item(),
            "brier": (probs.square().sum(1) - 2 * (-nll).exp() + 1).mean().item(),
            "ece": calibration_error(confidence, correct),
            "aurc": risk_coverage_area(confidence, correct),
        }

    def predictions(self, summary: Summary) -> Tensor:
        return summary["log_probs"].exp()


class RunningMean:
    """Keeps sums only, so memory does not grow with the number of draws."""

    def __init__(self, temperature: float) -> None:
        self.temperature = temperature
        self.count = 0
        self.log_sum = torch.tensor(-math.inf, dtype=torch.float64)
        self.entropy_sum = torch.zeros((), dtype=torch.float64)

    def add(self, draws: Tensor) -> None:
        log_probs = (draws.double() / self.temperature).log_softmax(-1)
        self.count += len(draws)
        self.log_sum = torch.logaddexp(self.log_sum, log_probs.logsumexp(0))
        self.entropy_sum = self.entropy_sum + _entropy(log_probs).sum(0)

    def summary(self, y: Tensor | None) -> Summary:
        log_probs = (self.log_sum - math.log(self.count)).clamp(max=0)
        total, aleatoric = _entropy(log_probs), self.entropy_sum / self.count
        summary = {
            "log_probs": log_probs,
            "total": total,
            "aleatoric": aleatoric,
            "epistemic": (total - aleatoric).clamp(min=0),
        }
        if y is not None:
            summary["nll"] = -log_probs.gather(1, y[:, None])[:, 0]
        return summary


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
    """The mean error rate among the k most confident examples, over every k. Tied examples share their errors."""
    _, level, count = (-confidence).unique(return_inverse=True, return_counts=True)
    errors = (level.bincount((~correct).double()) / count).repeat_interleave(count)
    return (errors.cumsum(0) / torch.arange(1, len(errors) + 1)).mean().item()


def _entropy(log_probs: Tensor) -> Tensor:
    return torch.special.entr(log_probs.exp()).sum(-1)
