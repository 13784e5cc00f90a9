"""Among the groups of runs on one dataset: which settings tell them apart, and which of them validation picks."""

import json
import math
import re
from collections.abc import Hashable
from typing import Any

from bnnrun.reporting.collect import NAMES, Group, differing_settings

RIVALS = (*NAMES, "method.source", "model.source")
# Where these differ, so do the validation rows, or what their NLL means.
SAME_VALIDATION: tuple[str, ...] = (
    "trainer.folds",
    "likelihood.name",
    "dataset.tasks",
    "dataset.limit",
    "dataset.points",
)
SAME_VALIDATION += ("dataset.val_fraction", "dataset.test_fraction", "dataset.group", "dataset.time")
BUDGET = ("trainer.epochs", "trainer.max_steps", "trainer.replay", "model.hidden", "model.backbone", "model.finetune")


def picks(groups: list[Group]) -> list[bool | None]:
    """Whether each has the lowest validation NLL of its method and model; None where there was no choice."""
    keys = [(_values(group, (*RIVALS, *SAME_VALIDATION)), group.splits) for group in groups]
    rivals = [
        [own for own, other in zip(groups, keys, strict=True) if other == key and own.val_nll < math.inf]
        for key in keys
    ]
    return [
        group is min(own, key=lambda rival: rival.val_nll) if len(own) > 1 and group.val_nll < math.inf else None
        for group, own in zip(groups, rivals, strict=True)
    ]


def settings_that_matter(groups: list[Group]) -> list[str]:
    """Those that vary within a method, and the data and budget between methods, unless they follow from others."""
    differing, kinds = differing_settings(groups), [_values(group, RIVALS) for group in groups]
    found = []
    for group, own, kind in zip(groups, differing, kinds, strict=True):
        alike = [other for other, its in zip(differing, kinds, strict=True) if its == kind and other is not own]
        chosen = {
            key: value
            for key, value in own.items()
            if "." in key and key not in RIVALS and key not in group.runs[0].planned
            if key in BUDGET or key.startswith("dataset.") or any(other.get(key) != value for other in alike)
        }
        for other in alike:
            if all(other.get(key) == value for key, value in chosen.items()):
                chosen |= {key: value for key, value in own.items() if other.get(key) != value}
        leaves = [key.rpartition(".")[2] for key in chosen]
        names = leaves if len(set(leaves)) == len(leaves) else list(chosen)
        found.append(" ".join(f"{name}={value}" for name, value in zip(names, chosen.values(), strict=True)))
    return found


def own_name(group: Group) -> str:
    """The name that the user gave its runs, less the seeds; empty if they have none in common."""
    if len(names := {run.name or "" for run in group.runs}) == 1:
        return names.pop()
    stems = []
    for run in group.runs:
        seeds = "|".join(str(run.settings[key]) for key in ("seed", "dataset.seed"))
        name, pattern = run.name or "", rf"([-_ ]?seed[-_=]?|[-_ ]s|^s|[-_ ]|(?<![\d.]))({seeds})(?![\d.])"
        stems.append(
            {(name[: own.start()] + name[own.end() :]).strip("-_ ") for own in re.finditer(pattern, name)} | {name}
        )
    return max(set.intersection(*stems), key=len, default="")


def _values(group: Group, keys: tuple[str, ...]) -> Hashable:
    values: list[Any] = [group.settings.get(key) for key in keys]
    return json.dumps(values)
