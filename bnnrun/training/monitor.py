"""What a run shows while it trains: the progress bar, the log's lines and TensorBoard."""

import logging
from pathlib import Path
from typing import Any

from bnnrun.config import TrainerOptions
from bnnrun.console import progress_bar
from bnnrun.training.progress import Progress

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, options: TrainerOptions, progress: Progress, board: Path | None, leads: bool) -> None:
        self.bar = progress_bar("train", None, "step", initial=progress.step, show=leads, delay=0.2)
        self.board: Any = None
        if options.tensorboard and board is not None and leads:
            from torch.utils.tensorboard import SummaryWriter

            # Events after the checkpoint belong to an attempt that was lost.
            self.board = SummaryWriter(str(board), purge_step=progress.step + 1)

    def expect(self, steps: int) -> None:
        """At most so many in all; the number falls when a fold stops early."""
        self.bar.total = steps

    def recent_loss(self, step: int, nll: float) -> None:
        log.debug("step %d of %d: training NLL %.4f", step, self.bar.total, nll)
        self.bar.set_postfix_str(f"nll {nll:.3f}", refresh=False)

    def epoch(self, row: dict[str, float]) -> None:
        log.debug("%s", ", ".join(f"{key} {value:.6g}" for key, value in row.items()))
        if self.board is not None:
            for key in row.keys() - {"fold", "epoch", "step"}:
                self.board.add_scalar(key, row[key], row["step"])

    def close(self) -> None:
        self.bar.close()
        if self.board is not None:
            self.board.close()
