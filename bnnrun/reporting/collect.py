"""Finding runs, and pooling those that differ only in their seeds."""

import csv
import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from bnnrun.errors import UsageError, first_line
from bnnrun.files import read_json
from bnnrun.reporting.summary import caveats
from bnnrun.runs.folder import WHOLE, RunFolder, runs_under
from bnnrun.runs.identity import defining

SEEDS = ("seed", "dataset.seed", "fingerprints.split")
# These are only names for what other keys hold in full.
ALIASES = ("recipe", "dataset.kind")
NAMES = ("method.name", "model.name", "dataset.name")
SAME_DATA = ("dataset.name", "fingerprints.data", "dataset.target", "dataset.stream")

Rows = list[dict[str, float]]


class Estimate(NamedTuple):
    mean: float
    se: float | None  # the standard error; one run has none
    runs: int


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    settings: dict[str, Any]
    data_file: str
    has_test_file: bool
    name: str | None  # that the user gave
    planned: list[str]  # the settings that followed the data
    pruned: dict[str, Any] | None
    result: dict[str, Any]
    retest: dict[str, Any] | None  # from `bnnrun test`
    ood: dict[str, Any] | None

    def sample(self, count: int) -> int | None:
        """None for the whole test set, whose size may differ from seed to seed."""
        return None if count == self.result["test"]["n"] else count

    @property
    def ood_samples(self) -> set[int]:
        """The sizes of those that any of its parts took."""
        if self.ood is None:
            return set()
        counts = [self.ood["n"], self.ood.get("corruptions", {}).get("n")]
        counts += [own.get("test_n") for own in self.ood.get("against", {}).values()]
        return {count for count in counts if count and self.sample(count)}

    @cached_property
    def ood_figures(self) -> dict[str, tuple[float | None, str, int]]:
        """Each with the sample and the draws that it was measured on."""
        if self.ood is None:
            return {}
        figures = {}
        for name, scores in self.ood["detection"].items():
            own = self.ood.get("against", {}).get(name, {})
            sample = f"{self.sample(own.get('test_n', self.ood['n'])) or 'all'}+{own.get('n')}"
            for score, metrics in scores.items():
                for metric, value in metrics.items():
                    figures[f"{metric}_{score}_{name}"] = (value, sample, own.get("draws", self.ood["draws"]))
        for sweep in ("gaussian", "salt_pepper"):
            if noisy := [row["nll"] for row in read_rows(self.folder / f"ood/{sweep}.csv")[1:] if "nll" in row]:
                figures[f"nll_{sweep}"] = (fmean(noisy), str(self.sample(self.ood["n"]) or ""), self.ood["draws"])
        if own := self.ood.get("corruptions"):
            parts = {"corrupted": own["mean"]} | {f"in_{name}": found for name, found in own["by_corruption"].items()}
            parts |= {f"at_severity{name}": found for name, found in own["by_severity"].items() if name != "0"}
            for part, metrics in parts.items():
                for metric, value in metrics.items():
                    figures[f"{metric}_{part}"] = (value, str(self.sample(own["n"]) or ""), own["draws"])
        return figures


@dataclass
class Group:
    settings: dict[str, Any]
    runs: list[Run] = field(default_factory=list)

    def results(self) -> list[dict[str, Any]]:
        """Those of `bnnrun test` if every run has one with the same draws; otherwise those of training."""
        retests = [run.retest for run in self.runs if run.retest is not None]
        if len(retests) == len(self.runs) and len({retest["draws"] for retest in retests}) == 1:
            return retests
        return [run.result for run in self.runs]

    @property
    def splits(self) -> frozenset[int]:
        return frozenset(run.settings["dataset.seed"] for run in self.runs)

    @cached_property
    def val_nll(self) -> float:
        """The one that the tables show; infinite unless every run has one."""
        return fmean(math.inf if (nll := own.get("val", {}).get("nll")) is None else nll for own in self.results())

    def warnings(self) -> list[str]:
        """Each run's own words; of those that differ in their figures alone, the first."""
        found: dict[str, str] = {}
        for warning in (warning for result in self.results() for warning in caveats(result)):
            found.setdefault(re.sub(r"[\d.]+", "", warning), warning)
        if (draws := self.results()[0]["draws"]) != self.runs[0].result["draws"]:
            found["draws"] = f"Its figures are from `bnnrun test`, with {draws} draws."
        if sizes := sorted({size for run in self.runs for size in run.ood_samples}):
            found["ood"] = f"`ood` measured it on a sample of {' or '.join(map(str, sizes))} test examples."
        return list(found.values())

    def classes(self) -> list[tuple[Any, ...]]:
        """Each class's count, recall and precision over the runs' test examples together."""
        totals: dict[str, Counter[str]] = {}
        for name, own in (item for result in self.results() for item in result.get("classes", {}).items()):
            found = round((own["recall"] or 0) * own["count"])
            totals.setdefault(name, Counter()).update(count=own["count"], predicted=own["predicted"], found=found)
        return [
            (name, own["count"], *(own["found"] / own[key] if own[key] else None for key in ("count", "predicted")))
            for name, own in totals.items()
        ]

    def corruptions(self) -> list[dict[str, Any]]:
        return [run.ood["corruptions"] for run in self.runs if run.ood and run.ood.get("corruptions")]

    def checked_runs(self, size: int | None) -> list[Run]:
        """The runs whose noise sweeps took that sample of the test set, as far as they have the same draws."""
        runs = [run for run in self.runs if run.ood and run.sample(run.ood["n"]) == size]
        most = max((run.ood["draws"] for run in runs if run.ood), default=0)
        return [run for run in runs if run.ood and run.ood["draws"] == most]

    def estimates(self, section: list["Group"]) -> dict[str, Estimate]:
        """An `ood` figure that the section's runs measured in several ways gets a name for each."""
        samples: dict[str, set[str]] = defaultdict(set)
        draws: dict[str, set[int]] = defaultdict(set)
        for group in section:
            for name, (_, sample, count) in (item for run in group.runs for item in run.ood_figures.items()):
                samples[name].add(sample)
                draws[name] |= {count} if group is self else set()
        figures = [_test_figures(result) for result in self.results()]
        for name, (value, sample, count) in (item for run in self.runs for item in run.ood_figures.items()):
            ending = f"_n{sample}" * bool(sample and len(samples[name]) > 1) + f"_{count}draws" * (len(draws[name]) > 1)
            figures.append({name + ending: value})
        values: dict[str, list[float]] = {}
        for name, value in (item for one_run in figures for item in one_run.items()):
            if value is not None:
                values.setdefault(name, []).append(float(value))
        return {
            name: Estimate(fmean(found), stdev(found) / math.sqrt(len(found)) if len(found) > 1 else None, len(found))
            for name, found in values.items()
        }


