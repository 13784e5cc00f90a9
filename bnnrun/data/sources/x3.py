"""y = x³ + N(0, 3²) on [-4, 4]: the toy problem of Hernández-Lobato and Adams (arXiv 1502.05336)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from bnnrun.data.fitting import fit_rows, fit_target
from bnnrun.data.schema import Column, RowInputs, Schema, Target
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.splits import Data, Split

NOISE = 3.0
EDGE = 4.0
FAR_EDGE = 6.0
TEST_POINTS = 1000


class Options(DatasetOptions):
    points: Annotated[int, Field(ge=3, le=10_000_000)]
    standardize: bool

    def read(self, schema: Schema | None) -> Data:
        random = np.random.RandomState(self.seed)
        x = random.uniform(-EDGE, EDGE, (self.points + TEST_POINTS, 1))
        y = x[:, 0] ** 3 + random.normal(0, NOISE, len(x))
        everything = Split.whole(torch.from_numpy(x), torch.from_numpy(y))
        train, val, test = self.divide(
            everything.select(slice(self.points)), everything.select(slice(self.points, None))
        )
        columns = [Column(name="x", kind="number")]
        if schema is None and self.standardize:
            inputs = fit_rows(train).model_copy(update={"columns": columns})
            schema = Schema(inputs=inputs, target=fit_target(train, None))
        elif schema is None:
            raw_units = RowInputs(mean=[0.0], std=[1.0], categories=[0], flag_missing=[], columns=columns)
            schema = Schema(inputs=raw_units, target=Target(classes=None))
        return Data(train, val, test, schema, "x3").standardized()

    def probes(self, schema: Schema) -> dict[str, Split]:
        right = np.linspace(FAR_EDGE, EDGE, TEST_POINTS // 2, endpoint=False)
        return {"extrapolation": at_points(np.concatenate([-right, right]), schema)}


def at_points(x: np.ndarray, schema: Schema) -> Split:
    assert isinstance(schema.inputs, RowInputs)
    return Split.whole(schema.inputs.standardize(x[:, None]))
