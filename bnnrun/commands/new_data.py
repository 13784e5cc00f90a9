"""`--data`, and the options that say how to read a table."""

import logging
from argparse import Namespace
from typing import Any

import numpy as np

from bnnrun.data.record import Record
from bnnrun.data.splits import Split
from bnnrun.data.updates import Addition
from bnnrun.data.wild import wild_cells
from bnnrun.errors import UsageError
from bnnrun.evaluation.changes import unlearned
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.targets import measured
from bnnrun.options import parse

log = logging.getLogger(__name__)


def reading_options(options: Namespace) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("sheet", "encoding", "decimal", "date_order")}


def refuse_reading_options(options: Namespace) -> None:
    if given := [key for key, value in reading_options(options).items() if value]:
        raise UsageError(f"--{given[0].replace('_', '-')} says how to read --data, and there is none. Leave it out.")


def new_data(options: Namespace) -> Addition:
    if not options.data:
        raise UsageError("the new data's name is empty. Name a file or a folder.")
    return parse(Addition, {"path": options.data} | reading_options(options))


def labelled_rows(model: FittedModel, record: Record, options: Namespace) -> tuple[Split, list[str]]:
    """Those of `--data` that the model has not learned, and warnings. A file with a test part gives that alone."""
    notes: list[str] = []
    new = new_data(options).read(model.config.dataset, model.schema, notes)
    for note in notes:
        log.info("%s", note)
    split = new.split.select(new.is_test) if new.is_test.any() else new.split
    split, warnings = unlearned(split, record, len(model.copies))
    for part, values in zip(model.schema.target.parts, measured(split.y).T, strict=False):
        if len(wild := np.flatnonzero(wild_cells(values, is_target=True))):
            place = new.place(int(split.rows[wild[0]]), part.name)
            warnings.append(f"Far from all other targets, and scored as real: {len(wild):,} ({place}). Check them.")
    return split, warnings
