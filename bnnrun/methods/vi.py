"""Mean-field variational inference: loss = mean NLL + β·KL / N (Blundell et al.; arXiv 1505.05424)."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from bnnrun.methods.base import GradientOptions, Loss, MeanFieldMethod, Problem, VariationalMethod
from bnnrun.nn.mean_field import Estimator, MeanField
from bnnrun.options import Positive


class Options(GradientOptions):
    estimator: Estimator
    samples: Annotated[int, Field(ge=1, le=1024)]
    sigma0: Positive
    prior_std: Positive
    beta: Positive

    def build(self, problem: Problem) -> "VariationalInference":
        return VariationalInference(self, problem)


class VariationalInference(VariationalMethod[Options], MeanFieldMethod[Options]):
    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        self.posterior = MeanField(problem.new_network(), options.sigma0, options.estimator, log_scale=True)
        self.passes = options.samples
        self.final_beta = options.beta

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.posterior.means}, {"params": list(self.posterior.scales), "weight_decay": 0.0}]

    def kl(self) -> Tensor:
        """From the prior N(0, prior_std²), summed over the weights."""
        mean, log_sigma = (
            torch.cat([part.flatten() for part in parts]) for parts in zip(*self.posterior.pairs(), strict=True)
        )
        sigma, prior_std = log_sigma.exp(), self.options.prior_std
        squares = (mean.dot(mean) + sigma.dot(sigma)) / (2 * prior_std**2)
        return squares - log_sigma.sum() + len(mean) * (math.log(prior_std) - 0.5)

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        loss = self.likelihood.training_loss(self.posterior(x), y)
        with torch.autocast(x.device.type, enabled=False):
            return self.penalized(loss, self.kl())

    def diagnostics(self, optimizer: Any, steps: int) -> dict[str, float]:
        return {"kl": self.kl().item(), "sigma_mean": self.posterior.mean_sigma()}
