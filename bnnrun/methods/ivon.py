"""IVON: variational learning by Newton's method, with σ² = 1 / (N·(h + δ)) (Shen et al.; arXiv 2402.17641)."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from bnnrun.methods.base import Clock, Loss, MeanFieldMethod, MethodOptions, Problem, Schedule, rate_factor
from bnnrun.nn.mean_field import Estimator, MeanField
from bnnrun.nn.optimizers import Unguarded
from bnnrun.options import Fraction, Positive


class Options(MethodOptions):
    estimator: Estimator
    lr: Positive
    weight_decay: Positive
    hessian: Positive
    beta1: Fraction
    beta2: Fraction
    evidence: Positive
    schedule: Schedule
    clip: Positive | None

    def build(self, problem: Problem) -> "Ivon":
        return Ivon(self, problem)


class Ivon(MeanFieldMethod[Options]):
    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        self.size = options.evidence * problem.train_size
        sigma = (self.size * (options.hessian + options.weight_decay)) ** -0.5
        self.posterior = MeanField(problem.new_network(), sigma, options.estimator)

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        return self.likelihood.training_loss(self.posterior(x), y)

    def new_optimizer(self) -> "NewtonSteps":
        return NewtonSteps(self.posterior.pairs(), self.options, self.size)

    def update(self, optimizer: "NewtonSteps", clock: Clock) -> None:
        optimizer.move(self.options.lr * rate_factor(clock.progress, self.options.schedule), clock.step + 1)

    def diagnostics(self, optimizer: Any, steps: int) -> dict[str, float]:
        return {"sigma_mean": self.posterior.mean_sigma()}


class NewtonSteps(Unguarded):
    """With θ = m + σε in the graph, G is ∂L/∂m, and the Hessian's estimate G·ε / σ is ∂L/∂σ / σ.

    The curvature h + δ is kept in σ alone, so that a posterior carries it into an update.
    """

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]], options: Options, size: float) -> None:
        means, sigmas = zip(*pairs, strict=True)
        super().__init__([{"params": means}, {"params": sigmas}], {})
        self.options, self.size = options, size
        for mean in means:
            self.state[mean]["average"] = torch.zeros_like(mean)

    @torch.no_grad()
    def move(self, rate: float, step: int) -> None:
        own, pairs = self.options, zip(*(group["params"] for group in self.param_groups), strict=True)
        means, sigmas = map(list, zip(*(pair for pair in pairs if pair[0].grad is not None), strict=True))
        if own.clip is not None:  # both estimates shrink alike
            norm = nn.utils.get_total_norm([mean.grad for mean in means], foreach=True)
            nn.utils.clip_grads_with_norm_([*means, *sigmas], own.clip, norm, foreach=True)
        moves, change = ([cast(Tensor, tensor.grad) for tensor in tensors] for tensors in (means, sigmas))
        averages = [self.state[mean]["average"] for mean in means]
        torch._foreach_lerp_(averages, moves, 1 - own.beta1)

        # With u = (1 − β₂)·(H − h) / (h + δ), the published update multiplies h + δ by 1 + u + u² / 2.
        torch._foreach_add_(change, sigmas, alpha=own.weight_decay)
        torch._foreach_mul_(change, sigmas)
        torch._foreach_mul_(change, (1 - own.beta2) * self.size)
        torch._foreach_add_(change, own.beta2)
        torch._foreach_mul_(change, change)
        torch._foreach_add_(change, 1)
        torch._foreach_mul_(change, 0.5)
        torch._foreach_sqrt_(change)
        torch._foreach_div_(sigmas, change)

        correction = 1 - own.beta1**step
        moves = list(torch._foreach_add(averages, means, alpha=own.weight_decay * correction))
        torch._foreach_mul_(moves, sigmas)
        torch._foreach_addcmul_(means, moves, sigmas, -rate * (own.hessian + own.weight_decay) * self.size / correction)
