"""Keeping a measurement of all the test examples, which may have taken hours, when one of a sample replaces it."""

from typing import Any

from bnnrun.files import is_ours, read_json, replacing, safe_name, write_json
from bnnrun.runs.folder import WHOLE, RunFolder


def detection_plot(name: str) -> str:
    return f"detection_{safe_name(name)}.png"


def keep_whole(run: RunFolder, kind: str) -> None:
    folder = run.output(kind)
    paths = folder / "result.json", folder / WHOLE / "result.json"
    latest, kept = (read_json(own) if own.exists() else {} for own in paths)
    if not latest or _is_of_sample(latest, run.result()):
        return
    spared = _take_fuller_parts(latest, kept) if kind == "ood" and kept.get("steps") == latest["steps"] else []
    for path in filter(is_ours, list(folder.iterdir())):
        if path.name not in ("result.json", *spared):
            with replacing(folder / WHOLE / path.name) as file:
                file.write(path.read_bytes())
    write_json(folder / WHOLE / "result.json", latest)


def _is_of_sample(result: dict[str, Any], of_training: dict[str, Any]) -> bool:
    """A limit may be larger than the test set."""
    count = result.get("test", result).get("n")
    return count == result.get("request", {}).get("limit") and count != of_training.get("test", {}).get("n")


def _take_fuller_parts(latest: dict[str, Any], kept: dict[str, Any]) -> list[str]:
    """`ood` carries parts over from earlier commands, samples too. Returns the files of those taken from `kept`."""
    files = []
    if kept.get("corruptions", {}).get("n", 0) > latest.get("corruptions", {}).get("n", 0):
        latest["corruptions"] = kept["corruptions"]
        files += ["corruptions.csv", "corruptions.png"]
    for name, own in kept.get("against", {}).items():
        other = latest["against"].get(name, {})
        if any(own.get(key, 0) > other.get(key, 0) for key in ("n", "test_n")):
            latest["against"][name], latest["detection"][name] = own, kept["detection"][name]
            files.append(detection_plot(name))
    return files
