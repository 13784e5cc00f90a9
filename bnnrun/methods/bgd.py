"""Bayesian Gradient Descent: online variational Bayes, with no KL term (Zeno et al.; arXiv 1803.10123)."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from torch import Tensor, nn

from bnnrun.errors import UsageError
from bnnrun.methods.base import Clock, Loss, MeanFieldMethod, MethodOptions, Problem, Schedule, rate_factor
from bnnrun.nn.bgd import BGD, forget
from bnnrun.nn.mean_field import Estimator, MeanField
from bnnrun.options import Count, Fraction, Positive

# Draws share a pass while their weights, together, stay under this many numbers.
MOST_BATCHED_WEIGHTS = 20_000_000


class Options(MethodOptions):
    estimator: Estimator
    samples: Annotated[int, Field(ge=1, le=1024)]
    paired: bool | None
    sigma0: Positive
    eta: Positive
    momentum: Fraction
    schedule: Schedule
    decay_rate: Annotated[float, Field(gt=0, le=1)]
    decay_steps: Count
    guard: Positive | None
    memory: Annotated[float, Field(ge=10)] | None
    init: Literal["model", "published"]
    usual_noise = "residual"
    relearns = False

    @model_validator(mode="before")
    @classmethod
    def _follow_estimator(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_local = values.get("estimator") == "local"
        if is_local and values.get("paired") is not None:
            raise UsageError("method.paired is for method.estimator=weights. Leave it out, or set it to null.")
        usual = {"samples": 1} if is_local else {"samples": 10, "paired": True}
        return values | {key: value for key, value in usual.items() if values.get(key) is None}

    def build(self, problem: Problem) -> "BayesianGradientDescent":
        return BayesianGradientDescent(self, problem)


class BayesianGradientDescent(MeanFieldMethod[Options]):
    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        network = problem.new_network()
        if options.init == "published":
            _published_init(network)
        self.posterior = MeanField(network, options.sigma0, options.estimator)
        weight_count = sum(mean.numel() for mean in self.posterior.means)
        batched = self.posterior.can_batch_draws() and options.samples * weight_count <= MOST_BATCHED_WEIGHTS
        self.copies, self.passes = (options.samples, 1) if batched else (1, options.samples)

    def new_optimizer(self) -> BGD:
        own = self.options
        return BGD(self.posterior.pairs(), batch_size=1, eta=own.eta, guard=own.guard, momentum=own.momentum)

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        outputs = self.posterior.several(x, self.copies, bool(self.options.paired))
        return self.likelihood.training_loss(outputs, y.repeat(self.copies, 1))

    def loss_scale(self, clock: Clock) -> float:
        """Each example is evidence of its own, so the loss is the sum over the global batch."""
        return clock.batch_size

    def update(self, optimizer: BGD, clock: Clock) -> None:
        decay = self.options.decay_rate ** (clock.step / self.options.decay_steps)
        optimizer.param_groups[0]["lr"] = self.options.eta * decay * rate_factor(clock.progress, self.options.schedule)
        optimizer.batch_size = clock.batch_size
        optimizer.step()
        if self.options.memory is not None:
            forget(self.posterior.pairs(), self.options.sigma0, self.options.memory)

    def diagnostics(self, optimizer: BGD, steps: int) -> dict[str, float]:
        guard_rate = optimizer.guarded_steps.item() / steps
        optimizer.guarded_steps.zero_()
        return {"sigma_mean": self.posterior.mean_sigma(), "guard_rate": guard_rate}


def _published_init(network: nn.Module) -> None:
    """The x³ example's start: N(0, 2 / (fan_in + 1 + n)), n being the next layer's width, or the last one's own."""
    layers = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if sum(len(list(layer.parameters())) for layer in layers) != len(list(network.parameters())):
        raise UsageError("method.init=published is for fully connected networks. Use method.init=model.")
    for layer, following in zip(layers, layers[1:] + layers[-1:], strict=True):
        for parameter in layer.parameters():
            nn.init.normal_(parameter, std=math.sqrt(2 / (layer.in_features + 1 + following.out_features)))
