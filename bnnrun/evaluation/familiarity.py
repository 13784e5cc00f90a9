"""How far an input is from the training data. A ReLU network grows confident far away, so entropy cannot say.

Each copy has clouds of its own training examples, and the limits come from the examples that it held out.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.data.division import hold_out
from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Data, Fold, Split, joined
from bnnrun.evaluation.clouds import (
    Cloud,
    beyond_range,
    fit_cloud,
    fit_neighbours,
    mahalanobis,
    shares_of_distance,
    to_neighbour,
)
from bnnrun.evaluation.conformal import conformal_limit
from bnnrun.evaluation.drift import time_feature
from bnnrun.evaluation.pooling import pooled
from bnnrun.evaluation.prediction import USUAL, Passes, batches, concatenated
from bnnrun.fitted import Familiarity, FittedModel
from bnnrun.methods.base import Method

FLAGGED_SHARE = 0.05
NEIGHBOURS_WEIGHT = 10  # in that share, beside 1 for any other distance: only they notice a new class
MOST_NUMBERS = 10_000_000  # of the examples that are fitted
MOST_ROWS, MOST_IMAGES = 20_000, 2000
NEIGHBOURS_AN_IMAGE = 5  # they are looked for among this many times as many
MOST_NEIGHBOUR_NUMBERS = 6_000_000
# Columns with long tails get a limit of their own, or they would set a useless one for all the rest.
HEAVY_KURTOSIS = 8
WIDEST_RANGE = 6  # standard deviations from the mean: one freak value must not make all smaller ones ordinary
JUST_PAST_RANGE, FAR_PAST_RANGE = 1.0, 2.0
REASONS = {
    "row": "far from the training rows, most of all in {}",
    "range": "far outside the training range of {}",
    "tail": "far outside the training range of {}",
    "pixels": "pixels far from the training images",
    "features": "network features far from the training images",
    "drawn features": "network features far from the training images",
    "neighbours": "network features far from those of the nearest training images",
}
MEASURES = {"neighbours": to_neighbour}


def fit_familiarity(model: FittedModel, data: Data, earlier: FittedModel | None = None) -> Familiarity:
    """What was familiar to the `earlier` model, whose rows are gone, stays so."""
    before = earlier.familiarity if earlier else None
    inputs, folds = model.schema.inputs, data.folds if data.held else [Fold(*hold_out(data.train, 0.2, 0))]
    most = min(max(MOST_NUMBERS // math.prod(inputs.shape), 100), MOST_ROWS)
    most = most if isinstance(inputs, RowInputs) else MOST_IMAGES // len(folds) + 1
    clocks = _clocks(model, data.train.sample(most))
    clouds, found, held, share = [], [], [], len(data.train) / (len(data.train) + data.absent)
    for index, (train, own) in enumerate(folds):
        assert own is not None
        single = model.only(index)
        if isinstance(inputs, RowInputs):
            points = torch.cat([x.cpu().double() for x, _ in batches(single, train.sample(most))])
            clouds.append({"row": _fit_rows(inputs, points, clocks, time_feature(model))})
        else:
            clouds.append(_fit_images(single, train.sample(NEIGHBOURS_AN_IMAGE * most), most))
        if earlier and before:
            clouds[-1] = pooled(before.clouds[index], clouds[-1], share, earlier.schema.inputs, inputs)
        held.append(own.sample(most))
        found += [own for own, _ in _distances(replace(single, familiarity=Familiarity(clouds[-1:], {})), held[-1])]
    limits = _limits(concatenated(found), joined(held).units)
    if before:
        limits = {kind: own**share * before.limits.get(kind, own) ** (1 - share) for kind, own in limits.items()}
    return Familiarity(clouds, limits)


def distance(model: FittedModel, split: Split, passes: Passes = USUAL) -> Tensor:
    """Over 1 is unfamiliar."""
    return torch.cat([_over_limits(model, found).amax(0) for found, _ in _distances(model, split, passes)])


def reasons(model: FittedModel, split: Split, passes: Passes = USUAL) -> np.ndarray:
    """Why each input is unfamiliar; empty where it is not."""
    assert model.familiarity is not None
    inputs, parts = model.schema.inputs, []
    for found, x in _distances(model, split, passes):
        over = _over_limits(model, found) > 1
        said = np.full(len(x), "", object)
        for kind, far in zip(found, over, strict=True):
            said[far.numpy()] = REASONS[kind]
            if isinstance(inputs, RowInputs) and far.any():
                points = x.cpu()[far].double()
                worst = _typical([_by_column(kind, points, own["row"]) for own in model.familiarity.clouds]).argmax(1)
                names = np.array(inputs.feature_names, object)[inputs.input_features]
                said[far.numpy()] = [REASONS[kind].format(name) for name in names[worst.numpy()]]
        parts.append(said)
    said = np.concatenate(parts)
    if isinstance(inputs, RowInputs):
        new = [
            f"{'a category' if count else 'a gap'} that training never saw in {name}"
            for name, count in zip(inputs.feature_names, inputs.categories, strict=True)
        ]
        is_new, feature = inputs.unseen(split.examples()).max(1)
        said[is_new.numpy()] = np.array(new, object)[feature[is_new].numpy()]
    return said


def _limits(found: dict[str, Tensor], units: Tensor) -> dict[str, float]:
    """The distances share the flagged inputs by their weights."""
    weights = {kind: NEIGHBOURS_WEIGHT if kind == "neighbours" else 1 for kind in found}
    shares = {kind: FLAGGED_SHARE * weight / sum(weights.values()) for kind, weight in weights.items()}
    edges = {kind: values.quantile(1 - shares[kind]).item() + 1e-6 for kind, values in found.items()}
    for kind in edges.keys() & {"range", "tail"}:
        # Just past the range is ordinary, though rare; and a freak row or two must not make far past it ordinary.
        most = max(FAR_PAST_RANGE, found[kind].quantile(1 - FLAGGED_SHARE, interpolation="lower").item())
        edges[kind] = min(max(edges[kind], JUST_PAST_RANGE), most)
    largest = torch.stack([values / edges[kind] for kind, values in found.items()]).amax(0)
    # The nearest rank, where an interval takes the next: the share is an aim, and no bound.
    limit = conformal_limit(largest, units, 1 - FLAGGED_SHARE - 0.5 / (len(units.unique()) + 19))[0] + 1e-6
    return {kind: edge * limit for kind, edge in edges.items()}


def _over_limits(model: FittedModel, found: dict[str, Tensor]) -> Tensor:
    assert model.familiarity is not None
    ratios = {kind: values / model.familiarity.limits[kind] for kind, values in found.items()}
    if "neighbours" in ratios:  # within their limits, the others would only blur its ranking
        ratios = {kind: own if kind == "neighbours" else own * (own > 1) for kind, own in ratios.items()}
    return torch.stack(list(ratios.values()))


def _distances(model: FittedModel, split: Split, passes: Passes = USUAL) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
    """Batch by batch, each kind of distance and the network's inputs."""
    assert model.familiarity is not None
    for x, _ in batches(model, split, passes):
        by_copy = []
        for views, clouds in zip(_views(model, x), model.familiarity.clouds, strict=True):
            by_copy.append(
                {view: MEASURES.get(view, mahalanobis)(points, clouds[view]) for view, points in views.items()}
            )
            if "row" in views:  # in a wide table one wild column is lost among the rest
                by_copy[-1] |= {
                    kind: _by_column(kind, views["row"], clouds["row"]).amax(1) for kind in ("range", "tail")
                }
        yield {kind: _typical([own[kind] for own in by_copy]) for kind in by_copy[0]}, x


