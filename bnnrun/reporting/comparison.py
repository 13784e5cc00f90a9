"""The comparison as tables: for the terminal, a spreadsheet and LaTeX."""

import csv
import io
import math
import re
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from bnnrun.errors import some
from bnnrun.reporting.collect import NAMES, SAME_DATA, Estimate, Group, differing_settings
from bnnrun.reporting.text import spreadsheet_text, table

HEADLINES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auroc": "AUROC",
    "mean_accuracy": "task mean",
    "forgetting": "forgetting",
    "rmse": "RMSE",
    "r2": "R²",
    "nll": "NLL",
    "nll_uncalibrated": "NLL uncal.",
    "ece": "ECE",
    "ece_uncalibrated": "ECE uncal.",
    "coverage95": "coverage",
    "train_seconds": "training (s)",
}
UNDER_SHIFT = {  # the names go on
    "nll_gaussian": "NLL in noise",
    **{f"{name}_corrupted": f"{HEADLINES[name]} corrupted" for name in ("accuracy", "rmse", "nll", "ece")},
    "auroc_total_": "AUROC ",
}
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"²": "$^2$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
)


@dataclass(frozen=True)
class Line:
    number: int
    group: Group
    differences: dict[str, str]
    estimates: dict[str, Estimate]

    @property
    def names(self) -> list[str]:
        return [str(self.group.settings.get(key)) for key in NAMES]

    def cell(self, name: str) -> str:
        """A single run has no spread over seeds, and shows the standard error of its own test set."""
        estimate, own = self.estimates.get(name), self.estimates.get(f"{name}_test_se")
        if estimate is not None and estimate.se is None and own is not None:
            estimate = estimate._replace(se=own.mean)
        return shown(estimate, len(self.group.runs))


@dataclass(frozen=True)
class Section:
    """The groups that were trained on the same data, and so can be compared."""

    title: str
    lines: list[Line]

    def headlines(self) -> dict[str, str]:
        present = dict.fromkeys(name for line in self.lines for name in line.estimates)
        shifted = {
            name: title + re.sub(r"_(n[\w+]*\d|\d+draws)$", r" (\1)", name.removeprefix(start))
            for start, title in UNDER_SHIFT.items()
            for name in present
            if name.startswith(start)
        }
        return {name: title for name, title in HEADLINES.items() if name in present} | shifted

    def cells(self) -> tuple[list[str], list[list[str]], int]:
        """The header, the rows, and how many of the columns are text."""
        metrics = self.headlines()
        settings = [" ".join(f"{key}={value}" for key, value in line.differences.items()) for line in self.lines]
        text = ["#", "method", "model", *["settings"] * any(settings)]
        rows = [
            [
                *[str(line.number), *line.names[:2], own][: len(text)],
                str(len(line.group.runs)),
                *map(line.cell, metrics),
            ]
            for line, own in zip(self.lines, settings, strict=True)
        ]
        several = any(len(line.group.runs) > 1 for line in self.lines)
        for title, ending in [("baseline", "baseline"), *[("one test set ±", "test_se")] * several]:
            if any(found := [self._mean_of(f"{name}_{ending}") for name in metrics]):
                rows.append(["", title, *[""] * (len(text) - 1), *(shown(estimate, 1) for estimate in found)])
        return [*text, "runs", *metrics.values()], rows, len(text)

    def warnings(self) -> list[str]:
        """Each once, after the lines that it is about."""
        numbers: dict[str, list[str]] = {}
        for line in self.lines:
            for warning in line.group.warnings():
                numbers.setdefault(warning, []).append(f"#{line.number}")
        return [f"{some(lines)}: {warning}" for warning, lines in numbers.items()]

    def _mean_of(self, name: str) -> Estimate | None:
        means = [line.estimates[name].mean for line in self.lines if name in line.estimates]
        return Estimate(fmean(means), None, 1) if means else None


def sections_of(groups: list[Group]) -> list[Section]:
    sections: list[Section] = []
    count = 0
    for (name, data, target, stream), found in groupby(groups, lambda g: [g.settings.get(key) for key in SAME_DATA]):
        members = list(found)
        lines = [
            Line(number, group, differences, group.estimates(members))
            for number, (group, differences) in enumerate(
                zip(members, differing_settings(members), strict=True), count + 1
            )
        ]
        count += len(lines)
        file = members[0].runs[0].data_file
        parts = [
            f"{file} (contents {str(data)[:8]})" if file else name,
            target and f"target {target}",
            stream and f"{stream} tasks",
        ]
        sections.append(Section(", ".join(str(part) for part in parts if part), lines))
    return sections


def shown(estimate: Estimate | None, runs: int) -> str:
    """Mean ± standard error, with the count where some of the group's runs lack the figure."""
    if estimate is None:
        return "-"
    decimals = 3 if abs(estimate.mean) < 1 else max(3 - int(math.log10(abs(estimate.mean))), 0)
    text = f"{estimate.mean:.{decimals}f}" + ("" if estimate.se is None else f" ± {estimate.se:.{decimals}f}")
    return text if estimate.runs == runs else f"{text} (n={estimate.runs})"


def as_text(sections: list[Section]) -> str:
    return "\n\n".join(
        "\n".join([section.title, table(*section.cells()), *(f"  ! {warning}" for warning in section.warnings())])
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
    writer.writerow(map(spreadsheet_text, ["method", "model", "dataset", *settings, "runs", *figures]))
    for line, own in zip(lines, differences, strict=True):
        words = map(spreadsheet_text, [*line.names, *(own.get(key, "") for key in settings)])
        numbers = [part for name in metrics for part in line.estimates.get(name, (None, None, 0))]
        writer.writerow([*words, len(line.group.runs), *numbers])
    return text.getvalue()


def as_latex(sections: list[Section]) -> str:
    """One plain tabular a section; no package is needed."""
    lines = []
    for section in sections:
        header, rows, text_columns = section.cells()
        head, *body = (" & ".join(cell.translate(LATEX) for cell in row) + r" \\" for row in (header, *rows))
        lines += [
            rf"\begin{{tabular}}{{{'l' * text_columns}{'r' * (len(header) - text_columns)}}}",
            rf"\multicolumn{{{len(header)}}}{{l}}{{{section.title.translate(LATEX)}}} \\",
            *(r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""),
        ]
    return "\n".join(lines)
