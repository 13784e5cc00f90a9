"""The columns that `dataset.target` names: one, or several as a,b."""

from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError
from bnnrun.lists import listed, unquoted


def listed_names(given: str) -> list[str]:
    return [unquoted(name) for name in listed(given)]


def target_columns(table: Table, given: str) -> list[int]:
    """A column's name may itself hold a comma."""
    names = [given] if table.find(given) is not None else listed_names(given) or [given]
    indices = [table.require(name) for name in names]
    if len(set(indices)) < len(indices):
        raise UsageError(f"dataset.target={given} names a column twice.")
    return indices


def one_spelling(names: list[str]) -> str:
    items = ",".join(f'"{name}"' if "," in name else name for name in names)
    return f"[{items}]"