def _by_column(kind: str, points: Tensor, cloud: Cloud) -> Tensor:
    if kind == "row":
        return shares_of_distance(points, cloud)
    return beyond_range(points, cloud) * (cloud["heavy"] == (kind == "tail"))


def _typical(by_copy: list[Tensor]) -> Tensor:
    return torch.stack(by_copy).median(0).values


def _views(model: FittedModel, x: Tensor) -> list[dict[str, Tensor]]:
    """For each copy: the row itself; or an image's pixels, and what enters the network's last Linear layer."""
    if isinstance(model.schema.inputs, RowInputs):
        return [{"row": x.cpu().double()}] * len(model.copies)
    if model.frozen is not None:
        return [_of_features(x)] * len(model.copies)
    pixels = F.adaptive_avg_pool2d(x.cpu(), (min(x.shape[2], 32), min(x.shape[3], 32))).flatten(1).double()
    with model.evaluating(), model.in_own_precision():
        return [{"pixels": pixels} | _network_views(model, copy, x) for copy in model.copies]


def _network_views(model: FittedModel, copy: Method[Any], x: Tensor) -> dict[str, Tensor]:
    if model.familiarity and "drawn features" in model.familiarity.clouds[0]:  # as a run of format 1 has them
        return {"drawn features": _features(copy, lambda x: copy.draws(x, range(1)), x)[0]}
    found = _features(copy, copy.noiseless, x)
    if model.config.trainer.mirror:
        found += _features(copy, copy.noiseless, x.flip(3))
    return _of_features(torch.stack(found).sum(0)) if found else {}


