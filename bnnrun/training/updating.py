"""From a fitted model and new rows to the config of a run that goes on from it."""

from contextlib import suppress
from dataclasses import replace

import torch

from bnnrun.config import Config
from bnnrun.data.placing import new_roles, training_shares, without_wild
from bnnrun.data.record import LEARNED, LEFT_OUT, TESTED, Record
from bnnrun.data.schema import RowInputs, Schema
from bnnrun.data.splits import Split
from bnnrun.data.updates import Addition, Update
from bnnrun.errors import UsageError, some
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.auto import widened
from bnnrun.training.plan import OPEN_LENGTH

MOST_ABSENT = 0.2  # of the earlier rows, by their classes


def plan_update(
    start: FittedModel,
    record: Record,
    addition: Addition,
    name: str = "",
    tested: float | None = None,
    again: bool = False,
) -> tuple[Config, list[str]]:
    """With what the log should say. `tested` is the share of the new rows that is kept for testing.

    With `again`, training rows that were met before are learned once more, where they would be passed over.
    """
    config, copies, notes = start.config, len(start.copies), list[str]()
    dataset, earlier = config.dataset, config.update.additions if config.update else []
    if dataset.stream:
        raise UsageError("a stream's run is an experiment on fixed tasks, and cannot be updated.")
    new = addition.read(dataset, start.schema, notes, may_add=True)
    found, earlier_roles = record.find(new.split)
    is_new = (found < 0) | (again & (earlier_roles != TESTED))
    if not is_new.any():
        raise UsageError(f"the run has met all {len(found):,} of these rows before, so there is nothing to add.")
    is_wider = new.target.classes != start.schema.target.classes  # the earlier rows alone say where they end
    update = Update(of=name, additions=[*earlier, addition], relearns=config.method.relearns or is_wider, found=[])
    is_found = [_is_found(update, index, start, record) for index in range(len(earlier) + 1)]
    if tested is None:  # a test file of the user's own stays the whole test set
        tested = 0 if is_found[0] and getattr(dataset, "test_path", None) else dataset.tested
    roles = new_roles(new, earlier_roles, record, tested, training_shares(record, copies), dataset.seed + len(earlier))
    if linking := int((roles == LEFT_OUT).sum()):
        notes.append(f"Left out: {linking:,} rows that link groups which the run keeps apart")
    if getattr(dataset, "wild", "keep") == "auto":
        roles = without_wild(new, roles, is_new, notes)
    if not (learned := new.split.select(roles >= LEARNED)):
        raise UsageError("these rows are all test rows, or of the test rows' groups, so none is left to learn from.")
    start.likelihood.require_possible(learned.y)
    if is_wider and not all(is_found) and is_new.all():
        _require_most_classes(start, record, learned)
    schema = Schema(inputs=new.inputs_after(start.schema.inputs, learned), target=widened(new.target, learned.y))
    counts = (int((is_new & own).sum()) for own in (roles >= LEARNED, roles == TESTED))
    notes.append("New rows: {:,} for training, {:,} for testing".format(*counts))
    notes += [f"Met before, and kept in their roles: {int((~is_new).sum()):,} rows"] * (not is_new.all())
    config = config.model_copy(update={"update": update.model_copy(update={"found": [*is_found, True]}), "name": None})
    config = config.with_record(
        replace(record.extended(new.split, roles, found.masked_fill(is_new, -1), dataset.has_copies), schema=schema)
    )
    reopened = {key.removeprefix("trainer."): value for key, value in OPEN_LENGTH.items() if key in config.planned}
    return config.with_trainer(**reopened), [*notes, *_taken_in(start.schema, schema)]


def _require_most_classes(start: FittedModel, record: Record, learned: Split) -> None:
    shares = record.baseline.softmax(0)
    is_absent = ~torch.isin(torch.arange(len(shares)), learned.y)
    if shares[is_absent].sum() > MOST_ABSENT:
        raise UsageError(
            f"the new class would swallow those not in these rows ({start.likelihood.name_strata(is_absent)}).\n"
            "Add examples of those, or restore the run's earlier data."
        )


def _is_found(update: Update, index: int, start: FittedModel, record: Record) -> bool:
    """Training reads the file again, since the new categories and classes change how it is read."""
    with suppress(UsageError):
        return update.read(index, start.config.dataset, start.schema, record, len(start.copies)) is not None
    return False


def _taken_in(old: Schema, new: Schema) -> list[str]:
    added = {"classes": (new.target.classes or [])[len(old.target.classes or ()) :]}
    if isinstance(old.inputs, RowInputs) and isinstance(new.inputs, RowInputs):
        for before, now in zip(old.inputs.columns, new.inputs.columns, strict=True):
            added[f"categories of {now.name}"] = now.labels[len(before.categories) :]
        flagged = sorted(set(new.inputs.flag_missing) - set(old.inputs.flag_missing))
        added["gaps in"] = list(dict.fromkeys(new.inputs.feature_names[feature] for feature in flagged))
    return [f"New {kind}: {some(names)}" for kind, names in added.items() if names]
