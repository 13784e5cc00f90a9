"""y = x³ + N(0, 3²) on [-4, 4]: the toy problem of Hernández-Lobato and Adams (arXiv 1502.05336)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from bnnrun.data.fitting import fit_rows
from bnnrun.data.schema import Column, Inputs, RowInputs, Schema, Target
from bnnrun.data.sources.base import DatasetOptions, Encoded, Examples
from bnnrun.data.splits import Split, Splits

NOISE = 3.0
EDGE = 4.0
FAR_EDGE = 6.0
TEST_POINTS = 1000
RAW_UNITS = RowInputs(mean=[0.0], std=[1.0], categories=[0], flag_missing=[])


class Options(DatasetOptions):
    points: Annotated[int, Field(ge=3, le=10_000_000)]
    standardize: bool

    def read(self, target: Target | None) -> Examples:
        random = np.random.RandomState(self.seed)
        x = random.uniform(-EDGE, EDGE, (self.points + TEST_POINTS, 1))
        y = x[:, 0] ** 3 + random.normal(0, NOISE, len(x))
        everything = Split.whole(torch.from_numpy(x), torch.from_numpy(y))
        parts = {"train": everything.select(slice(self.points)), "test": everything.select(slice(self.points, None))}

        def encode(splits: Splits, inputs: Inputs | None) -> Encoded:
            if not isinstance(inputs, RowInputs):
                inputs = fit_rows(splits.train) if self.standardize else RAW_UNITS
                inputs = inputs.model_copy(update={"columns": [Column(name="x", kind="number")]})
            return Encoded(inputs, {"train": inputs.standardize(x)})

        return Examples(parts, Target(classes=None), "x3", encode)

    def fit_target(self, target: Target, train: Split) -> Target:
        return super().fit_target(target, train) if self.standardize else target

    def probes(self, schema: Schema) -> dict[str, Split]:
        right = np.linspace(FAR_EDGE, EDGE, TEST_POINTS // 2, endpoint=False)
        return {"extrapolation": at_points(np.concatenate([-right, right]), schema)}


def at_points(x: np.ndarray, schema: Schema) -> Split:
    assert isinstance(schema.inputs, RowInputs)
    return Split.whole(schema.inputs.standardize(x[:, None]))
