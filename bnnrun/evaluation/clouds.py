"""A Gaussian fitted to a sample of points, or the sample itself, and distances from them."""

import math

import torch
from torch import Tensor
from torch.compiler import is_exporting

from bnnrun.devices import CPU, private_randomness, seed_device

Cloud = dict[str, Tensor]
DIRECTIONS = 128
RIDGE = 0.01  # of the mean variance; without it, a direction in which the data hardly varies would decide everything
DISTANCES_AT_ONCE = 4_000_000
POINTS_A_RANK = 1000


def fit_cloud(points: Tensor, used: Tensor, clip: float = math.inf) -> Cloud:
    """Probabilistic PCA of the `used` coordinates: the main directions keep their own variance, the rest share one."""
    cloud = {"mean": points.mean(0), "used": used, "clip": torch.tensor(clip)}
    centred, (count, width) = _centred(points, cloud), points.shape
    rank = min(DIRECTIONS, width, max(count // 2, 1))
    with private_randomness(CPU):
        seed_device(CPU, 0)
        _, singular, basis = torch.svd_lowrank(centred.float() if width > DIRECTIONS else centred, rank)
    variances, total = singular.double().square() / count, centred.square().sum() / count
    floor = RIDGE * total / width + 1e-12
    rest = (total - variances.sum()).clamp(min=0) / max(width - rank, 1)
    return cloud | {"basis": basis.float(), "variances": variances + floor, "rest": rest + floor}


def drawn_from(cloud: Cloud, count: int) -> Tensor:
    """Points that stand in for those that the cloud was fitted to."""
    basis, generator = cloud["basis"].double(), torch.Generator().manual_seed(0)
    noise = torch.randn(count, len(basis), dtype=torch.float64, generator=generator)
    along = noise @ basis
    offsets = (along * cloud["variances"].sqrt()) @ basis.T + (noise - along @ basis.T) * cloud["rest"].sqrt()
    return cloud["mean"] + offsets * cloud["used"]


def mahalanobis(points: Tensor, cloud: Cloud) -> Tensor:
    centred = _centred(points, cloud)
    along = (centred @ cloud["basis"].double()).square()
    across = (centred.square().sum(1) - along.sum(1)).clamp(min=0)
    return ((along / cloud["variances"]).sum(1) + across / cloud["rest"]).sqrt()


def shares_of_distance(points: Tensor, cloud: Cloud) -> Tensor:
    """Each coordinate's part of the squared Mahalanobis distance."""
    centred, basis = _centred(points, cloud), cloud["basis"].double()
    along = centred @ basis
    return centred * ((along / cloud["variances"]) @ basis.T + (centred - along @ basis.T) / cloud["rest"])


def beyond_range(points: Tensor, cloud: Cloud) -> Tensor:
    """How far each coordinate lies outside the cloud's `low` and `high`, which rises at `pace` with time."""
    late = (points.index_select(1, cloud["time_input"].long()[None]) - cloud["latest"]).clamp(min=0)
    return torch.maximum(points - cloud["high"] - late * cloud["pace"], cloud["low"] - points).clamp(min=0)


def fit_neighbours(points: Tensor) -> Cloud:
    return {"points": points.half()}


def to_neighbour(points: Tensor, cloud: Cloud) -> Tensor:
    """To the nearest point after a thousandth of the cloud (Sun et al.; arXiv 2204.06507)."""
    known, rank = cloud["points"].float(), len(cloud["points"]) // POINTS_A_RANK + 1
    parts = [points.float()] if is_exporting() else points.float().split(max(DISTANCES_AT_ONCE // len(known), 1))
    return torch.cat([torch.cdist(own, known).topk(rank, largest=False).values[:, -1] for own in parts]).double()


def _centred(points: Tensor, cloud: Cloud) -> Tensor:
    return ((points - cloud["mean"]) * cloud["used"]).clamp(-cloud["clip"].double(), cloud["clip"].double())
