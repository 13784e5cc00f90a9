"""The plain network: loss = mean NLL, and one draw."""

from torch import Tensor

from bnnrun.methods.base import GradientMethod, GradientOptions, Loss, Problem


class Options(GradientOptions):
    def build(self, problem: Problem) -> "Plain":
        return Plain(self, problem)


class Plain(GradientMethod[GradientOptions]):
    random_draws = False

    def __init__(self, options: GradientOptions, problem: Problem) -> None:
        super().__init__(options, problem)
        self.network = problem.new_network()

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        return self.likelihood.training_loss(self.network(x), y)

    def draw(self, x: Tensor, index: int) -> Tensor:
        return self.network(x)
