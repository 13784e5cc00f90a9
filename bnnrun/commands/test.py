"""`bnnrun test`: all metrics on the run's test set, or on new labelled data."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from bnnrun.commands.each_run import measure_each, request
from bnnrun.commands.new_data import labelled_rows, refuse_reading_options
from bnnrun.console import evaluation_bar
from bnnrun.data.splits import fingerprint
from bnnrun.evaluation.changes import score_new
from bnnrun.evaluation.prediction import Passes
from bnnrun.evaluation.scoring import examples_to_score, score_run
from bnnrun.files import replacing, safe_name, write_json
from bnnrun.reporting.summary import drift_statement, full_summary
from bnnrun.runs.result import describe_run
from bnnrun.runs.trained import TrainedRun


def run(options: Namespace) -> None:
    measure_each(options, _measure)


def _measure(trained: TrainedRun, options: Namespace) -> None:
    if options.data is not None:
        return _test_on_new(trained, options)
    refuse_reading_options(options)
    output = trained.folder.output("test")
    model, data = trained.model, trained.load_data()
    with evaluation_bar(examples_to_score(data, options.limit)) as bar:
        scored = score_run(model, data, Passes(options.n, options.batch_size, on_progress=bar.update), options.limit)
    result = describe_run(trained.status, model.config, data.schema, trained.progress, model.device) | scored.figures
    if "continual" in (trained_result := trained.folder.result()):
        result["continual"] = trained_result["continual"]  # the networks after earlier tasks are gone
    for name, values in (("predictions", model.likelihood.predictions(scored.summary)), ("rows", scored.split.rows)):
        with replacing(output / f"{name}.npy") as file:
            np.save(file, values.numpy())
    write_json(output / "result.json", result | {"request": request(options)})
    print(f"{full_summary(result, model.likelihood.headline)}\n\nWritten to {output}")


def _test_on_new(trained: TrainedRun, options: Namespace) -> None:
    model, record, name = trained.model, trained.record(), Path(options.data).expanduser().resolve().name
    split, notes = labelled_rows(model, record, options)
    rows, passes = split.sample(options.limit), Passes(options.n, options.batch_size)
    with evaluation_bar(len(rows)) as bar:
        own, passes = trained.folder.result(), replace(passes, on_progress=bar.update)
        figures = score_new(model, rows, record, own, passes)
    figures |= {"data": name, "warnings": notes + figures["warnings"]}
    result = describe_run(trained.status, model.config, model.schema, trained.progress, model.device) | figures
    path = trained.folder.output("scored") / f"{safe_name(name)}-{fingerprint(rows.rows, rows.y)[:8]}.json"
    write_json(path, result)
    print(full_summary(result, model.likelihood.headline), drift_statement(result), f"Written to {path}", sep="\n\n")
