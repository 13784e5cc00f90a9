"""The Bayesian Gradient Descent update (Zeno, Golan, Hoffer, Soudry; arXiv 1803.10123)."""

import math
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from bnnrun.nn.optimizers import Unguarded, look_ahead

# The guard lets σ change by a factor of at most 1.62 in one step.
LARGEST_H = 0.5


class BGD(Unguarded):
    """Updates (μ, σ) pairs from the gradient of a negative log-likelihood that is summed over the batch.

    With θ = μ + σε in the graph, a = ∂L/∂μ and c = ∂L/∂σ. With h = σc / 2:

        μ ← μ − η·σ²·a        σ ← σ·(sqrt(1 + h²) − h)

    The guard shortens μ's step where ‖Δμ/σ‖₂ would pass `guard`·sqrt(`batch_size`), and bounds h. ½‖Δμ/σ‖² is the
    KL by which the step moves the posterior, so the limit is in nats per example and does not depend on the size
    of the network. `guard=None` gives the published update.

    With `momentum`, μ's step takes Nesterov's average of a in place of a. σ's update stays as it is, except that
    no σ grows in a step that the guard changes.

    A step works in the gradients' own memory, and clears them.
    """

    def __init__(
        self,
        pairs: Iterable[tuple[Tensor, Tensor]],
        *,
        batch_size: int,
        eta: float = 1.0,
        guard: float | None = 2.0,
        momentum: float = 0.0,
    ) -> None:
        means, sigmas = zip(*pairs, strict=True)
        # η is stored as "lr" so that torch's schedulers can move it.
        super().__init__([{"params": means}, {"params": sigmas}], {"lr": eta})
        self.guard, self.momentum = guard, momentum
        self.batch_size = batch_size
        self.state[means[0]]["guarded_steps"] = means[0].new_zeros(())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"guard": self.guard, "momentum": self.momentum, "batch_size": self.batch_size}

    @property
    def guarded_steps(self) -> Tensor:
        """How many steps the guard has changed. It stays on the device, so that counting makes nobody wait."""
        return self.state[self.param_groups[0]["params"][0]]["guarded_steps"]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        pairs = zip(self.param_groups[0]["params"], self.param_groups[1]["params"], strict=True)
        used = [(mean, sigma) for mean, sigma in pairs if mean.grad is not None and sigma.grad is not None]
        if not used:
            return
        means, sigmas = [mean for mean, _ in used], [sigma for _, sigma in used]
        eta = self.param_groups[0]["lr"]
        moves, h = ([cast(Tensor, tensor.grad) for tensor in tensors] for tensors in (means, sigmas))
        if self.momentum:
            self._average(means, moves)
        torch._foreach_mul_(moves + h, sigmas + sigmas)
        torch._foreach_mul_(h, 0.5)
        if self.guard is None:
            # sqrt(1 + h²) − h cancels to nothing for a large h; this form of it does not.
            factors = [value.asinh_().neg_().exp_() for value in h]
        else:
            factors = self._guarded(moves, h, self.guard * math.sqrt(self.batch_size) / max(eta, 1e-30))
        torch._foreach_addcmul_(means, sigmas, moves, value=-eta)
        torch._foreach_mul_(sigmas, factors)
        for tensor in means + sigmas:
            tensor.grad = None

    def _average(self, means: list[Tensor], gradients: list[Tensor]) -> None:
        for mean in means:
            if "average" not in self.state[mean]:
                self.state[mean]["average"] = torch.zeros_like(mean)
        look_ahead(gradients, [self.state[mean]["average"] for mean in means], self.momentum)

    def _guarded(self, moves: list[Tensor], h: list[Tensor], longest: float) -> list[Tensor]:
        """Shortens `moves` where it must, and returns σ's factors."""
        factors = list(torch._foreach_mul(h, h))
        length = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(moves)))
        acts = (length > longest) | (torch.stack([squares.amax() for squares in factors]).amax() > LARGEST_H**2)
        if not acts.is_cpu or acts:  # asking a GPU would make the host wait, which costs more than these passes
            self.guarded_steps.add_(acts)
            torch._foreach_mul_(moves, (longest / length).clamp(max=1))
            torch._foreach_clamp_min_(h, -LARGEST_H)
            torch._foreach_clamp_max_(h, LARGEST_H)
            if self.momentum:  # it prolongs an overshoot, in which a growing σ would loosen the guard itself
                torch._foreach_maximum_(h, [LARGEST_H * (acts.to(h[0].dtype) - 1)] * len(h))
            factors = list(torch._foreach_mul(h, h))
        torch._foreach_add_(factors, 1)
        torch._foreach_sqrt_(factors)
        torch._foreach_sub_(factors, h)
        return factors


@torch.no_grad()
def forget(pairs: Iterable[tuple[Tensor, Tensor]], prior_std: float, memory: float) -> None:
    """A pull towards N(0, σₚ²), so that σ does not shrink for ever (MESU: Bonnet et al.; arXiv 2504.13569).

    Δμ = −σ²·μ / (M·σₚ²)        Δσ = σ·(σₚ² − σ²) / (2·M·σₚ²)
    """
    means, sigmas = map(list, zip(*pairs, strict=True))
    variances, pull = torch._foreach_mul(sigmas, sigmas), 1 / (memory * prior_std**2)
    torch._foreach_addcmul_(means, means, variances, value=-pull)
    torch._foreach_sub_(variances, prior_std**2)
    torch._foreach_addcmul_(sigmas, sigmas, variances, value=-pull / 2)
