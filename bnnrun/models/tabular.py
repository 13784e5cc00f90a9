"""A fully connected ReLU network behind embeddings of a table's columns."""

from typing import Annotated

from pydantic import Field
from torch import nn

from bnnrun.data.fitting import fit_spread
from bnnrun.data.schema import Inputs, RowInputs, Schema, Spread
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError
from bnnrun.models import mlp
from bnnrun.nn.columns import ColumnEmbedding

MOST_ONE_HOT = 64  # values of a category
CODE_WIDTH = 8
FEWEST_BINS, ROWS_A_BIN = 4, 20
# Over all numbers. A wide table gets fewer for each, and past these none.
MOST_BINS, MOST_EMBEDDED = 2048, 256
MOST_FITTED_NUMBERS, MOST_FITTED_ROWS = 10_000_000, 50_000
# For a column that rises with time. New rows lie past its last bin, where only a trend says anything.
STRAIGHT = Spread(centre=0.0, reach=100.0, mean=0.0, std=0.01, edges=[])


class Options(mlp.Options):
    bins: Annotated[int, Field(ge=2, le=1024)]
    embedding: Annotated[int, Field(ge=0, le=256)]
    least_shared_work = 80_000_000  # its step is many small operations, which a second thread does not shorten

    def completed(self, schema: Schema, train: Split) -> Schema:
        inputs = _require_rows(schema.inputs)
        numbers = [index for index, count in enumerate(inputs.categories) if count == 0]
        sample = train.sample(min(MOST_FITTED_ROWS, MOST_FITTED_NUMBERS // len(inputs.categories)))
        bins = min(self.bins, max(min(len(train) // ROWS_A_BIN, MOST_BINS // max(len(numbers), 1)), FEWEST_BINS))
        rows = sample.examples()[:, numbers]
        clocks = sample.rises_with_time(rows.nan_to_num()).tolist()
        spreads = [
            STRAIGHT if clock else fit_spread(own, bins) for own, clock in zip(rows.T.numpy(), clocks, strict=True)
        ]
        embedded = [index for index, count in enumerate(inputs.categories) if count > MOST_ONE_HOT]
        return schema.model_copy(
            update={"inputs": inputs.model_copy(update={"spreads": spreads, "embedded": embedded})}
        )

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        inputs = _require_rows(inputs)
        squashes = [(own.centre, own.reach, own.mean, own.std) for own in inputs.spreads]
        edges = {index: own.edges for index, own in enumerate(inputs.spreads) if len(own.edges) > 2}
        width = min(self.embedding, MOST_EMBEDDED // max(len(edges), 1))
        codes = [inputs.categories[index] for index in inputs.embedded]
        markers = inputs.shape[0] - len(squashes) - len(codes)
        columns = ColumnEmbedding(squashes, edges if width else {}, markers, codes, width, CODE_WIDTH)
        _, *layers = self.build((columns.outputs,), outputs).children()
        return nn.Sequential(columns, *layers)


def _require_rows(inputs: Inputs) -> RowInputs:
    if not isinstance(inputs, RowInputs):
        raise UsageError("model=tabular needs a table or feature rows, and this dataset has images. Use model=cnn.")
    return inputs
