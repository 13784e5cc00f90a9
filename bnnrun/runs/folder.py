"""A run's folder: finding it, locking it, and knowing which files in it are bnnrun's."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bnnrun.errors import UsageError
from bnnrun.files import LEDGER, PARTIAL, adopt, is_ours, read_json, require_replaceable
from bnnrun.runs.migration import FORMAT, migrate_config

DEFAULT_OUT = Path("experiments")
LOCK = ".lock"
WHOLE = "whole"  # in a subfolder: the measurement of all test examples that one of a sample has replaced
KEPT_FILES = {
    ("model", "custom"): "custom_model.copy.py",
    ("model", "pretrained"): "backbone.safetensors",
    ("method", "custom"): "custom_method.copy.py",
}
# config.json goes last: it marks the folder as a run, so a reset that is cut short can be repeated.
CORE_FILES = (
    "result.json",
    "checkpoint.pt",
    "history.csv",
    "train.log",
    "rows.pt",
    "start.pt",
    *KEPT_FILES.values(),
    "config.json",
)
# What commands write in each subfolder; "test" stands for the one that is named after the dataset.
OUTPUTS = {
    "plots": "learning_curves.png reliability.png predictions.png fit.png continual.png confusion.png ranking.png",
    "test": "result.json predictions.npy rows.npy",
    "ood": "result.json gaussian.csv gaussian.png salt_pepper.csv salt_pepper.png corruptions.csv corruptions.png",
    "scored": "",  # a file for each that `test --data` was given
    "explain": "result.json importance.csv importance.png effects.csv effects.png coverage.csv coverage.png "
    "risk_coverage.csv risk_coverage.png thresholds.csv",
    "prune": "result.json result.csv sparsity.png",
}


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config_name: str = "config.json"  # another is a copy that someone has saved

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
        stored = read_json(self / self.config_name)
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
        if taken := [name for name in CORE_FILES if os.path.lexists(self / name)]:
            raise UsageError(f"{self} holds a {taken[0]} that belongs to no run. Choose another name.")
        return False

    def output(self, kind: str) -> Path:
        """The subfolder for one kind of `OUTPUTS`, once it is certain that no file of the user's is in the way."""
        folder = self.subfolder(kind)
        adopt(self._from_before_ledgers(kind))
        require_replaceable(folder / name for name in OUTPUTS[kind].split())
        return folder

    def require_finished(self) -> None:
        if self.result().get("status") != "finished":
            raise UsageError(f"{self} is not finished. First type: bnnrun resume {self.quoted}")

    def kept_files(self) -> dict[str, Path]:
        """Under their sections' names."""
        stored = self.stored_config()
        return {section: self / file for (section, name), file in KEPT_FILES.items() if stored[section]["name"] == name}

    def owns(self, path: Path) -> bool:
        return path.exists() and any(path.samefile(own) for own in self.own_files())

    def own_files(self) -> list[Path]:
        """Everything that bnnrun wrote here, and so all that `reset` may remove."""
        found = list(self.path.glob("tensorboard/events.out.tfevents.*"))
        for kind in OUTPUTS:
            folder = self.subfolder(kind)
            found += [*_written_in(folder / WHOLE), *self._from_before_ledgers(kind), *_written_in(folder)]
        others = set(KEPT_FILES.values()) - {path.name for path in self.kept_files().values()}
        found += [self / name for name in CORE_FILES if name not in others and (self / name).exists()]
        return [path for path in found if path.parent.resolve().is_relative_to(self.path.resolve())]

    def subfolder(self, kind: str) -> Path:
        return self / (Path(self.stored_config()["dataset"]["name"]).name if kind == "test" else kind)

    def _from_before_ledgers(self, kind: str) -> list[Path]:
        """Format 1 kept none. A subfolder's result.json shows who wrote it."""
        folder, names = self.subfolder(kind), [name for name in OUTPUTS[kind].split() if "corruptions" not in name]
        with suppress(UsageError):
            marker = read_json(self / "config.json" if kind == "plots" else folder / "result.json")
            if (
                marker.get("format") == 1
                and marker.keys() & {"steps", "fingerprints"}
                and not (folder / LEDGER).exists()
            ):
                names += [
                    f"detection_{re.sub(r'[^A-Za-z0-9_.-]', '_', own)}.png" for own in marker.get("detection", ())
                ]
                return [folder / name for name in dict.fromkeys(names) if (folder / name).is_file()]
        return []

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
            for left in self.path.glob(f".*{PARTIAL}"):  # by a process that was killed
                if left.name[1:].startswith(CORE_FILES):
                    left.unlink()
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        for path in self.own_files():
            path.unlink()
            with suppress(OSError):  # not empty
                path.parent.rmdir()


def _written_in(folder: Path) -> list[Path]:
    return [*filter(is_ours, folder.glob("*")), *folder.glob(f".*{PARTIAL}"), *folder.glob(LEDGER)]


def runs_under(paths: list[Path]) -> Iterator[RunFolder]:
    visited = set()
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"there is no folder {path}. Name folders that hold runs, or start with: bnnrun train")
        for parent, children, files in os.walk(path, followlinks=True):
            if (real := os.path.realpath(parent)) in visited:
                children.clear()
                continue
            visited.add(real)
            children[:] = sorted(name for name in children if not name.startswith("."))
            if "config.json" in files and {"train.log", "result.json", "checkpoint.pt"} & set(files):
                yield RunFolder(Path(parent))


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
