"""The mean of the draws' softmaxes: the distribution that a class's draws make together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor
from torch.compiler import is_exporting

from bnnrun.likelihoods.base import Level, Predictive, Summary

NUMBERS_AT_ONCE = 2**18
MOST_CLASSES_IN_DOUBLE = 100
LEAST_LOG_PROB = -80  # below it, float32 has lost its digits
NEARLY_CERTAIN = 0.995


@dataclass(frozen=True)
class MeanSoftmax(Predictive):
    logits: Tensor  # draws × examples × classes
    temperature: float
    least: float  # probability of a class

    @cached_property
    def log_probs(self) -> Tensor:
        total = sum(probs.sum(0).double() for probs in self._softmaxes())
        log_probs = torch.as_tensor(total / len(self.logits)).contiguous().log().clamp(max=0)
        if not is_exporting() and (vanished := log_probs.amin(1) < LEAST_LOG_PROB).any():
            exact = (self.logits[:, vanished].double() / self.temperature).log_softmax(-1).logsumexp(0)
            log_probs[vanished] = (exact - math.log(len(self.logits))).clamp(max=0)
        return log_probs

    @property
    def mean(self) -> Tensor:
        return self.log_probs.exp()

    def log_prob(self, y: Tensor) -> Tensor:
        return self.log_probs.gather(1, y)[:, 0]

    def surprise(self, y: Tensor) -> Tensor:
        return -self.log_prob(y)

    def sample(self, count: int, generator: Generator) -> Tensor:
        return self.mean.multinomial(count, replacement=True, generator=generator).T

    def summary(self, levels: Sequence[Level]) -> Summary:
        total = _entropy(self.mean)
        aleatoric = torch.stack([_entropy(probs).sum(0) for probs in self._softmaxes()]).sum(0) / len(self.logits)
        return {
            "log_probs": self.log_probs,
            "total": total,
            "aleatoric": aleatoric,
            "epistemic": (total - aleatoric).clamp(min=0),
            **{f"set{level.name}": self._set(level) for level in levels},
        }

    def novelty(self) -> Summary:
        """The energy (Liu et al.; arXiv 2010.03759) is of the logits before calibration, as in the literature."""
        return {"max_probability": 1 - self.mean.amax(1), "energy": -self.logits.logsumexp(2).double().mean(0)}

    def _set(self, level: Level) -> Tensor:
        # Where classes separate, the limits lie among scores that differ by rounding alone.
        members = self.mean >= NEARLY_CERTAIN * (1 - self.least * (self.log_probs.shape[1] - 1))
        if not level.assured:  # the likeliest classes, until they hold that share
            probs, order = self.mean.sort(descending=True, stable=True)
            members = members.scatter(1, order, probs.cumsum(1) - probs < level.share)
        return members if level.limits is None else members | (-self.log_probs <= torch.tensor(level.limits))

    def _softmaxes(self) -> Iterator[Tensor]:
        classes = self.logits.shape[-1]
        together = len(self.logits) if is_exporting() else max(NUMBERS_AT_ONCE // self.logits[0].numel(), 1)
        for logits in self.logits.split(together):
            if is_exporting():
                probs = (logits.double() / self.temperature).softmax(-1)
            elif classes > MOST_CLASSES_IN_DOUBLE:
                probs = (logits / self.temperature).softmax(-1)
            else:  # along a short last dimension, torch would take one number at a time
                scaled = logits.mT.contiguous().double()
                weights = (scaled - scaled.amax(1, keepdim=True)).mul_(1 / (math.log(2) * self.temperature)).exp2_()
                probs = weights.div_(weights.sum(1, keepdim=True)).mT
            yield probs.mul_(1 - self.least * classes).add_(self.least) if self.least else probs


def _entropy(probs: Tensor) -> Tensor:
    return -probs.clamp(min=torch.finfo(probs.dtype).tiny).log_().mul_(probs).sum(-1).double()
