"""Where training keeps its checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnnrun.data.schema import Schema
from bnnrun.fitted import stored_schema
from bnnrun.training.progress import Progress


@dataclass(frozen=True)
class Checkpoint:
    model: dict[str, Any]  # a FittedModel's values: the finished copies, or the first while it trains
    progress: Progress
    training: dict[str, Any] | None = None  # the `method`, `optimizer` and `selection` of a fold that is under way

    @property
    def schema(self) -> Schema:
        return stored_schema(self.model)


class Store:
    """Keeps them nowhere. runs/store.py keeps them in a folder."""

    board: Path | None = None  # for TensorBoard's events

    def __init__(self) -> None:
        self.progress = Progress()  # that of the run which loads and saves here

    def load(self) -> Checkpoint | None:
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
