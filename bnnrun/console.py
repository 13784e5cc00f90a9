"""Messages and progress bars on standard error. INFO is shown and logged; DEBUG goes to train.log alone."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

log = logging.getLogger("bnnrun")
_shows_progress = ContextVar("shows progress", default=True)


class _Messages:
    """Standard error. The work goes on when nobody reads it any more, as under `2>&1 | head`."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            discard(sys.stderr)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


_MESSAGES: Any = _Messages()


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=_MESSAGES)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the checkpoint that it stops, and not for each line."""


_CONSOLE = _AboveBars(logging.INFO)


def discard(stream: TextIO) -> None:
    """Send all that is still written to it nowhere, or Python would fail on it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_leader() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


def show_messages() -> None:
    log.setLevel(logging.DEBUG if is_leader() else logging.ERROR)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a rank's abrupt exit would leak
    log.propagate = False
    log.disabled = False
    log.addHandler(_CONSOLE)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    if path.is_symlink():  # never write through a link that was left in the folder
        path.unlink()
    handler = _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def showing_progress(wanted: bool) -> Iterator[None]:
    token = _shows_progress.set(wanted)
    try:
        yield
    finally:
        _shows_progress.reset(token)


def progress_bar(
    label: str, total: int | None, unit: str, initial: int = 0, show: bool = True, delay: float = 0
) -> tqdm:
    """In a cluster's log file the bar is written twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        file=_MESSAGES,
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        disable=not (show and _shows_progress.get()),
        mininterval=interval,
        maxinterval=max(interval, 10),
        delay=delay,
        dynamic_ncols=True,
    )


def evaluation_bar(examples: int | None, show: bool = True) -> tqdm:
    return progress_bar("predict", examples, "example", show=show, delay=2)
