"""Joining the clouds of an update's rows to those of earlier rows that are gone."""

import math

import torch
from torch import Tensor

from bnnrun.data.schema import Inputs, RowInputs
from bnnrun.evaluation.clouds import Cloud, drawn_from, fit_cloud

STAND_INS, MOST_NUMBERS = 8000, 10_000_000
LEAST_SHARE = 0.05  # of either side, so that a small update is still taken in
MOST_NEIGHBOURS = 10_000


def pooled(old: dict[str, Cloud], new: dict[str, Cloud], share: float, before: Inputs, now: Inputs) -> dict[str, Cloud]:
    """For each view. `share` of all the rows are new."""
    if isinstance(before, RowInputs) and isinstance(now, RowInputs):
        return {"row": _rows(_moved(old["row"], now.places_of(before), now.shape[0]), new["row"], share)}
    return {
        view: own
        if view not in old
        else _neighbours(old[view], own)
        if "points" in own
        else _both(old[view], own, share)
        for view, own in new.items()
    }


def _both(old: Cloud, new: Cloud, share: float) -> Cloud:
    total = min(STAND_INS, MOST_NUMBERS // len(new["mean"]))
    count = round(total * min(max(share, LEAST_SHARE), 1 - LEAST_SHARE))
    points = torch.cat([drawn_from(old, total - count), drawn_from(new, count)])
    return fit_cloud(points, old["used"] | new["used"] if share > 0.5 else old["used"], new["clip"].item())


def _rows(old: Cloud, new: Cloud, share: float) -> Cloud:
    # A few rows may all agree in a column, or all rise with time, and would then set no bound for it.
    low, high = (new[end].where(new[end].isfinite(), old[end]) for end in ("low", "high"))
    ends = {"low": torch.minimum(old["low"], low), "high": torch.maximum(old["high"], high)}
    clock = {"latest": ends["high"][new["time_input"]], "pace": (new if share > 0.5 else old)["pace"]}
    return new | _both(old, new, share) | ends | clock | {"heavy": old["heavy"] | (new["heavy"] & (share > 0.5))}


def _moved(cloud: Cloud, places: Tensor, width: int) -> Cloud:
    """The earlier rows had 0 in each input that was added."""

    def spread(values: Tensor, filling: float) -> Tensor:
        values = values.expand(len(places)) if values.dim() == 0 else values
        return values.new_full((width, *values.shape[1:]), filling).index_copy(0, places, values)

    fillings = dict.fromkeys(("mean", "basis", "low", "high", "pace", "heavy"), 0) | {"used": 1}
    return cloud | {name: spread(cloud[name], filling) for name, filling in fillings.items()}


def _neighbours(old: Cloud, new: Cloud) -> Cloud:
    points = torch.cat([old["points"], new["points"]])
    return {"points": points[:: math.ceil(len(points) / MOST_NEIGHBOURS)].clone()}
