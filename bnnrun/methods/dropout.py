"""MC dropout: loss = mean NLL, and dropout stays on for prediction (Gal, Ghahramani; arXiv 1506.02142)."""

from bnnrun.errors import UsageError
from bnnrun.methods.base import GradientOptions, Problem
from bnnrun.methods.sgd import Plain
from bnnrun.nn.shared_dropout import DROPOUTS, AlwaysOn
from bnnrun.nn.surgery import replace_layers, switch_off_fused_paths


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
        switch_off_fused_paths(self.network)