def collect(paths: list[Path]) -> tuple[list[Group], list[tuple[str, str]]]:
    """The groups, and each folder that was left out with the reason."""
    groups: dict[str, Group] = {}
    left_out = []
    for folder in runs_under(paths):
        try:
            run = _read_run(folder)
        except UsageError as reason:
            left_out.append((str(folder), first_line(reason)))
            continue
        except (KeyError, TypeError, AttributeError):
            left_out.append((str(folder), "its result files are damaged"))
            continue
        shared = {key: value for key, value in run.settings.items() if key not in SEEDS}
        group = groups.setdefault(json.dumps(shared, sort_keys=True), Group(shared))
        if twin := next((other for other in group.runs if other.settings == run.settings), None):
            left_out.append((str(folder), f"the same experiment and seeds as {twin.folder}"))
        else:
            group.runs.append(run)

    def order(group: Group) -> list[tuple[float, str]]:
        values = [*(group.settings.get(key) for key in (*SAME_DATA, *NAMES[1::-1])), *group.settings.values()]
        return [(value, "") if isinstance(value, int | float) else (0, str(value)) for value in values]

    return sorted(groups.values(), key=order), left_out


def differing_settings(groups: list[Group]) -> list[dict[str, str]]:
    """For each group, its values of the keys that vary. A method's own keys are compared within that method."""

    def scope(group: Group, key: str) -> tuple[str, Any]:
        return key, group.settings.get(f"{key.partition('.')[0]}.name")

    keywords = {key for group in groups for key in group.settings if key.startswith("method.")}
    seen: dict[tuple[str, Any], set[str]] = {}
    for group in groups:
        for key in group.settings.keys() | keywords:  # a user's method may leave one to its own default
            seen.setdefault(scope(group, key), set()).add(repr(group.settings.get(key)))

    def shown(key: str, value: Any) -> tuple[str, str]:
        if key.startswith("fingerprints."):
            return key.removeprefix("fingerprints."), "+".join(part[:8] for part in str(value).split("+"))
        return key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [
        dict(shown(key, value) for key, value in group.settings.items() if len(seen[scope(group, key)]) > 1)
        for group in groups
    ]


def read_rows(path: Path, **where: str) -> Rows:
    """The numbers of a run's CSV file, in the rows with these texts; nothing where it is missing or damaged."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            rows = (row for row in csv.DictReader(file) if where.items() <= row.items())
            return [{key: float(cell) for key, cell in row.items() if cell and key not in where} for row in rows]
    except (OSError, ValueError, TypeError):
        return []


def _read_run(folder: RunFolder) -> Run:
    stored, result = folder.stored_config(), folder.result()
    if result["status"] != "finished":
        raise UsageError(": ".join(str(result[key]) for key in ("status", "error") if key in result))

    def current(name: str) -> dict[str, Any] | None:
        path = folder / name / "result.json"
        later = read_json(path) if path.exists() else {}
        return later if (later.get("status"), later.get("steps")) == ("finished", result["steps"]) else None

    retests = (current(f"{stored['dataset']['name']}/{place}") for place in ("", WHOLE))
    retest = next((own for own in retests if own and own["test"]["n"] == result["test"]["n"]), None)
    _test_figures(retest or result)
    settings = {key: value for key, value in defining(stored).items() if key not in ALIASES}
    latest = stored["update"]["additions"][-1] if stored["update"] else stored["dataset"]
    file, has_test_file = Path(latest.get("path") or "").name, bool(stored["dataset"].get("test_path"))
    return Run(
        folder,
        settings,
        file,
        has_test_file,
        stored["name"],
        stored["planned"],
        current("prune"),
        result,
        retest,
        current("ood"),
    )


def _test_figures(result: dict[str, Any]) -> dict[str, float | None]:
    figures = {}
    for name, value in result["test"].items():
        figures[name] = value
        if name != "n":
            # A run that was not calibrated has one figure, and it is the uncalibrated one too.
            figures[f"{name}_uncalibrated"] = result.get("test_uncalibrated", result["test"])[name]
    for key, ending in (("baseline", "baseline"), ("standard_error", "test_se")):
        figures |= {f"{name}_{ending}": value for name, value in result.get(key, {}).items() if name != "n"}
    if "continual" in result:
        figures |= {name: value for name, value in result["continual"].items() if name != "accuracy"}
    figures |= {f"val_{name}": value for name, value in result.get("val", {}).items() if name != "n"}
    return figures | {"draws": result["draws"], "train_seconds": result["train_seconds"]}
