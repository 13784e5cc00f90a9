"""A trained run as a Python object. It gives what `bnnrun predict` writes."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.new_inputs import Block, Reader
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError
from bnnrun.evaluation.columns import Asked, predict_blocks
from bnnrun.evaluation.prediction import Passes, concatenated, samples, summarize
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL, Columns, Summary
from bnnrun.likelihoods.targets import typed_classes
from bnnrun.runs.folder import find_run
from bnnrun.runs.trained import open_run

log = logging.getLogger(__name__)


class Model:
    def __init__(self, fitted: FittedModel) -> None:
        self.fitted = fitted.in_float32()
        self.classes = typed_classes(fitted.schema.target)
        self._answers: dict[str, Asked] = {}

    def predict(
        self,
        x: Any,
        n: int | None = None,
        level: float | Sequence[float] = USUAL_LEVEL,
        *,
        quantiles: float | Sequence[float] = (),
        threshold: float | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> pd.DataFrame:
        """One row for each input of `x`: a DataFrame, an array or tensor in the data's own units, or a path.

        `n` is the number of draws from each mixture component, and `level` that of the intervals or sets.
        The rest are as in the command.
        """
        if n is not None and n < 1:
            raise UsageError(f"n={n}: take one draw or more.")
        asked = self._asked(level, quantiles, threshold)
        inputs = self._blocks(x, sheet=sheet, encoding=encoding, decimal=decimal, date_order=date_order)
        blocks = list(predict_blocks(self.fitted, inputs, Passes(n), asked))
        frame = pd.concat([predictions for _, predictions in blocks], ignore_index=True)
        frame = self.fitted.likelihood.in_python(frame)
        if isinstance(x, pd.DataFrame):
            frame.index = x.index
        elif isinstance(x, str | os.PathLike) and blocks[0][0].header == ["file"]:
            frame.index = pd.Index([name for own, _ in blocks for name in own.columns[0].to_pylist()], name="file")
        return frame

    def sample(self, x: Any, n: int = 100, seed: int | None = 0, **reading: str | None) -> np.ndarray:
        """`n` targets that may come for each input: inputs × n, and × targets if there are several.

        Each input's are drawn independently of the others'. `x` and `reading` are as in `predict`.
        """
        if not isinstance(n, int | np.integer) or n < 1:
            raise UsageError(f"n={n}: take one sample or more.")
        generator = torch.Generator().manual_seed(int(np.random.default_rng(seed).integers(2**32)))
        splits = (Split.whole(block.raw) for block in self._blocks(x, **reading))
        drawn = torch.cat([samples(self.fitted, split, Passes(), int(n), generator) for split in splits], dim=1)
        return self.fitted.likelihood.samples_in_python(drawn.transpose(0, 1).contiguous())

    def summary(self, x: Any, level: float | None) -> tuple[Summary, Columns]:
        """For the estimators, which want no `unfamiliar`, and an interval only at a `level`."""
        asked = Asked([], [], None) if level is None else self._asked(float(level), (), None)
        splits = (Split.whole(block.raw) for block in self._blocks(x))
        summary = concatenated([summarize(self.fitted, split, Passes(), asked.levels) for split in splits])
        return summary, asked.columns(self.fitted, summary)

    def _asked(self, level: Any, quantiles: Any, threshold: float | None) -> Asked:
        """Each warning is given once."""
        typed = _as_typed(level), _as_typed(quantiles), threshold and _as_typed(threshold)[0]
        if (key := repr(typed)) not in self._answers:
            warned_of = {warning for own in self._answers.values() for warning in own.warnings}
            self._answers[key] = Asked.of(self.fitted, *typed)
            for warning in (own for own in self._answers[key].warnings if own not in warned_of):
                log.warning("%s", warning)
        return self._answers[key]

    def _blocks(self, x: Any, **reading: str | None) -> Iterator[Block]:
        if isinstance(x, str | os.PathLike):
            x = Path(x).expanduser()
        elif not isinstance(x, pd.DataFrame):
            x = x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)
        return Reader(self.fitted.schema.inputs, self.fitted.config.dataset, "", **reading).blocks(x)


def _as_typed(shares: float | Sequence[float]) -> list[Any]:
    """Through text, a float32 is the number that it prints as."""
    values = np.ravel(shares)
    return (values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist()


def load(run: str | os.PathLike[str], device: str = "auto", trust_code: bool = False) -> Model:
    """Open a run folder. A run with a custom model or method executes its file, and so needs `trust_code`."""
    return Model(open_run(find_run(os.fspath(run)), device, trust_code).model)
