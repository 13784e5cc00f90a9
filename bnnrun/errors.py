"""Failures that are reported in a line or two, without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The user's input is wrong (exit status 2). The message names the cause and the remedy."""


class RunFailed(RuntimeError):
    """The input was acceptable, but the run could not go on (exit status 1)."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest of `choices`, or else lists them."""
    known = list(choices)
    if close := difflib.get_close_matches(word, known, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {some(known, 20)}."


def some(names: Iterable[object], most: int = 5, between: str = ", ") -> str:
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return between.join(listed[:most]) + rest


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def cause_of(error: Exception) -> str:
    is_ours = isinstance(error, UsageError | RunFailed)
    return str(error).strip() if is_ours else f"{type(error).__name__}: {first_line(error)}"
