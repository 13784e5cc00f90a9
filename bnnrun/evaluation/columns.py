"""The columns that `predict` gives for new inputs."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from bnnrun.data.new_inputs import Block
from bnnrun.data.splits import Split
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError
from bnnrun.evaluation.conformal import conformal_level, conformal_quantile, level_warnings
from bnnrun.evaluation.familiarity import reasons
from bnnrun.evaluation.prediction import Passes, summarize
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import Columns, Level, Named, Summary

RAREST = 1e-11
MOST_CELLS = 500_000  # of the network's outputs, in a block


def _checked_levels(shares: Sequence[float], kind: str = "level") -> list[float]:
    if not shares or not all(isinstance(share, float) and RAREST <= share <= 1 - RAREST for share in shares):
        raise UsageError(
            f"a {kind} is a share between 0 and 1, such as 0.9, not {', '.join(map(repr, shares)) or '[]'}."
        )
    return list(dict.fromkeys(shares))


def _checked_quantiles(model: FittedModel, probabilities: Sequence[float]) -> list[float]:
    if len(probabilities) and not model.likelihood.is_number:
        raise UsageError("quantiles are of a number, and this run predicts classes. Ask for a level, which gives sets.")
    return _checked_levels(probabilities, "quantile") if len(probabilities) else []


def _promised(shares: Sequence[float], quantiles: Sequence[float]) -> list[float]:
    """The levels that these columns rest on."""
    return list(dict.fromkeys([*shares, *(round(abs(1 - 2 * own), 12) for own in quantiles if own != 0.5)]))


def positive_class(model: FittedModel) -> int | None:
    scores = model.calibration and model.calibration.scores
    return model.likelihood.positive(scores.stratum if scores else torch.zeros(0))


@dataclass(frozen=True)
class Asked:
    """What is wanted of a prediction."""

    levels: list[Level]
    warnings: list[str]
    threshold: tuple[int, float] | None  # the positive class, and the probability from which it is predicted

    @classmethod
    def of(
        cls, model: FittedModel, shares: Sequence[float], quantiles: Sequence[float] = (), threshold: Any = None
    ) -> "Asked":
        shares, quantiles = _checked_levels(shares), _checked_quantiles(model, quantiles)
        levels = [conformal_level(model, share) for share in shares]
        levels += [conformal_quantile(model, probability) for probability in quantiles]
        warnings = level_warnings(model, _promised(shares, quantiles))
        if threshold is None:
            return cls(levels, warnings, None)
        if (positive := positive_class(model)) is None:
            raise UsageError("a threshold is for a run that predicts one of two classes. Leave it out.")
        return cls(levels, warnings, (positive, _checked_levels([threshold], "threshold")[0]))

    def columns(self, model: FittedModel, summary: Summary) -> Columns:
        if self.threshold is not None:
            summary = model.likelihood.with_threshold(summary, *self.threshold)
        return model.likelihood.columns(summary, self.levels)


def input_name(name: str, inputs: Container[str], outputs: Container[str]) -> str:
    """An input column that is called like one of ours, as after an earlier `predict`, gives way."""
    if name in outputs:
        while name in outputs or name in inputs:
            name = f"input_{name}"
    return name


def predict_blocks(
    model: FittedModel, blocks: Iterator[Block], passes: Passes, asked: Asked
) -> Iterator[tuple[Table, pd.DataFrame]]:
    """Block by block, what identifies the inputs and their predictions."""
    step = max(MOST_CELLS // model.likelihood.outputs, 1)
    for block in blocks:
        for start in range(0, len(block.raw), step):
            split = Split.whole(block.raw[start : start + step])
            with passes.computing(model, len(split)):
                found = asked.columns(model, summarize(model, split, passes, asked.levels))
                why = None if model.familiarity is None else reasons(model, split, passes)
            columns = {name: own.texts() if isinstance(own, Named) else own.numpy() for name, own in found.items()}
            flags = {"unfamiliar": None if why is None else why != "", "unfamiliar_reason": "" if why is None else why}
            yield block.own.select(slice(start, start + step)), pd.DataFrame(columns | flags)
