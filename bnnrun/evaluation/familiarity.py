"""How far an input is from the training data. A ReLU network grows confident far away, so entropy cannot say.

Each copy has clouds of its own training examples, and the limits come from the examples that it held out.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_exporting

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
from bnnrun.evaluation.views import views
from bnnrun.fitted import Familiarity, FittedModel
from bnnrun.likelihoods.base import Named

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
    clouds, found, held = [], list[dict[str, Tensor]](), []
    share = len(data.train) / (len(data.train) + data.absent)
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
        found += _distances(replace(single, familiarity=Familiarity(clouds[-1:], {})), held[-1])
    limits = _limits(concatenated(found), joined(held).units)
    if before:
        limits = {kind: own**share * before.limits.get(kind, own) ** (1 - share) for kind, own in limits.items()}
    return Familiarity(clouds, limits)


def distance(model: FittedModel, split: Split, passes: Passes = USUAL) -> Tensor:
    """Over 1 is unfamiliar."""
    return torch.cat([_over_limits(model, found).amax(0) for found in _distances(model, split, passes)])


def reasons(model: FittedModel, split: Split, passes: Passes = USUAL) -> np.ndarray:
    """Why each input is unfamiliar; empty where it is not."""
    found = [reasons_from(model, views(model, x), batch.examples).texts() for x, batch in batches(model, split, passes)]
    return np.concatenate(found)


def reasons_from(model: FittedModel, seen: list[dict[str, Tensor]], examples: Callable[[], Tensor]) -> Named:
    """From each copy's views of a batch. The first of the names is the empty one."""
    assert model.familiarity is not None
    inputs, found, texts = model.schema.inputs, _distances_of(model, seen), [""]
    over = _over_limits(model, found) > 1
    chosen = torch.zeros_like(over[0], dtype=torch.long)
    if not isinstance(inputs, RowInputs):
        for index, far in enumerate(over.unbind(), len(texts)):
            chosen = chosen.masked_fill(far, index)
        return Named(chosen, [*texts, *(REASONS[kind] for kind in found)])
    names, clouds = inputs.feature_names, model.familiarity.clouds

    def worst(kind: str, points: Tensor) -> Tensor:
        by_input = _typical([_by_column(kind, points, own["row"]) for own in clouds])
        # Of columns that say the same, rounding must not choose.
        by_input = by_input * (1 - 1e-9 * torch.arange(by_input.shape[1]).double())
        return len(texts) + torch.tensor(inputs.input_features)[by_input.argmax(1)]

    for kind, far in zip(found, over.unbind(), strict=True):
        if is_exporting():
            chosen = worst(kind, seen[0]["row"]).where(far, chosen)
        elif far.any():
            chosen[far] = worst(kind, seen[0]["row"][far])
        texts += map(REASONS[kind].format, names)
    unseen = inputs.unseen(examples()).float()
    chosen = (len(texts) + unseen.argmax(1)).where(unseen.amax(1) > 0, chosen)
    kinds = ("a category" if count else "a gap" for count in inputs.categories)
    return Named(
        chosen, texts + [f"{kind} that training never saw in {name}" for kind, name in zip(kinds, names, strict=True)]
    )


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


def _distances(model: FittedModel, split: Split, passes: Passes = USUAL) -> Iterator[dict[str, Tensor]]:
    return (_distances_of(model, views(model, x)) for x, _ in batches(model, split, passes))


def _distances_of(model: FittedModel, seen: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    assert model.familiarity is not None
    by_copy = []
    for own, clouds in zip(seen, model.familiarity.clouds, strict=True):
        by_copy.append({view: MEASURES.get(view, mahalanobis)(points, clouds[view]) for view, points in own.items()})
        if "row" in own:  # in a wide table one wild column is lost among the rest
            by_copy[-1] |= {kind: _by_column(kind, own["row"], clouds["row"]).amax(1) for kind in ("range", "tail")}
    return {kind: _typical([own[kind] for own in by_copy]) for kind in by_copy[0]}


def _by_column(kind: str, points: Tensor, cloud: Cloud) -> Tensor:
    if kind == "row":
        return shares_of_distance(points, cloud)
    return beyond_range(points, cloud) * (cloud["heavy"] == (kind == "tail"))


def _typical(by_copy: list[Tensor]) -> Tensor:
    return torch.stack(by_copy).median(0).values


def _fit_images(model: FittedModel, train: Split, most: int) -> dict[str, Cloud]:
    """Gaussians of about `most` of the images, and the features of as many as there is room for."""

    def thinned(view: str, points: Tensor) -> Tensor:
        wanted = MOST_NEIGHBOUR_NUMBERS / points.shape[1] if view == "neighbours" else most
        return points[:: math.ceil(len(train) / wanted)].clone()

    parts = (views(model, x)[0] for x, _ in batches(model, train))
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
