"""Starting ranks on this machine, and joining those that torchrun started."""

import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from bnnrun.console import under_torchrun
from bnnrun.errors import RunFailed, UsageError
from bnnrun.ranks import ALONE, Ranks
from bnnrun.training.signals import deferred_stop

Work = Callable[[torch.device, Ranks], None]
INTERRUPTED = 130


@contextmanager
def torchrun_ranks(device: torch.device) -> Iterator[tuple[torch.device, Ranks]]:
    if not under_torchrun():
        yield device, ALONE
        return
    require_devices(device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    device = _join(device, ranks, int(os.environ["LOCAL_RANK"]))
    try:
        yield device, ranks
    finally:
        dist.destroy_process_group()


def require_devices(device: torch.device, processes: int) -> None:
    if processes > 1 and device.type not in ("cpu", "cuda"):
        raise UsageError(f"several processes need device=cpu or device=cuda, not {device}.")
    if device.type == "cuda" and (found := torch.cuda.device_count() - (device.index or 0)) < processes:
        raise UsageError(f"{processes} processes need {processes} GPUs, and there are {found}. Use fewer processes.")


def run_local_ranks(work: Work, device: torch.device, count: int) -> None:
    """Run `work` in `count` new processes. If one fails, the rest are killed and its error is raised."""
    # A joblib worker's start method is one that a fresh interpreter would not know.
    multiprocessing.set_start_method("spawn", force=True)
    threads = max(torch.get_num_threads() // count, 1)
    with tempfile.TemporaryDirectory(prefix="bnnrun-") as name, deferred_stop() as stop:
        meeting = Path(name)
        processes = [
            multiprocessing.Process(target=_rank_main, args=(work, device, Ranks(rank, count), threads, meeting))
            for rank in range(count)
        ]
        try:
            for process in processes:
                process.start()
            codes = _supervise(processes, stop)
        finally:
            for process in processes:
                if process.pid is not None:
                    process.kill()
                    process.join()
        if all(code == 0 for code in codes):
            return
        if stop.is_set() or INTERRUPTED in codes:
            raise KeyboardInterrupt
        raise RunFailed(_first_cause(codes, meeting))


def _supervise(processes: list[multiprocessing.Process], stop: threading.Event) -> list[int | None]:
    """The exit codes, once all ranks have ended or one has failed."""
    forwarded = False
    while True:
        wait([process.sentinel for process in processes if process.exitcode is None], timeout=0.1)
        codes = [process.exitcode for process in processes]
        if None not in codes or any(code not in (None, 0, INTERRUPTED) for code in codes):
            return codes
        if stop.is_set() and not forwarded:
            forwarded = True
            for process in processes:
                process.terminate()


def _first_cause(codes: list[int | None], meeting: Path) -> str:
    """One rank's death breaks the others' connections; their errors are only its echo."""
    for rank, code in enumerate(codes):
        if code is not None and code < 0:
            hint = " (out of memory?)" if code == -signal.SIGKILL else ""
            return f"rank {rank} was killed by {signal.Signals(-code).name}{hint}."
    if (meeting / "error").exists():
        return (meeting / "error").read_text(encoding="utf-8")
    return f"a rank ended without a word; the exit codes were {codes}."


def _rank_main(work: Work, device: torch.device, ranks: Ranks, threads: int, meeting: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and passes it on as SIGTERM
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    code = 0
    try:
        store = dist.FileStore(str(meeting / "store"), ranks.count)
        work(_join(device, ranks, ranks.rank, store=store), ranks)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except Exception as error:
        code = 1
        known = isinstance(error, RunFailed | UsageError)
        own = meeting / f"error{ranks.rank}"
        own.write_text(str(error) if known else f"rank {ranks.rank}: {traceback.format_exc()}", encoding="utf-8")
        if not (meeting / "error").exists():
            own.replace(meeting / "error")
    # An orderly shutdown of the process group would wait for ranks that may be gone.
    os._exit(code)


def _die_with_parent() -> None:
    """The parent holds the folder's lock, so no rank may write once it is gone."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _join(device: torch.device, ranks: Ranks, local_rank: int, **meeting: Any) -> torch.device:
    backend = "gloo"
    if device.type == "cuda":
        device, backend = torch.device("cuda", (device.index or 0) + local_rank), "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)
    dist.init_process_group(backend, rank=ranks.rank, world_size=ranks.count, **meeting)
    return device
