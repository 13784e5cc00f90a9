"""A trained run as a Python object. `bnnrun predict` is this, written to a file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from bnnrun.data.new_inputs import Reader, Source
from bnnrun.data.splits import Split
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError
from bnnrun.likelihoods.gaussian import PREDICTION_COLUMNS
from bnnrun.runs.folder import find_run
from bnnrun.runs.trained import TrainedRun, open_run


class Model:
    def __init__(self, trained: TrainedRun) -> None:
        self.predictor, self.familiarity = trained.predictor, trained.familiarity
        self.classes = self.predictor.schema.target.classes
        self.reader = Reader(self.predictor.schema.inputs, trained.config.dataset)

    def predict(self, x: Any, n: int | None = None) -> pd.DataFrame:
        """One row for each input of `x`: a DataFrame, an array or tensor in the data's own units, or a path.

        `n` is the number of draws from each mixture component.
        """
        if n is not None and n < 1:
            raise UsageError(f"n={n}: take one draw or more.")
        if isinstance(x, str | os.PathLike):
            x = Path(x).expanduser()
        elif not isinstance(x, pd.DataFrame):
            x = x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)
        blocks = list(self.stream(x, n))
        frame = pd.concat([predictions for _, predictions in blocks], ignore_index=True)
        if isinstance(x, pd.DataFrame):
            frame.index = x.index
        elif isinstance(x, Path) and blocks[0][0].header == ["file"]:
            frame.index = pd.Index([name for own, _ in blocks for name in own.columns[0].to_pylist()], name="file")
        return frame

    def stream(self, source: Source, n: int | None = None, **notation: Any) -> Iterator[tuple[Table, pd.DataFrame]]:
        """Block by block, what identifies the inputs and their predictions."""
        for block in replace(self.reader, **notation).blocks(source):
            yield block.own, self._predictions(Split.whole(block.raw), n)

    def _predictions(self, split: Split, n: int | None) -> pd.DataFrame:
        summary = {key: values.numpy() for key, values in self.predictor.summarize(split, n).items()}
        if self.classes is None:
            columns = {name: summary[name] for name in PREDICTION_COLUMNS}
        else:
            probs = np.exp(summary["log_probs"])
            columns = {"prediction": np.array(self.classes, object)[probs.argmax(1)], "confidence": probs.max(1)}
            columns |= {f"p_{name}": probs[:, code] for code, name in enumerate(self.classes)}
            columns |= {"entropy": summary["total"], "epistemic": summary["epistemic"]}
        flags = None if self.familiarity is None else self.familiarity.unfamiliar(self.predictor, split).numpy()
        return pd.DataFrame(columns | {"unfamiliar": flags})


def load(run: str | os.PathLike[str], device: str = "auto", trust_code: bool = False) -> Model:
    """Open a run folder. A run with a custom model executes that model's file, and so needs `trust_code`."""
    return Model(open_run(find_run(os.fspath(run)), device, trust_code=trust_code))
