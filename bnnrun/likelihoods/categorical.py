"""Classes: a softmax over logits. Calibration is a temperature."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Target
from bnnrun.data.tables.labels import YES_NO, key_of
from bnnrun.errors import some
from bnnrun.likelihoods import class_metrics
from bnnrun.likelihoods.base import (
    AS_DRAWN,
    Columns,
    Correction,
    Coverage,
    Level,
    Likelihood,
    LikelihoodOptions,
    Loss,
    Metrics,
    Named,
    Noise,
    Predictive,
    Summary,
)
from bnnrun.likelihoods.softmax import LEAST_LOG_PROB, MeanSoftmax
from bnnrun.likelihoods.targets import require_classes, typed_classes

# A class is reported as missed if under this share of its examples is found, and it has this many.
LOW_RECALL = 0.25
FEWEST_MISSED = 3


class Options(LikelihoodOptions):
    def settled(self, target: Target, usual_noise: Noise) -> "Options":
        require_classes(target, "likelihood=categorical")
        return self.model_copy(update={"noise": None})

    def build(self, target: Target) -> "Categorical":
        return Categorical(target, self.smoothing)


class Categorical(Likelihood):
    task = "classification"
    uncertainty_unit = "entropy (nats)"
    headline = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "auroc": "AUROC",
        "average_precision": "average precision",
        "coverage95": "95% set covers",
        "set_size95": "95% set's size",
        "nll": "NLL",
    }
    plots = ("reliability", "confusion", "ranking")
    loss = "nll"
    calibration_metric = "ece"
    baseline_name = "the training rows' class shares"
    subject = "a class"
    meanings = {
        "balanced_accuracy": "the accuracy if all classes were equally common",
        "accuracy": "the share that it gets right",
        "auroc": "how well it ranks the cases; 0.5 is chance and 1 is perfect",
        "average_precision": "how many of the cases that it ranks first are right",
        "coverage95": "how often the true class is in the set",
        "set_size95": "how many classes the set has, on average",
        "nll": "how surprising the truth is; lower is better",
    }
    explained = "the share of log loss explained"

    def __init__(self, target: Target, smoothing: float = 0.0) -> None:
        super().__init__(target)
        self.smoothing = smoothing
        self.classes = require_classes(target, "likelihood=categorical")
        self.outputs = self.strata = len(self.classes)

    def purpose_in_words(self) -> str:
        return (
            f"one of {self.outputs:,} classes ({some(self.classes)}), "
            "with a set of classes that should hold the true one 95% of the time"
        )

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return F.cross_entropy(outputs.float(), encoded[:, 0])

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        nll = self.nll(outputs, encoded)
        return Loss(nll.lerp(-outputs.float().log_softmax(1).mean(), self.smoothing) if self.smoothing else nll, nll)

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        probs = outputs.float().softmax(1)
        return probs.diag_embed() - probs[:, :, None] * probs[:, None]

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> MeanSoftmax:
        """After n rows without a mistake, the chance of one is 1 / (n + 2): no prediction claims more than that.

        The temperature does not grow with time: flatter probabilities would drop the common classes from their sets.
        """
        doubt = 0.0 if correction.evidence is None else 1 / (correction.evidence + 2)
        return MeanSoftmax(draws.flatten(0, 1), correction.factor, doubt / (self.outputs - 1))

    def baseline(self, y: Tensor) -> Tensor:
        return y[:, 0].bincount(minlength=self.outputs).double().clamp(min=0.5).log()

    def quick_metrics(self, predictive: Predictive, y: Tensor) -> dict[str, float]:
        correct = predictive.mean.argmax(1) == y[:, 0]
        return {"nll": -predictive.log_prob(y).mean().item(), "accuracy": correct.double().mean().item()}

    def metrics(self, summary: Summary, y: Tensor) -> Metrics:
        log_probs, nll = summary["log_probs"], summary["nll"]
        probs = log_probs.exp()
        confidence, predicted = probs.max(1)
        correct = predicted == y[:, 0]
        ranked = log_probs.topk(min(3, self.outputs)).indices == y
        return {
            "n": len(y),
            **dict.fromkeys(self.headline),  # AUROC stays None where the examples are of one class
            **{name: values.mean().item() for name, values in self.influences(summary, y).items()},
            **{f"top{k}": ranked[:, :k].any(1).double().mean().item() for k in (2, 3) if k < self.outputs},
            "nll_misclassified": None if correct.all() else nll[~correct].mean().item(),
            "brier": (probs.square().sum(1) - 2 * (-nll).exp() + 1).mean().item(),
            "ece": class_metrics.calibration_error(confidence, correct),
            "aurc": class_metrics.risk_coverage_area(confidence, correct),
        }

    def influences(self, summary: Summary, y: Tensor) -> dict[str, Tensor]:
        labels = y[:, 0]
        correct = (summary["log_probs"].argmax(1) == labels).double()
        ranked = class_metrics.rankings(summary["log_probs"], labels)
        counted = [ranked[rarer_class(labels)]] if ranked and self.outputs == 2 else list(ranked.values())
        return {
            "accuracy": correct,
            "balanced_accuracy": class_metrics.mean_over_classes(correct, labels),
            **{key: torch.stack([own[key] for own in counted]).mean(0) for key in (counted[0] if counted else ())},
            "coverage95": summary["set95"].gather(1, y)[:, 0].double(),
            "set_size95": summary["set95"].sum(1).double(),
            "nll": summary["nll"],
        }

    def name_strata(self, chosen: Tensor) -> str:
        return some(self.classes[code] for code in chosen.nonzero()[:, 0])

    def details(self, summary: Summary, y: Tensor) -> dict[str, Any]:
        log_probs, labels = summary["log_probs"], y[:, 0]
        confidence, predicted = log_probs.exp().max(1)
        figures = class_metrics.class_figures(self.classes, log_probs, summary["set95"].gather(1, y)[:, 0], labels)
        if self.outputs == 2:
            figures["positive_class"] = self.classes[rarer_class(labels)]
        return figures | {"reliability": class_metrics.reliability(confidence, predicted == labels)}

    def warnings(self, figures: dict[str, Any], baseline: Tensor) -> list[str]:
        found, accuracy = [], figures["baseline"]["accuracy"]
        if figures["test"]["accuracy"] <= accuracy + figures["standard_error"]["accuracy"]:
            found.append(f"Accuracy says little here: always naming the most common class scores {accuracy:.3f}.")
        is_learned = dict(zip(self.classes, (baseline >= 0).tolist(), strict=True))
        if absent := [name for name in self.classes if not is_learned[name]]:
            found.append(f"No training row is of {some(absent)}, so no prediction or set can be trusted to find it.")
        missed = [
            f"{name} ({round(own['recall'] * own['count'])} of {own['count']})"
            for name, own in figures["classes"].items()
            if is_learned[name] and own["count"] >= FEWEST_MISSED and own["recall"] < LOW_RECALL
        ]
        if missed:
            found.append(f"`prediction` finds few or none of: {some(missed)}. To catch them, use `set95` or `p_CLASS`.")
        return found

    def agreement(self, y: Tensor, first: Tensor, second: Tensor) -> float:
        by_chance = 1 - (y[:, 0].bincount() / len(y)).square().sum()
        return 1 - ((y[first] != y[second]).double().mean() / by_chance).item()

    def columns(self, summary: Summary, levels: Sequence[Level]) -> Columns:
        probs = summary["log_probs"].exp()
        chosen = summary["chosen"] if "chosen" in summary else probs.argmax(1)
        columns: Columns = {
            "prediction": Named(chosen, self.classes),
            "confidence": probs.gather(1, chosen[:, None])[:, 0],
        }
        # A cell such as -1|1 would need a leading quote to stay text in a spreadsheet, and 1|-1 does not.
        order = sorted(range(self.outputs), key=lambda code: self.classes[code][:1] in "=+-@")
        for name in (f"set{level.name}" for level in levels):
            columns[name] = Named(summary[name][:, order], [self.classes[code] for code in order])
        columns |= {f"p_{name}": own for name, own in zip(self.classes, probs.unbind(1), strict=True)}
        return columns | {"entropy": summary["total"], "epistemic": summary["epistemic"]}

    def positive(self, held_strata: Tensor) -> int | None:
        """The one that says yes, or else the rarer."""
        if self.outputs != 2:
            return None
        answers = [YES_NO.get(key_of(name)) for name in self.classes]
        return answers.index("yes") if "yes" in answers else rarer_class(held_strata)

    def with_threshold(self, summary: Summary, positive: int, threshold: float) -> Summary:
        is_positive = summary["log_probs"][:, positive].exp() >= threshold
        return summary | {"chosen": (is_positive if positive else ~is_positive).long()}

    def losses(self, mean: Tensor, y: Tensor) -> Tensor:
        return -mean.gather(1, y)[:, 0].clamp(min=math.exp(LEAST_LOG_PROB)).log()

    def curves(self, positive: int | None) -> dict[str, list[str]]:
        names = self.classes if positive is None else [self.classes[positive]]
        return {f"chance of {name}": [f"p_{name}"] for name in names}

    def coverages(self, summary: Summary, y: Tensor) -> list[Coverage]:
        sets, name = summary["set95"], self.target.name
        along: Columns = {
            f"true {name}": Named(y[:, 0], self.classes),
            "confidence": summary["log_probs"].amax(1).exp(),
        }
        return [Coverage(name, sets.gather(1, y)[:, 0].double(), sets.sum(1).double(), along)]

    def decisions(self, summary: Summary, y: Tensor, positive: int | None) -> dict[str, list[dict[str, Any]]]:
        confidence, predicted = (probs := summary["log_probs"].exp()).max(1)
        tables = {"risk_coverage": class_metrics.referrals(confidence, predicted == y[:, 0])}
        if positive is not None:
            tables["thresholds"] = class_metrics.thresholds(probs[:, positive], y[:, 0] == positive)
        return tables

    def in_python(self, columns: pd.DataFrame) -> pd.DataFrame:
        labels = dict(zip(self.classes, typed_classes(self.target) or (), strict=True))
        return columns.assign(prediction=columns["prediction"].map(labels))

    def samples_in_python(self, samples: Tensor) -> np.ndarray:
        return np.array(typed_classes(self.target))[samples.numpy()]

    def predictions(self, summary: Summary) -> Tensor:
        return summary["log_probs"].exp()


def rarer_class(labels: Tensor) -> int:
    """Of two: the one whose precision is worth knowing."""
    return int(2 * labels.sum() <= len(labels))
