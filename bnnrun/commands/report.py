"""`bnnrun report`: compare the runs under some folders, or describe the one that is named."""

from argparse import Namespace
from pathlib import Path

from bnnrun.errors import UsageError, some
from bnnrun.files import adopt, is_ours, replacing, require_replaceable, write_text
from bnnrun.lists import listed
from bnnrun.reporting.collect import collect
from bnnrun.reporting.comparison import as_csv, as_text, sections_of
from bnnrun.reporting.latex import as_latex
from bnnrun.reporting.page import Part, as_html, parts_of
from bnnrun.runs.folder import DEFAULT_OUT

# By these, the report of a release that kept no ledger is known.
OPENINGS = {
    "report.html": b"<title>bnnrun report</title>",
    "summary.csv": b"method,model,dataset,",
    "summary.tex": b"\\multicolumn",
}


def run(options: Namespace) -> None:
    paths = [Path(path).expanduser() for path in options.paths] or [DEFAULT_OUT]
    paths = [DEFAULT_OUT / path if not path.exists() and (DEFAULT_OUT / path).is_dir() else path for path in paths]
    output = Path(options.output).expanduser() if options.output else DEFAULT_OUT / "report"
    if output.exists() and not output.is_dir():
        raise UsageError(f"-o {output} is a file. Name a folder.")
    files = [output / name for name in OPENINGS]
    if all(file.is_file() and OPENINGS[file.name] in file.read_bytes()[:500] for file in files):
        adopt(files)
    require_replaceable(files)
    groups, left_out = collect(paths)
    if not groups and not left_out:
        raise UsageError(f"there is no run under {some(paths)}. Start with: bnnrun train")
    sections = sections_of(groups, [name for given in options.columns for name in listed(given)])
    parts = parts_of(sections)
    figures = _figure_files(output / "figures", parts)
    require_replaceable(figures)
    story = None
    if len(paths) == 1 and [run.folder.path for group in groups for run in group.runs] == paths:
        from bnnrun.commands.one_run import story_of

        story = story_of(groups[0].runs[0])
    write_text(output / "summary.csv", as_csv(sections))
    write_text(output / "summary.tex", as_latex(sections))
    write_text(output / "report.html", as_html(parts, left_out, story))
    for stale in filter(is_ours, set((output / "figures").glob("*")) - figures.keys()):
        stale.unlink()
    for path, contents in figures.items():
        with replacing(path) as file:
            file.write(contents)
    print(as_text(sections) or "No run has finished.")
    if left_out:
        print("\nNot averaged in:", *(f"  {folder}: {reason}" for folder, reason in left_out), sep="\n")
    print(f"\nWritten to {output}: report.html, summary.csv, summary.tex, figures/")


def _figure_files(folder: Path, parts: list[Part]) -> dict[Path, bytes]:
    """With several datasets, each name begins with the place of its table."""
    return {
        folder / f"{f'{place}_' * (len(parts) > 1)}{picture.name}.{kind}": getattr(picture, kind)
        for place, part in enumerate(parts, 1)
        for picture in part.plots
        for kind in ("png", "pdf")
    }
