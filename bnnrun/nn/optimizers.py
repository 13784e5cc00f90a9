"""torch's optimizers, without their guards against its compiler, which take over a second to import it."""

from inspect import unwrap

import torch
from torch import Tensor
from torch.optim import Optimizer


class Unguarded(Optimizer):
    """The step is never compiled here."""

    add_param_group = unwrap(Optimizer.add_param_group)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)
    zero_grad = unwrap(Optimizer.zero_grad)


class AdamW(Unguarded, torch.optim.AdamW):
    step = torch.no_grad()(unwrap(torch.optim.AdamW.step))


class SGD(Unguarded, torch.optim.SGD):
    step = torch.no_grad()(unwrap(torch.optim.SGD.step))


def look_ahead(gradients: list[Tensor], averages: list[Tensor], momentum: float) -> None:
    """Nesterov's momentum, in place: the averages take in the gradients, which then become the step's direction."""
    torch._foreach_lerp_(averages, gradients, 1 - momentum)
    torch._foreach_lerp_(gradients, averages, momentum)
