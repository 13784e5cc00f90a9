"""`bnnrun explain`: which columns matter and how, and where the uncertainty holds."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from bnnrun.commands.new_data import labelled_rows, refuse_reading_options
from bnnrun.console import evaluation_bar
from bnnrun.evaluation.explanation import explain, rows_to_explain
from bnnrun.evaluation.prediction import Passes
from bnnrun.files import write_json, write_text
from bnnrun.reporting.explain_plots import explain_plots
from bnnrun.reporting.figures import panels
from bnnrun.reporting.summary import explanation_summary
from bnnrun.reporting.text import as_csv
from bnnrun.runs.folder import OUTPUTS, find_run
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.trained import TrainedRun, open_run

TABLES = ("importance", "effects", "coverage", "risk_coverage", "thresholds")


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.trust_code)
    output = trained.folder.output("explain")
    if options.data is None:
        refuse_reading_options(options)
    found = explanation(trained, Passes(options.n, options.batch_size), options)
    for name in OUTPUTS["explain"].split():  # none may stay from other rows
        (output / name).unlink(missing_ok=True)
    for name in (name for name in TABLES if found.get(name)):
        write_text(output / f"{name}.csv", as_csv(found[name]))
    for name, plots in explain_plots(found).items():
        with panels(output / f"{name}.png", len(plots), (4.6, 3.6), across=3) as axes:
            for axis, plot in zip(axes, plots.values(), strict=True):
                plot(axis)
    write_json(output / "result.json", found)
    print(f"{explanation_summary(found)}\n\nWritten to {output}")


def explanation(trained: TrainedRun, passes: Passes, options: Namespace | None = None) -> dict[str, Any]:
    model, warnings = trained.model, list[str]()
    if options is None or options.data is None:
        data = trained.load_data()
        (rows, kind), baseline = rows_to_explain(model, data), model.likelihood.baseline(data.train.y)
    else:
        record = trained.record()
        (rows, warnings), kind, baseline = labelled_rows(model, record, options), "new", record.baseline
    if kind == "test":
        warnings.append("The run holds no rows out, so these are its test rows: choose nothing by them.")
    with evaluation_bar(None) as bar:
        found = explain(model, rows, baseline, replace(passes, on_progress=bar.update))
    return {"format": FORMAT, **trained.state, "rows": kind, "warnings": warnings} | found
