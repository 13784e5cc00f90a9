"""`bnnrun predict`: a CSV of predictions for new inputs, written a block at a time."""

import logging
import sys
from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from bnnrun.commands.new_data import reading_options
from bnnrun.console import evaluation_bar
from bnnrun.data.new_inputs import Reader
from bnnrun.data.tables.cells import from_arrow
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError
from bnnrun.evaluation.columns import Asked, input_name, predict_blocks
from bnnrun.evaluation.prediction import Passes
from bnnrun.files import replacing
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL
from bnnrun.likelihoods.targets import require_classes
from bnnrun.reporting.csv_rows import csv_rows
from bnnrun.runs.folder import RunFolder, find_run
from bnnrun.runs.trained import open_run
from bnnrun.runs.whereabouts import is_data_of

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.trust_code)
    model = trained.model if options.bf16 else trained.model.in_float32()
    asked = asked_columns(model, options)
    source, output = Path(options.input).expanduser(), options.output and Path(options.output).expanduser()
    if output:
        _require_safe_output(output, source, trained.folder)
    if model.familiarity is None:
        log.warning("`unfamiliar` is left empty: its threshold is set when training finishes.")
    reader = Reader(model.schema.inputs, model.config.dataset, **reading_options(options))
    rows = flagged = 0
    with (
        replacing(output, claimed=True) if output else nullcontext(sys.stdout.buffer) as file,
        evaluation_bar(None) as bar,
    ):
        passes = Passes(options.n, options.batch_size, on_progress=bar.update)
        for own, predictions in predict_blocks(model, reader.blocks(source), passes, asked):
            _write(file, own, predictions, with_header=rows == 0)
            rows, flagged = rows + len(own), flagged + int(predictions["unfamiliar"].sum())
        file.flush()
    log.info("%s predictions%s; %s unfamiliar.", f"{rows:,}", f" written to {output}" if output else "", f"{flagged:,}")


def asked_columns(model: FittedModel, options: Namespace) -> Asked:
    quantiles = [own for given in options.quantiles for own in given]
    asked = Asked.of(model, options.level or [USUAL_LEVEL], quantiles, options.threshold)
    for warning in asked.warnings:
        log.warning("%s", warning)
    if asked.threshold is not None:
        name = require_classes(model.schema.target, "--threshold")[asked.threshold[0]]
        log.info("The prediction is %s where its probability is %g or more.", name, options.threshold)
    return asked


def _require_safe_output(output: Path, source: Path, folder: RunFolder) -> None:
    """The runs beside this one, and any that the output lies in, are protected too."""
    if output.is_file():
        if source.exists() and output.samefile(source):
            raise UsageError(f"-o {output} would overwrite the input. Choose another name.")
        near = [
            folder.path,
            *output.resolve().parents[:2],
            *(path.parent for path in folder.path.absolute().parent.glob("*/config.json")),
        ]
        for run in map(RunFolder, near):
            protected = False
            with suppress(UsageError):  # it is no run
                protected = run.owns(output) or is_data_of(run, output)
            if protected:
                raise UsageError(
                    f"-o {output} would overwrite a file or the data of the run {run}. Choose another name."
                )
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise UsageError(f"-o {output}: predictions are written as CSV. Name a file that ends in .csv.")


def _write(file: IO[bytes], own: Table, predictions: pd.DataFrame, with_header: bool) -> None:
    if with_header:
        names = [*(input_name(name, own.header, predictions) for name in own.header), *predictions]
        file.writelines(csv_rows([pa.chunked_array([[name]]) for name in names]))
    file.writelines(csv_rows([*own.columns, *(from_arrow(pa.array(cells)) for _, cells in predictions.items())]))
