"""The data of an updated run: the rows that were added, and those of before that can still be found."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.dependence import linked
from bnnrun.data.division import folds_of
from bnnrun.data.labelled import Labelled, read_labelled
from bnnrun.data.new_inputs import Reader
from bnnrun.data.record import LEARNED, LEFT_OUT, TESTED, Record, groups_of, parts_and_roles
from bnnrun.data.schema import Schema
from bnnrun.data.sources.base import NOT_KEPT, DatasetOptions, OwnRows
from bnnrun.data.splits import Data, Fold, Split, fingerprint
from bnnrun.errors import UsageError
from bnnrun.options import Section

FORGETFUL = "{:,} earlier rows were not found: their file is gone or has changed. The model may have forgotten some."


def addition_key(index: int) -> str:
    """Under which config.json describes that file."""
    return f"addition{index}"


class Addition(OwnRows):
    """One file of new rows, and what it leaves open."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def read(self, dataset: DatasetOptions, schema: Schema, notes: list[str], may_add: bool = False) -> Labelled:
        if (source := Path(self.path) if self.path else self._given) is None:
            raise UsageError(NOT_KEPT)
        reader = Reader(schema.inputs, dataset, **self.model_dump(exclude={"path"}))
        return read_labelled(source, reader, schema.target, notes, may_add)


class Update(Section):
    of: str  # the run that this one goes on from
    additions: list[Addition]  # since the first training; the last is the new one
    relearns: bool  # the earlier rows; if not, only their test rows are used
    found: list[bool]  # whether the first data, and each addition, could be read

    def load(self, dataset: DatasetOptions, record: Record, copies: int) -> Data:
        schema, places, parts, used = record.schema, torch.arange(len(record.keys)).split(record.sizes), [], []
        for index in np.flatnonzero(self.found).tolist():
            if (own := self.read(index, dataset, schema, record, copies)) is None:
                where = self.additions[index - 1].path if index else "the first data"
                raise UsageError(f"{where} has changed since the run was updated. Restore it.")
            parts += own
            used.append(places[index])
        place = torch.cat(used)
        serials, roles = record.serials[place], record.roles[place].long()
        is_first = torch.zeros(len(place), dtype=torch.bool)
        is_first[np.unique(serials.numpy(), return_index=True)[1]] = True
        is_new = serials >= places[-1][0]
        wanted = is_first & (roles != LEFT_OUT) & (is_new | (roles == TESTED) | self.relearns)
        whole, roles = _gathered(parts, wanted, record.groups.shape[1]), roles[wanted]

        pool, pooled = whole.select(roles != TESTED), roles[roles != TESTED]
        holds_out = bool((record.roles >= 0).any())
        if copies > 1:
            train, folds = pool, folds_of(pool, pooled, copies)
        else:
            train = pool.select(pooled == LEARNED)
            folds = (Fold(train, pool.select(pooled == 0) if holds_out else None),)
        if any(len(own) < 2 or (holds_out and not held) for own, held in folds):
            raise UsageError(
                f"{len(pool):,} new training rows are too few{', or of too few groups,' * whole.grouped} for each of "
                f"the run's {copies} copies to learn from some and hold out others. Gather more."
            )
        test = record.with_judges(whole.select(roles == TESTED), copies)
        if not test and not holds_out:
            raise UsageError("with no test rows and no validation rows, nothing can be measured. Gather more rows.")
        absent = int((record.roles[record.firsts] != TESTED).sum()) - len(pool)
        warnings = [FORGETFUL.format(absent)] * (self.relearns and absent > 0)
        content = fingerprint(record.keys, place)
        return Data(train, folds, test or None, schema, content, warnings=tuple(warnings), absent=absent)

    def read(
        self, index: int, dataset: DatasetOptions, schema: Schema, record: Record, copies: int
    ) -> list[Split] | None:
        """The first data for 0, and then each addition. None if its rows are not the recorded ones."""
        if index == 0:
            parts = parts_and_roles(dataset.load(copies, schema))[0]
        else:
            parts = [self.additions[index - 1].read(dataset, schema, []).split]
        return parts if record.keys_of(parts).equal(record.keys.split(record.sizes)[index]) else None


def _gathered(parts: list[Split], wanted: Tensor, group_columns: int) -> Split:
    """The wanted rows of several files, in one source. A group is one unit in all of them."""
    parts = [
        part.select(own) for part, own in zip(parts, wanted.split(list(map(len, parts))), strict=True) if own.any()
    ]
    if not parts:
        raise UsageError("none of these rows is left to learn from.")
    whole = Split.whole(torch.cat([part.examples() for part in parts]), torch.cat([part.y for part in parts]))
    if all(part.time is not None for part in parts):
        whole = replace(whole, time=torch.cat([part.time for part in parts if part.time is not None]))
    if all(part.unit is None for part in parts):
        return whole
    unit = torch.cat([part.units * len(parts) + index for index, part in enumerate(parts)]).numpy()
    groups = torch.cat([groups_of(part, group_columns) for part in parts])
    for names in groups.T.numpy():
        unit = linked(unit, np.unique(np.where(names == 0, 1 + np.arange(len(names)), names), return_inverse=True)[1])
    return replace(whole, unit=torch.from_numpy(unit), grouped=group_columns > 0, groups=groups)
