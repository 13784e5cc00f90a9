"""The comparison as tables: for the terminal, a spreadsheet and LaTeX."""

import csv
import io
import math
import re
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

from bnnrun.errors import UsageError, some, suggest
from bnnrun.reporting.choices import own_name, picks, settings_that_matter
from bnnrun.reporting.collect import NAMES, SAME_DATA, Estimate, Group, differing_settings
from bnnrun.reporting.text import spreadsheet_text, table

HEADLINES = {
    "val_accuracy": "val. accuracy",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auroc": "AUROC",
    "mean_accuracy": "task mean",
    "last_accuracy": "last task",
    "forgetting": "forgetting",
    "val_rmse": "val. RMSE",
    "rmse": "RMSE",
    "r2": "R²",
    "val_nll": "val. NLL",
    "nll": "NLL",
    "ece": "ECE",
    "coverage95": "coverage",
    "train_seconds": "training (s)",
}
FOR_PAPER = ("accuracy", "forgetting", "rmse", "r2", "nll", "ece", "coverage95")
IN_OWN_UNITS = {"rmse", "mae", "crps", "width95"}
UNDER_SHIFT = {  # the names go on
    "nll_gaussian": "NLL in noise",
    **{f"{name}_corrupted": f"{HEADLINES[name]} corrupted" for name in ("accuracy", "rmse", "nll", "ece")},
    "auroc_total_": "AUROC ",
}
OTHER_SPLITS = "These rows differ in dataset.seed, and so were measured on other examples."
PICKED = "* has its method's lowest validation NLL on the same model and data. Choose by that, never by test figures."


@dataclass(frozen=True, eq=False)
class Line:
    number: int
    group: Group
    settings: str  # those that matter
    estimates: dict[str, Estimate]
    is_picked: bool | None  # by validation; None where there was no choice
    label: str  # in a figure
    all_are_single: bool  # of the lines that it is compared with

    @property
    def method(self) -> str:
        return str(self.group.settings.get("method.source") or self.names[0])

    @property
    def names(self) -> list[str]:
        return [str(self.group.settings.get(key)) for key in NAMES]

    def cell(self, name: str) -> str:
        """Single runs have no spread over seeds, and show the standard errors of their own test sets."""
        estimate, own = self.estimates.get(name), self.estimates.get(f"{name}_test_se")
        if self.all_are_single and estimate is not None and own is not None:
            estimate = estimate._replace(se=own.mean)
        return shown(name, estimate, len(self.group.runs))


@dataclass(frozen=True)
class Section:
    """The groups that were trained on the same data, and so can be compared."""

    title: str
    lines: list[Line]
    columns: list[str]  # that the user chose

    def headlines(self, for_paper: bool = False) -> dict[str, str]:
        present = dict.fromkeys(name for line in self.lines for name in line.estimates)
        shifted = {
            name: title + re.sub(r"_(n[\w+]*\d|\d+draws)$", r" (\1)", name.removeprefix(start))
            for start, title in UNDER_SHIFT.items()
            for name in present
            if name.startswith(start)
        }
        usual = (
            [*FOR_PAPER, *(name for name in shifted if name.startswith("auroc"))]
            if for_paper
            else [*HEADLINES, *shifted]
        )
        return {name: (HEADLINES | shifted).get(name, name) for name in self.columns or usual if name in present}

    @property
    def footnote(self) -> str:
        return PICKED * any(line.is_picked for line in self.lines)

    def cells(self) -> tuple[list[str], list[list[str]], int]:
        """The header, the rows, and how many of the columns are text."""
        metrics = self.headlines()
        settings = [line.settings for line in self.lines]
        text = ["#", "method", "model", *["settings"] * any(settings)]
        rows = [
            [
                *[f"{line.number}{'*' * bool(line.is_picked)}", line.method, line.names[1], own][: len(text)],
                str(len(line.group.runs)),
                *map(line.cell, metrics),
            ]
            for line, own in zip(self.lines, settings, strict=True)
        ]
        several = any(len(line.group.runs) > 1 for line in self.lines)
        for title, ending in [("baseline", "baseline"), *[("one test set ±", "test_se")] * several]:
            if any(found := [self._mean_of(f"{name}_{ending}") for name in metrics]):
                rows.append(
                    [
                        "",
                        title,
                        *[""] * (len(text) - 1),
                        *(shown(name, own, 1) for name, own in zip(metrics, found, strict=True)),
                    ]
                )
        return [*text, "runs", *metrics.values()], rows, len(text)

    def warnings(self) -> list[str]:
        """Each once, after the lines that it is about."""
        numbers: dict[str, list[str]] = {}
        for line in self.lines:
            for warning in line.group.warnings():
                numbers.setdefault(warning, []).append(f"#{line.number}")
        unlike = len({line.group.splits for line in self.lines}) > 1
        return [OTHER_SPLITS] * unlike + [f"{some(lines)}: {warning}" for warning, lines in numbers.items()]

    def _mean_of(self, name: str) -> Estimate | None:
        means = [line.estimates[name].mean for line in self.lines if name in line.estimates]
        return Estimate(fmean(means), None, 1) if means else None


