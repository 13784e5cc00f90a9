"""Turning SIGINT and SIGTERM into an orderly stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

REQUEUE_WAIT = 600  # seconds; the scheduler's own SIGKILL usually comes sooner


class Terminated(KeyboardInterrupt):
    """By SIGTERM, where Ctrl-C is the plain kind."""


@contextmanager
def handling(numbers: list[signal.Signals], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python delivers signals to the main thread alone
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def sigterm_interrupts() -> Any:
    """Outside the training loop there is nothing to save, so SIGTERM acts at once, like Ctrl-C."""

    def interrupt(number: int, frame: Any) -> None:
        raise Terminated

    return handling([signal.SIGTERM], interrupt)


@contextmanager
def awaiting_requeue() -> Iterator[None]:
    """Pre-emption sends SIGTERM first. A job of submitit's is requeued only if it lives to get SIGUSR2."""
    try:
        yield
    except Terminated:
        if "SUBMITIT_EXECUTOR" in os.environ:
            time.sleep(REQUEUE_WAIT)
        raise


@contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Yields an event that a signal sets, so that the step can end and be saved. A second Ctrl-C stops at once.

    submitit warns of a time limit with SIGUSR2, and its handler requeues the job and exits. That waits too.
    """
    requested = threading.Event()
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        requested.set()

    warning = getattr(signal, "SIGUSR2", None)
    numbers = [signal.SIGTERM] + [n for n in (signal.SIGINT, warning) if n and callable(signal.getsignal(n))]
    try:
        with handling(numbers, note):
            yield requested
    except KeyboardInterrupt:
        if signal.SIGTERM in received and signal.SIGINT not in received:
            raise Terminated from None
        raise
    finally:
        if warning in received:
            signal.raise_signal(warning)
