"""How far an input is from the training data. A ReLU network grows confident far away, so entropy cannot say."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Split
from bnnrun.devices import CPU, private_randomness, seed_device
from bnnrun.evaluation.calibration import FEWEST_EXAMPLES
from bnnrun.evaluation.predictor import Predictor

FLAGGED_SHARE = 0.05
MOST_NUMBERS = 10_000_000  # of the examples that are fitted
DIRECTIONS = 128
RIDGE = 0.01  # of the mean variance; without it, a direction in which the data hardly varies would decide everything


@dataclass(frozen=True)
class Familiarity:
    """A Gaussian for each view of the input: the input itself and, for images, the network's last features."""

    clouds: list[dict[str, Tensor]]
    threshold: float

    @classmethod
    def fit(cls, predictor: Predictor, train: Split, val: Split | None) -> "Familiarity":
        most = min(max(MOST_NUMBERS // math.prod(predictor.schema.inputs.shape), 100), 20_000)
        if isinstance(predictor.schema.inputs, ImageInputs):
            most = 2000
        batches = [_views(predictor, x) for x, _ in predictor.batches(train.sample(most))]
        clouds = [_fit_cloud(torch.cat(view)) for view in zip(*batches, strict=True)]
        usual = val if val is not None and len(val) >= FEWEST_EXAMPLES else train
        # Seed 1: training examples that were not fitted are a fairer stand-in for validation data.
        ordered = cls(clouds, math.inf).distance(predictor, usual.sample(most, seed=1)).sort().values
        # The conformal rank: a new example from the same source passes it with a chance of at most 5%.
        rank = min(math.ceil((len(ordered) + 1) * (1 - FLAGGED_SHARE)), len(ordered))
        return cls(clouds, ordered[rank - 1].item())

    def distance(self, predictor: Predictor, split: Split) -> Tensor:
        """About 1 at the edge of the training data."""
        parts = []
        for x, _ in predictor.batches(split):
            views = _views(predictor, x)
            scores = [_mahalanobis(view, cloud) / cloud["edge"] for view, cloud in zip(views, self.clouds, strict=True)]
            if x.dim() == 2:
                # In a wide table one wild column is lost among the rest, so count the σ past its training range.
                scores.append(
                    torch.maximum(views[0] - self.clouds[0]["high"], self.clouds[0]["low"] - views[0]).amax(1)
                )
            parts.append(torch.stack(scores).amax(0))
        return torch.cat(parts)

    def unfamiliar(self, predictor: Predictor, split: Split) -> Tensor:
        return (self.distance(predictor, split) > self.threshold) | predictor.schema.inputs.unseen(split.raw())


def _views(predictor: Predictor, x: Tensor) -> list[Tensor]:
    if x.dim() == 2:
        return [x.cpu().double()]
    pixels = F.adaptive_avg_pool2d(x, (min(x.shape[2], 32), min(x.shape[3], 32)))
    last: list[Tensor] = []

    def keep(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments and len(arguments[0]) == len(x):
            last[:] = arguments[:1]

    hooks = [m.register_forward_pre_hook(keep) for m in predictor.method.modules() if isinstance(m, nn.Linear)]
    try:
        with predictor.evaluating():
            predictor.method.draws(x, range(1))
    finally:
        for hook in hooks:
            hook.remove()
    return [view.flatten(1).cpu().double() for view in (pixels, *last)]


def _fit_cloud(points: Tensor) -> dict[str, Tensor]:
    """Probabilistic PCA: the main directions keep their own variance, and the others share one."""
    mean = points.mean(0)
    centred, (count, width) = points - mean, points.shape
    rank = min(DIRECTIONS, width, max(count // 2, 1))
    with private_randomness(CPU):
        seed_device(CPU, 0)
        _, singular, basis = torch.svd_lowrank(centred, rank)
    variances, total = singular.square() / count, centred.square().sum() / count
    floor = RIDGE * total / width + 1e-12
    rest = (total - variances.sum()).clamp(min=0) / max(width - rank, 1)
    cloud = {"mean": mean, "basis": basis.float(), "variances": variances + floor, "rest": rest + floor}
    edge = _mahalanobis(points, cloud).quantile(1 - FLAGGED_SHARE).clamp(min=1e-6)
    return cloud | {"edge": edge, "low": points.amin(0), "high": points.amax(0)}


def _mahalanobis(points: Tensor, cloud: dict[str, Tensor]) -> Tensor:
    centred = points - cloud["mean"]
    along = (centred @ cloud["basis"].double()).square()
    across = (centred.square().sum(1) - along.sum(1)).clamp(min=0)
    return ((along / cloud["variances"]).sum(1) + across / cloud["rest"]).sqrt()