def _of_features(features: Tensor) -> dict[str, Tensor]:
    """At length 1, since a foreign image's are often short, and so near the centre of the cloud."""
    return dict.fromkeys(("features", "neighbours"), F.normalize(features.cpu().double()))


def _features(method: Method[Any], run: Callable[[Tensor], object], x: Tensor) -> list[Tensor]:
    """Empty where the network has no Linear layer."""
    last: list[Tensor] = []

    def keep(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments and len(arguments[0]) == len(x):
            last[:] = arguments[:1]

    hooks = [module.register_forward_pre_hook(keep) for module in method.modules() if isinstance(module, nn.Linear)]
    try:
        run(x)
    finally:
        for hook in hooks:
            hook.remove()
    return [values.flatten(1).cpu().double() for values in last]


def _fit_images(model: FittedModel, train: Split, most: int) -> dict[str, Cloud]:
    """Gaussians of about `most` of the images, and the features of as many as there is room for."""

    def thinned(view: str, points: Tensor) -> Tensor:
        wanted = MOST_NEIGHBOUR_NUMBERS / points.shape[1] if view == "neighbours" else most
        return points[:: math.ceil(len(train) / wanted)].clone()

    parts = (_views(model, x)[0] for x, _ in batches(model, train))
    points = concatenated([{view: thinned(view, own) for view, own in part.items()} for part in parts])
    return {
        view: fit_neighbours(own) if view == "neighbours" else fit_cloud(own, torch.tensor(True))
        for view, own in points.items()
    }


def _fit_rows(inputs: RowInputs, points: Tensor, clocks: Tensor, time: int | None) -> Cloud:
    mean, spread = points.mean(0), points.std(0, correction=0)
    numbers = torch.arange(points.shape[1]) < inputs.categories.count(0)
    # Where only held-out rows vary, the like of it in new rows is a column that was left out as constant.
    ignored = numbers & (spread < 1e-6) & (mean.abs() > 1e-6)
    ignored[points.shape[1] - len(inputs.embedded) :] = True  # a code's size means nothing
    reach = torch.where(numbers, WIDEST_RANGE * spread, math.inf)
    low, high = torch.maximum(points.amin(0), mean - reach), torch.minimum(points.amax(0), mean + reach)
    # A clock may take one more step, and then run on at twice its pace for as long as the row is late.
    step = points.sort(0).values.diff(dim=0, prepend=low[None]).amax(0)
    time_input = 0 if time is None else inputs.input_features.index(time)
    pace = 2 * clocks * (high - low) / (high - low)[time_input].clamp(min=1e-6)
    unbounded = ignored | (clocks & (time is None))
    return fit_cloud(points, ~(clocks | ignored), WIDEST_RANGE) | {
        "low": low.masked_fill(ignored, -math.inf),
        "high": (high + clocks * step).masked_fill(unbounded, math.inf),
        "time_input": torch.tensor(time_input),
        "latest": high[time_input],
        "pace": pace,
        "heavy": (points - mean).pow(4).mean(0) >= HEAVY_KURTOSIS * spread.pow(4),
    }


def _clocks(model: FittedModel, train: Split) -> Tensor:
    """The inputs that rise with time, such as the date and the year. Only being later makes no row unfamiliar."""
    if train.time is None:
        return torch.zeros(model.schema.inputs.shape, dtype=torch.bool)
    return train.rises_with_time(torch.cat([x.cpu() for x, _ in batches(model, train)]))
