"""MC dropout: loss = mean NLL, and dropout stays on for prediction (Gal, Ghahramani; arXiv 1506.02142)."""

import torch
from torch import Tensor, nn

from bnnrun.errors import UsageError
from bnnrun.methods.base import GradientOptions, Problem
from bnnrun.methods.sgd import Plain
from bnnrun.nn.surgery import replace_layers

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


class Options(GradientOptions):
    def build(self, problem: Problem) -> "MonteCarloDropout":
        return MonteCarloDropout(self, problem)


class MonteCarloDropout(Plain):
    random_draws = True

    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        if not any(isinstance(module, DROPOUTS) and module.p > 0 for module in self.network.modules()):
            raise UsageError("method=dropout needs a network with an nn.Dropout layer, and a model.dropout above 0.")
        replace_layers(self.network, lambda layer: AlwaysOn(layer) if isinstance(layer, DROPOUTS) else layer)


class AlwaysOn(nn.Module):
    """In evaluation mode all rows share one mask: a draw is one network, whatever else is in the batch."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.layer(x)
        return x * self.layer.train()(torch.ones(1, *x.shape[1:], dtype=x.dtype)).to(x.device)
