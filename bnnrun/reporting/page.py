"""report.html: one file, with its plots inside it."""

import base64
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from bnnrun.reporting.comparison import Line, Section
from bnnrun.reporting.curves import Picture, pictures

if TYPE_CHECKING:  # it needs torch, which a comparison does without
    from bnnrun.reporting.story import Story

# More lines than this cannot be told apart, and more plots make a page slow to write and to open.
MOST_LINES = 10
MOST_SECTIONS = 10


class Part(NamedTuple):
    section: Section
    plotted: list[Line]
    plots: list[Picture]

    @property
    def metrics(self) -> list[str]:
        names = dict.fromkeys(name for line in self.section.lines for name in line.estimates)
        return [name for name in names if not name.endswith("_test_se")]


def parts_of(sections: list[Section]) -> list[Part]:
    plotted = [_best_lines(section) if index < MOST_SECTIONS else [] for index, section in enumerate(sections)]
    return [Part(section, own, list(pictures(own))) for section, own in zip(sections, plotted, strict=True)]


def as_html(parts: list[Part], left_out: list[tuple[str, str]], story: "Story | None" = None) -> str:
    environment = Environment(loader=PackageLoader("bnnrun.reporting", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    return environment.get_template("report.html").render(parts=parts, left_out=left_out, story=story)


def _best_lines(section: Section) -> list[Line]:
    """Each method's pick comes before any method's other settings."""
    ranked = sorted(section.lines, key=lambda line: (line.is_picked is False, line.group.val_nll))
    return sorted(ranked[:MOST_LINES], key=lambda line: line.number)
