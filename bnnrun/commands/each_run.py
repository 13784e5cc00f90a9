"""A measurement of one run, or of every run in some folders. There, a run fails alone, and what is done is skipped."""

import logging
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bnnrun.errors import RunFailed, UsageError, some
from bnnrun.files import read_json
from bnnrun.own_code import blaming
from bnnrun.runs.folder import DEFAULT_OUT, RunFolder, find_run, runs_under
from bnnrun.runs.trained import TrainedRun, open_run
from bnnrun.runs.whole import keep_whole

log = logging.getLogger(__name__)


def request(options: Namespace) -> dict[str, Any]:
    """What a result keeps of the command, by which it is known to be done."""
    return {key: getattr(options, key) for key in ("n", "limit", "against", "corruptions") if hasattr(options, key)}


def measure_each(options: Namespace, measure: Callable[[TrainedRun, Namespace], None]) -> None:
    folders = list({own.path.resolve(): own for given in options.runs or [None] for own in _runs_in(given)}.values())
    if len(options.runs) < 2 and (not options.runs or _collection(options.runs[0]) is None):
        return _measure_one(folders[0], options, measure)
    failed, skipped = [], 0
    for folder in folders:
        try:
            if (status := folder.result().get("status")) != "finished":
                log.warning("%s is passed over: it is %s.", folder, status)
            elif not options.again and not getattr(options, "data", None) and _is_done(folder, options):
                skipped += 1
            else:
                print(f"== {folder} ==\n", flush=True)
                _measure_one(folder, options, measure)
                print(flush=True)
        except (UsageError, RunFailed) as error:
            log.error("%s failed: %s", folder, error)
            failed.append(folder)
    if skipped:
        print(f"{skipped} of {len(folders)} runs had been measured so before; --again repeats them.")
    if failed:
        raise RunFailed(f"{len(failed)} of {len(folders)} runs could not be measured: {some(failed)}.")


def _measure_one(folder: RunFolder, options: Namespace, measure: Callable[[TrainedRun, Namespace], None]) -> None:
    trained = open_run(folder, options.device, options.trust_code)
    if options.limit and not getattr(options, "data", None):
        keep_whole(folder, options.command)
    with blaming(trained.model.config.keeping.values(), "The run executes its own copy of that file."):
        measure(trained, options)


def _collection(given: str) -> Path | None:
    """A folder that is no run itself."""
    paths = [path for path in (Path(given).expanduser(), DEFAULT_OUT / given) if path.is_dir()]
    return None if not paths or any((path / "config.json").is_file() for path in paths) else paths[0]


def _runs_in(given: str | None) -> list[RunFolder]:
    found = list(runs_under([path])) if given is not None and (path := _collection(given)) else []
    return found or [find_run(given)]


def _is_done(folder: RunFolder, options: Namespace) -> bool:
    with suppress(UsageError):
        result = read_json(folder.subfolder(options.command) / "result.json")
        current = {"status": "finished", "steps": folder.result()["steps"], "request": request(options)}
        return current.items() <= result.items()
    return False