def sections_of(groups: list[Group], columns: list[str]) -> list[Section]:
    sections: list[Section] = []
    count = 0
    for (name, data, target, stream), found in groupby(groups, lambda g: [g.settings.get(key) for key in SAME_DATA]):
        members = list(found)
        names, several_models = list(map(own_name, members)), len({own.settings["model.name"] for own in members}) > 1
        lines, are_single = list[Line](), all(len(group.runs) == 1 for group in members)
        for group, settings, is_picked, given in zip(
            members, settings_that_matter(members), picks(members), names, strict=True
        ):
            line = Line(count + len(lines) + 1, group, settings, group.estimates(members), is_picked, "", are_single)
            usual = [line.method, *[line.names[1]] * several_models, settings]
            lines.append(replace(line, label=given if names.count(given) == 1 and given else " ".join(usual).strip()))
        count += len(lines)
        file = members[0].runs[0].data_file
        parts = [
            f"{file} (contents {str(data)[:8]})" if file else name,
            target and f"target {target}",
            stream and f"{stream} tasks",
        ]
        sections.append(Section(", ".join(str(part) for part in parts if part), lines, columns))
    known = dict.fromkeys(name for section in sections for line in section.lines for name in line.estimates)
    if unknown := [name for name in columns if name not in known and known]:
        raise UsageError(f"--columns: these runs have no figure {unknown[0]!r}. {suggest(unknown[0], known)}")
    return sections


def shown(name: str, estimate: Estimate | None, runs: int) -> str:
    """Mean ± standard error, with the count where some of the group's runs lack the figure."""
    if estimate is None:
        return "-"
    decimals = 3 if abs(estimate.mean) < 1 else max(3 - int(math.log10(abs(estimate.mean))), 0)
    if IN_OWN_UNITS & set(name.split("_")) and 0 < estimate.mean < 0.1:
        decimals = 2 - math.floor(math.log10(estimate.mean))
    text = f"{estimate.mean:.{decimals}f}" + ("" if estimate.se is None else f" ± {estimate.se:.{decimals}f}")
    return text if estimate.runs == runs else f"{text} (n={estimate.runs})"


def as_text(sections: list[Section]) -> str:
    return "\n\n".join(
        "\n".join(
            [
                section.title,
                table(*section.cells()),
                *[f"  {section.footnote}"] * bool(section.footnote),
                *(f"  ! {warning}" for warning in section.warnings()),
            ]
        )
        for section in sections
    )


def as_csv(sections: list[Section]) -> str:
    """One row a group. A setting gets a column if it varies anywhere in the report."""
    lines = [line for section in sections for line in section.lines]
    differences = differing_settings([line.group for line in lines])
    settings = list(dict.fromkeys(key for own in differences for key in own))
    metrics = list(dict.fromkeys(name for line in lines for name in line.estimates))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = [f"{name}_{part}" for name in metrics for part in ("mean", "se", "count")]
    writer.writerow(map(spreadsheet_text, ["method", "model", "dataset", *settings, "runs", *figures, "picked"]))
    for line, own in zip(lines, differences, strict=True):
        words = map(spreadsheet_text, [line.method, *line.names[1:], *(own.get(key, "") for key in settings)])
        numbers = [part for name in metrics for part in line.estimates.get(name, (None, None, 0))]
        writer.writerow([*words, len(line.group.runs), *numbers, line.is_picked])
    return text.getvalue()
