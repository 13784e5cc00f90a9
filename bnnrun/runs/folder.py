"""A run's folder: finding it, locking it, and knowing which files in it are bnnrun's."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bnnrun.errors import UsageError
from bnnrun.files import PARTIAL, read_json
from bnnrun.runs.migration import FORMAT, migrate_config

DEFAULT_OUT = Path("experiments")
LOCK = ".lock"
MODEL_FILE = "custom_model.copy.py"
# Everything that bnnrun writes, and so all that `reset` may remove. config.json goes last: it marks the folder as
# a run, so a reset that is cut short can be repeated.
WRITTEN = """
    result.json checkpoint.pt history.csv train.log custom_model.copy.py
    plots/learning_curves.png plots/reliability.png plots/predictions.png plots/fit.png plots/continual.png
    plots/confusion.png plots/ranking.png
    {dataset}/result.json {dataset}/predictions.npy {dataset}/rows.npy
    ood/result.json ood/gaussian.csv ood/gaussian.png ood/salt_pepper.csv ood/salt_pepper.png ood/detection_*.png
    prune/result.csv prune/result.json prune/sparsity.png
    tensorboard/events.out.tfevents.*
    config.json
"""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __str__(self) -> str:
        here = Path.cwd()
        return str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)

    @property
    def quoted(self) -> str:
        """As it must be typed in a shell."""
        text = str(self)
        return shlex.quote(f"./{text}" if text.startswith("-") else text)

    def stored_config(self) -> dict[str, Any]:
        stored = read_json(self / "config.json")
        version = stored.get("format")
        if not isinstance(version, int) or not isinstance(stored.get("fingerprints"), dict):
            raise UsageError(f"{self} is not a run folder: bnnrun did not write its config.json.")
        if version > FORMAT:
            raise UsageError(f"{self} has format {version}, from a later release. Upgrade bnnrun to open it.")
        try:
            return migrate_config(stored)
        except (KeyError, TypeError, AttributeError):
            raise UsageError(f"{self / 'config.json'} is damaged: it lacks a section.") from None

    def result(self) -> dict[str, Any]:
        """A run that was killed before it wrote a result counts as interrupted."""
        return read_json(self / "result.json") if (self / "result.json").exists() else {"status": "interrupted"}

    def holds_run(self) -> bool:
        """False if the folder is free for a new run. One with other people's files is refused."""
        if (self / "config.json").exists():
            self.stored_config()
            return True
        taken = [path.name for pattern in WRITTEN.split() for path in self.path.glob(pattern)]
        if taken:
            raise UsageError(f"{self} holds a {taken[0]} that belongs to no run. Choose another name.")
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process dies, so a killed run is never left locked."""
        lock = FileLock(self / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout:
            raise UsageError(f"another process is training into {self}. Wait for it, or choose another name.") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self}: {error.strerror}. Choose another out= or name=.") from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        dataset = Path(self.stored_config()["dataset"]["name"]).name
        for pattern in [f".*{PARTIAL}", *WRITTEN.format(dataset=dataset).split()]:
            for path in list(self.path.glob(pattern)):
                if path.parent.resolve().is_relative_to(self.path.resolve()):
                    path.unlink()
                    with suppress(OSError):  # not empty
                        path.parent.rmdir()


def find_run(given: str | None) -> RunFolder:
    """The run that was named, or else the one that was trained last."""
    if given is None:
        logs = [log for log in DEFAULT_OUT.glob("**/train.log") if log.with_name("config.json").is_file()]
        if not logs:
            raise UsageError(f"there is no run under {DEFAULT_OUT}/. Name a run folder, or start with: bnnrun train")
        folder = RunFolder(max(logs, key=lambda log: log.stat().st_mtime_ns).parent)
        print(f"Using the latest run, {folder}")
        return folder
    path = Path(given).expanduser()
    for candidate in (path, DEFAULT_OUT / path, path.parent if path.name == "checkpoint.pt" else path):
        if (candidate / "config.json").is_file():
            return RunFolder(candidate)
    raise UsageError(f"there is no run at {given}: a run folder holds config.json and checkpoint.pt.")
