"""BatchNorm over several ranks, and over several passes of one step."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bnnrun.nn.surgery import replace_layers


def synchronize_batch_norms(network: nn.Module) -> None:
    """Normalise by the global batch, so that the rank count does not change the experiment."""
    replace_layers(network, lambda layer: SyncBatchNorm(layer) if isinstance(layer, _BatchNorm) else layer)


class SyncBatchNorm(_BatchNorm):
    """torch's refuses CPU tensors, and on a GPU makes the host wait in every layer."""

    def __init__(self, layer: _BatchNorm) -> None:
        nn.Module.__init__(self)
        vars(self).update(vars(layer))

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        shape, others = (-1, *[1] * (x.dim() - 2)), [0, *range(2, x.dim())]
        own_count = x.numel() // x.shape[1]
        own_variance, own_mean = (moment.double() for moment in torch.var_mean(x.float(), others, correction=0))
        moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean.square()])
        count, total, squares = _SumOverRanks.apply(own_count * moments)
        mean = total / count
        variance = squares / count - mean.square()
        if self.track_running_stats:
            self._track(mean.detach(), (variance * count / (count - 1)).detach())
        out = (x - mean.float().view(shape)) * (variance + self.eps).rsqrt().float().view(shape)
        if self.weight is not None:
            out = out * self.weight.view(shape)
        return (out if self.bias is None else out + self.bias.view(shape)).to(x.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean), momentum)
        self.running_var.lerp_(variance.to(self.running_var), momentum)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: object, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)
