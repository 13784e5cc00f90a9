"""What a method gives the trainer and evaluation, and the optimizer that the gradient methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bnnrun.devices import CPU, seed_device, stream_seed
from bnnrun.likelihoods.base import Likelihood, Loss
from bnnrun.nn.footprint import Footprint
from bnnrun.nn.mean_field import MeanField
from bnnrun.nn.muon import Muon, hidden_weights
from bnnrun.nn.optimizers import SGD, AdamW
from bnnrun.options import NonNegative, Positive
from bnnrun.own_code import Keeping

Schedule = Literal["decay", "linear", "cycle", "constant"]


@dataclass(frozen=True)
class Problem:
    new_network: Callable[[], nn.Module]
    likelihood: Likelihood
    train_size: int


class Clock(NamedTuple):
    step: int
    progress: float  # the share of the run's steps that is done
    batch_size: int  # of this step, over all ranks


class MethodOptions(Keeping):
    name: str
    usual_noise: ClassVar[Literal["output", "residual"]] = "output"  # of a number, unless likelihood.noise says
    relearns: ClassVar[bool] = True  # the earlier rows, in an update; false where the posterior stands for them

    @abstractmethod
    def build(self, problem: Problem) -> "Method[Any]": ...


class GradientOptions(MethodOptions):
    optimizer: Literal["sgd", "adam", "muon"]
    lr: Positive
    weight_decay: NonNegative
    schedule: Schedule
    clip: Positive | None


Own = TypeVar("Own", bound=MethodOptions)
OwnGradient = TypeVar("OwnGradient", bound=GradientOptions)


class Method(nn.Module, ABC, Generic[Own]):
    """A module whose forward is its loss and whose state dict is its posterior."""

    components = 1  # `-n` counts draws per component
    random_draws = True  # false where a component always gives the same output
    keeps_last_epoch = False  # whatever held-out rows say
    passes = 1  # forward and backward passes a step; their gradients are averaged

    def __init__(self, options: Own, problem: Problem) -> None:
        super().__init__()
        self.options = options
        self.likelihood = problem.likelihood
        self.train_size = problem.train_size
        self.footprint: Footprint | None = None  # measured when it is first needed

    @abstractmethod
    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        """The loss per example. `positions` numbers the examples through the whole run, across batches and ranks."""

    @abstractmethod
    def new_optimizer(self) -> Optimizer: ...

    def begin_step(self, clock: Clock) -> None:
        """Move any schedule that the loss depends on."""

    def loss_scale(self, clock: Clock) -> float:
        return 1.0

    @abstractmethod
    def update(self, optimizer: Any, clock: Clock) -> None:
        """Apply the step's gradients with the optimizer from `new_optimizer`."""

    def after_training(self, batches: Iterator[tuple[Tensor, Tensor]]) -> None:
        """Called once the kept weights are in place, with an epoch of inputs and targets."""

    @abstractmethod
    def draw(self, x: Tensor, index: int) -> Tensor:
        """The outputs of one network from the posterior, the same network for every row.

        Its component is `index` modulo `components`. Make its noise on the CPU, which is seeded from `index`: the
        draw is then the same network on every device.
        """

    def draws(self, x: Tensor, indices: range, together: int | None = None) -> Tensor:
        """Draws × examples × outputs. An index always names the same network, so batching changes no prediction.

        At most `together` draws may share a pass.
        """
        outputs = []
        for index in indices:
            seed_draw(index)
            outputs.append(self.draw(x, index))
        return torch.stack(outputs)

    def noiseless(self, x: Tensor) -> Tensor:
        """The outputs of one network at the posterior's centre, whose features measure distance."""
        return self.draws(x, range(1))[0]

    def diagnostics(self, optimizer: Any, steps: int) -> dict[str, float]:
        """Figures for history.csv, asked for after each epoch of `steps` steps."""
        return {}

    def uncovered(self) -> list[str]:
        """The layers that this method has to leave deterministic."""
        return []


class MeanFieldMethod(Method[Own]):
    """With a Gaussian on every weight."""

    posterior: MeanField

    def draw(self, x: Tensor, index: int) -> Tensor:
        return self.posterior.portable_draw(x)

    def noiseless(self, x: Tensor) -> Tensor:
        return self.posterior.network(x)


class GradientMethod(Method[OwnGradient]):
    """Trained by SGD with Nesterov momentum, AdamW or Muon. The schedule moves the first parameter group alone."""

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def networks(self) -> Iterable[nn.Module]:
        """Those that learn independently."""
        return [self]

    @cached_property
    def clipped_together(self) -> list[list[nn.Parameter]]:
        return [list(network.parameters()) for network in self.networks()]

    def new_optimizer(self) -> Optimizer:
        settings: dict[str, Any] = {"lr": self.options.lr, "weight_decay": self.options.weight_decay}
        settings["fused"] = next(self.parameters()).device.type in ("cpu", "cuda")
        if self.options.optimizer == "muon":
            hidden = [weight for network in self.networks() for weight in hidden_weights(network)]
            return Muon(self.parameter_groups(), hidden, **settings)
        if self.options.optimizer == "adam":
            return AdamW(self.parameter_groups(), **settings)
        return SGD(self.parameter_groups(), momentum=0.9, nesterov=True, **settings)

    def rate(self, progress: float) -> float:
        return self.options.lr * rate_factor(progress, self.options.schedule)

    def update(self, optimizer: Optimizer, clock: Clock) -> None:
        optimizer.param_groups[0]["lr"] = self.rate(clock.progress)
        if self.options.clip is not None:
            for parameters in self.clipped_together:
                nn.utils.clip_grad_norm_(parameters, self.options.clip, foreach=True)
        optimizer.step()


class VariationalMethod(GradientMethod[OwnGradient]):
    """Loss = mean NLL + β·KL / N, where β rises over the run."""

    beta: Tensor
    final_beta = 1.0

    def __init__(self, options: OwnGradient, problem: Problem) -> None:
        super().__init__(options, problem)
        # A tensor, so that a compiled loss is not compiled again when it moves.
        self.register_buffer("beta", torch.zeros(()), persistent=False)

    def begin_step(self, clock: Clock) -> None:
        self.beta.fill_(self.final_beta * kl_weight(clock.progress))

    def penalized(self, loss: Loss, kl: Tensor) -> Loss:
        return Loss(loss.objective + self.beta * kl / self.train_size, loss.nll)


def seed_draw(index: int) -> None:
    seed_device(CPU, stream_seed("draw", index=index))


def noise_of_draws(indices: range, shape: Sequence[int], like: Tensor) -> Tensor:
    """Draws × `shape`, standard normal. Each draw's follows from its index alone."""
    noise = torch.empty(len(indices), *shape, dtype=like.dtype)
    for own, index in zip(noise, indices, strict=True):
        seed_draw(index)
        own.normal_()
    return noise.to(like.device)


def rate_factor(progress: float, schedule: Schedule = "decay") -> float:
    """`decay` is flat until half of the run, down to 1% at nine tenths, then flat. `cycle` peaks at half."""
    decayed = 1 - 0.99 * min(max((progress - 0.5) / 0.4, 0), 1)
    cycled = min(0.1 + 1.8 * progress, 2 * (1 - progress))
    return {"decay": decayed, "linear": 1 - progress, "cycle": cycled, "constant": 1.0}[schedule]


def kl_weight(progress: float) -> float:
    """From 0 to 1 over the first two thirds of the run."""
    return min(1.5 * progress, 1)
