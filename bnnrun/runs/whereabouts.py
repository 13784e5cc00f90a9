"""Finding a run's data again: by its contents, and by a path relative to the run."""

import os
from pathlib import Path
from typing import Any

from bnnrun.config import Config
from bnnrun.data.sources.base import PATH_KEYS
from bnnrun.data.updates import addition_key
from bnnrun.files import file_digest
from bnnrun.runs.folder import RunFolder


def describe_files(config: Config) -> dict[str, dict[str, Any]]:
    """For config.json. A folder of data is known by its place alone."""
    files = {key: path for key, path in config.paths.items() if path.is_file()}
    return {key: {"bytes": path.stat().st_size, "sha256": file_digest(path).hex()} for key, path in files.items()}


def located(folder: RunFolder, config: Config) -> Config:
    """With the dataset's paths as they are now."""
    stored, found = folder.stored_config(), {}
    for key in config.paths:
        places, known = _places(folder, stored, key), stored["files"].get(key)
        present = list({os.path.realpath(path): path for path in places[::-1] if path.exists()}.values())[::-1]
        sizes_fit = [path for path in present if known is None or path.stat().st_size == known["bytes"]]
        if known is not None and len(sizes_fit) != 1:  # it was renamed or changed, or there are two
            beside = (path for place in places for path in sorted(place.parent.glob(f"*{place.suffix}")))
            sizes_fit = [path for path in (*present, *beside) if _matches(path, known)]
        found[key] = str(next(iter(sizes_fit or present), places[-1]))
    return config.with_paths(found)


def is_data_of(folder: RunFolder, path: Path) -> bool:
    """Whether that file is the run's training, validation or test data, under whatever name."""
    stored = folder.stored_config()
    places = (place for key in _paths(stored) for place in _places(folder, stored, key))
    return any(place.exists() and place.samefile(path) for place in places) or any(
        _matches(path, known) for known in stored["files"].values()
    )


def _paths(stored: dict[str, Any]) -> dict[str, str]:
    additions = enumerate(stored["update"]["additions"] if stored["update"] else ())
    paths = {key: stored["dataset"].get(key) for key in PATH_KEYS}
    paths |= {addition_key(index): own["path"] for index, own in additions}
    return {key: path for key, path in paths.items() if path}


def _places(folder: RunFolder, stored: dict[str, Any], key: str) -> list[Path]:
    """Where it is if it moved with the run, and where it was."""
    was, run_was = _paths(stored)[key], Path(stored["out"], stored["name"] or folder.path.name)
    try:
        relative = os.path.relpath(was, run_was)
    except ValueError:  # on another drive
        return [Path(was)]
    return [Path(os.path.normpath(folder.path.absolute() / relative)), Path(was)]


def _matches(path: Path, known: dict[str, Any]) -> bool:
    return path.is_file() and path.stat().st_size == known["bytes"] and file_digest(path).hex() == known["sha256"]
