"""MC dropout: loss = mean NLL, and dropout stays on for prediction (Gal, Ghahramani; arXiv 1506.02142)."""

from torch import Tensor, nn

from bnnrun.errors import UsageError
from bnnrun.methods.base import GradientOptions, Problem
from bnnrun.methods.sgd import Plain
from bnnrun.nn.shared_dropout import DROPOUTS, AlwaysOn
from bnnrun.nn.surgery import lending, replace_layers, switch_off_fused_paths


class Options(GradientOptions):
    def build(self, problem: Problem) -> "MonteCarloDropout":
        return MonteCarloDropout(self, problem)


class MonteCarloDropout(Plain):
    random_draws = True

    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        if not any(map(_drops, self.network.modules())):
            raise UsageError("method=dropout needs a network with an nn.Dropout layer, and a model.dropout above 0.")
        replace_layers(self.network, lambda layer: AlwaysOn(layer) if _drops(layer) else layer)
        switch_off_fused_paths(self.network)

    def noiseless(self, x: Tensor) -> Tensor:
        with lending([(vars(layer), "is_on", False) for layer in self.modules() if isinstance(layer, AlwaysOn)]):
            return self.network(x)


def _drops(layer: nn.Module) -> bool:
    return isinstance(layer, DROPOUTS) and layer.p > 0
