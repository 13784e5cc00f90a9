"""What a run shows while it trains: the progress bar, the log's lines, history.csv and TensorBoard."""

import csv
import io
import logging
from typing import Any

from bnnrun.config import TrainerOptions
from bnnrun.console import progress_bar
from bnnrun.runs.files import write_text
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.progress import Progress

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, folder: RunFolder, options: TrainerOptions, progress: Progress, steps: int, leads: bool) -> None:
        self.folder, self.steps = folder, steps
        self.bar = progress_bar("train", steps, "step", initial=progress.step, show=leads)
        self.board: Any = None
        if options.tensorboard and leads:
            from torch.utils.tensorboard import SummaryWriter

            # Events after the checkpoint belong to an attempt that was lost.
            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.step + 1)

    def recent_loss(self, step: int, nll: float) -> None:
        log.debug("step %d of %d: training NLL %.4f", step, self.steps, nll)
        self.bar.set_postfix_str(f"nll {nll:.3f}", refresh=False)

    def epoch(self, row: dict[str, float]) -> None:
        log.debug("%s", ", ".join(f"{key} {value:.6g}" for key, value in row.items()))
        if self.board is not None:
            for key in row.keys() - {"epoch", "step"}:
                self.board.add_scalar(key, row[key], row["step"])

    def write_history(self, history: list[dict[str, float]]) -> None:
        if history:
            text = io.StringIO()
            writer = csv.DictWriter(text, list(history[-1]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(history)
            write_text(self.folder / "history.csv", text.getvalue())

    def close(self) -> None:
        self.bar.close()
        if self.board is not None:
            self.board.close()
