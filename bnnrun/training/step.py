"""One optimisation step over a global batch. Nothing here reads a value back from the device."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from bnnrun.arithmetic import in_bf16
from bnnrun.config import Config
from bnnrun.devices import seed_device, stream_seed
from bnnrun.methods.base import Clock, Method
from bnnrun.nn.surgery import batch_norms
from bnnrun.ranks import Ranks
from bnnrun.training.batches import Batch
from bnnrun.training.batchnorm import synchronize_batch_norms
from bnnrun.training.replay import replayed_rows


class Stepper:
    def __init__(self, config: Config, method: Method[Any], device: torch.device, ranks: Ranks, seed: int) -> None:
        self.seed, self.options = seed, config.trainer
        self.method, self.device, self.ranks = method, device, ranks
        self.loss: Any = method
        self.no_sync: Any = nullcontext
        if ranks.count > 1:
            synchronize_batch_norms(method)
            ids, may_skip = [device] if device.type == "cuda" else None, config.model.may_skip_weights
            may_skip |= config.method.is_users_code
            # A method's own buffers are the same on every rank, and may be many times the network's size.
            own = [name for name, _ in method.named_buffers(recurse=False)]
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(method, own)
            self.loss = DistributedDataParallel(method, device_ids=ids, find_unused_parameters=may_skip)
            self.no_sync = self.loss.no_sync
        self.compiled = torch.compile(self.loss, dynamic=False) if self.options.compile else None
        size = min(self.options.batch_size or 1, method.train_size)
        usual = self._shards(size + replayed_rows(self.options.replay, size))[0][0]
        self.compiled_rows = usual.stop - usual.start
        self.optimizer = method.new_optimizer()
        self.tracking = [norm for norm in batch_norms(method) if norm.track_running_stats]

    def __call__(self, batch: Batch, step: int, share_done: float) -> Tensor:
        """Returns the NLL summed over the global batch, less the share of its replayed examples."""
        size, ranks = len(batch.y), self.ranks
        clock = Clock(step, share_done, size)
        seed_device(self.device, stream_seed(self.seed, "noise", index=step * ranks.count + ranks.rank))
        self.method.begin_step(clock)
        work = self._shards(size) * self.method.passes
        nll = torch.zeros((), device=self.device)
        for index, (rows, examples) in enumerate(work):
            if index == 1:
                self._track_statistics(False)  # BatchNorm's running statistics move once a step
            weight = examples / self.method.passes
            with nullcontext() if index == len(work) - 1 else self.no_sync():
                with in_bf16(self.device, self.options.precision != "fp32"):
                    loss = self._loss_for(rows)(batch.x[rows], batch.y[rows], batch.positions[rows])
                # DistributedDataParallel averages the ranks' gradients, and their sum is wanted.
                (loss.objective * (weight / size * ranks.count * self.method.loss_scale(clock))).backward()
            nll.add_(loss.nll.detach(), alpha=weight)
        if len(work) > 1:
            self._track_statistics(True)
        self.method.update(self.optimizer, clock)
        self.optimizer.zero_grad()
        return ranks.sum(nll) * (1 - batch.replayed / size) if batch.replayed else ranks.sum(nll)

    def _shards(self, size: int) -> list[tuple[slice, float]]:
        """This rank's rows of each accumulation chunk, and how many examples they stand for."""
        chunks = max(min(self.options.accumulate, size // 2), 1)
        shards: list[tuple[slice, float]] = []
        for start, end in pairwise(size * chunk // chunks for chunk in range(chunks + 1)):
            if end - start < self.ranks.count:
                # Too few rows to go round. Every rank takes them all, so that no network meets an empty batch.
                shards.append((slice(start, end), (end - start) / self.ranks.count))
            else:
                own = self.ranks.share(end - start)
                shards.append((slice(start + own.start, start + own.stop), own.stop - own.start))
        return shards

    def _loss_for(self, rows: slice) -> Any:
        """An epoch's short last batch is not worth a second compilation."""
        return (
            self.compiled if self.compiled is not None and rows.stop - rows.start == self.compiled_rows else self.loss
        )

    def _track_statistics(self, on: bool) -> None:
        for norm in self.tracking:
            norm.track_running_stats = on
