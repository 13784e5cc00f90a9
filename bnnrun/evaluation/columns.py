"""The columns that `predict` gives for new inputs."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bnnrun.data.new_inputs import Block
from bnnrun.data.splits import Split
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError
from bnnrun.evaluation.conformal import conformal_level, conformal_quantile
from bnnrun.evaluation.familiarity import reasons
from bnnrun.evaluation.prediction import Passes, summarize
from bnnrun.fitted import FittedModel

RAREST = 1e-11
MOST_CELLS = 500_000  # of the network's outputs, in a block


def checked_levels(shares: Sequence[float], kind: str = "level") -> list[float]:
    if not shares or not all(isinstance(share, float) and RAREST <= share <= 1 - RAREST for share in shares):
        raise UsageError(
            f"a {kind} is a share between 0 and 1, such as 0.9, not {', '.join(map(repr, shares)) or '[]'}."
        )
    return list(dict.fromkeys(shares))


def checked_quantiles(model: FittedModel, probabilities: Sequence[float]) -> list[float]:
    if len(probabilities) and model.likelihood.sides != 2:
        raise UsageError("quantiles are of a number, and this run predicts classes. Ask for a level, which gives sets.")
    return checked_levels(probabilities, "quantile") if len(probabilities) else []


def promised(shares: Sequence[float], quantiles: Sequence[float]) -> list[float]:
    """The levels that these columns rest on."""
    return list(dict.fromkeys([*shares, *(round(abs(1 - 2 * own), 12) for own in quantiles if own != 0.5)]))


def predict_blocks(
    model: FittedModel,
    blocks: Iterator[Block],
    passes: Passes,
    shares: Sequence[float],
    quantiles: Sequence[float] = (),
) -> Iterator[tuple[Table, pd.DataFrame]]:
    """Block by block, what identifies the inputs and their predictions."""
    levels = [conformal_level(model, share) for share in shares]
    levels += [conformal_quantile(model, probability) for probability in quantiles]
    step = max(MOST_CELLS // model.likelihood.outputs, 1)
    for block in blocks:
        for start in range(0, len(block.raw), step):
            split = Split.whole(block.raw[start : start + step])
            with passes.computing(model, len(split)):
                columns = model.likelihood.columns(summarize(model, split, passes, levels), levels)
                why = None if model.familiarity is None else reasons(model, split, passes)
            flags = {"unfamiliar": None if why is None else why != "", "unfamiliar_reason": "" if why is None else why}
            yield block.own.select(slice(start, start + step)), pd.DataFrame(columns | flags)
