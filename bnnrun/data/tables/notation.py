"""How a file spells numbers, dates and gaps. What a file leaves ambiguous is asked for, never guessed."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables.table import Table, distinct, fold
from bnnrun.errors import UsageError

# These mark a gap among numbers and dates. Among labels they are labels.
GAP_WORDS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "?", "-", "--", "–", "—", ".", "<na>")
SPACES = " '’\u00a0\u202f\u2009"
CURRENCY = "$€£¥₹"
EVIDENCE_ROWS = 1000


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{SPACES}]\d{{3}})+|[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}})"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    amount = rf"([{CURRENCY}][{SPACES}]?)?[+\-−]?{digits}([{SPACES}]?[{CURRENCY}%])?"
    return rf"^([+\-−]?{amount}|\({amount}\))$"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = re.compile(rf"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{{4}}|\d\d)({TIME})")
OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([./-])\d\d?\1\d\d?|\d\d?(?:st|nd|rd|th|\.)?[ /-]?{MONTH}[ ,/-]*(?:\d{{4}}|\d\d)"
    rf"|{MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}){TIME}",
    re.IGNORECASE,
)
YEAR_AND_MONTH = re.compile(r"(19|20)\d\d-(0[1-9]|1[0-2])")


def looks_like_number(cells: pa.ChunkedArray) -> np.ndarray:
    return _matches(cells, NUMBER["."]) | _matches(cells, NUMBER[","])


def looks_like_date(text: str) -> bool:
    return bool(DAY_AND_MONTH.fullmatch(text) or OTHER_DATE.fullmatch(text))


@dataclass
class Notation:
    """Of one file. `decimal` and `date_order` are the user's word; `usual` is what the training file showed."""

    option: str  # how this command's options begin
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    usual: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)

    def gaps(self, cells: pa.ChunkedArray) -> np.ndarray:
        words = pa.array([*GAP_WORDS, *map(fold, self.missing)])
        return pc.is_in(pc.utf8_lower(cells), words).to_numpy()

    def numbers(self, table: Table, index: int, remedy: str) -> np.ndarray:
        """NaN where there is a gap."""
        cells = table.cells(index)
        gaps = self.gaps(cells)
        cells = pc.if_else(gaps, "0", cells) if gaps.any() else cells
        mark = self._decimal_mark(table, index, cells)
        try:
            values = (cells if mark == "." else _spelled_out(cells, mark)).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            values = _spelled_out(cells, mark).cast(pa.float64()).to_numpy()
        if (stray := ~np.isfinite(values)).any():
            raise UsageError(f"{table.place(index, int(stray.argmax()))} is not a finite number.\n{remedy}")
        return np.where(gaps, np.nan, values)

    def days(self, table: Table, index: int, remedy: str) -> np.ndarray:
        """Since 1970; NaN where there is a gap."""
        cells = table.cells(index)
        texts, position = distinct(pc.if_else(self.gaps(cells), "", cells))
        parts = [DAY_AND_MONTH.fullmatch(text) for text in texts]
        day_first = self._day_first(table, index, parts, position)

        def year_first(match: re.Match[str]) -> str:
            first, _, second, year, time = match.groups()
            day, month = (first, second) if day_first else (second, first)
            century = "" if len(year) == 4 else "20" if year < "69" else "19"
            return f"{century}{year}-{month:0>2}-{day:0>2}{time}"

        dates = [text if looks_like_date(text) or YEAR_AND_MONTH.fullmatch(text) else None for text in texts]
        spelled = pd.Series([year_first(m) if m else date for date, m in zip(dates, parts, strict=True)], dtype=object)
        days = _days_since_1970(spelled, "ISO8601")
        # Only month names and clock times are left to the lenient parser, which would swap an impossible month.
        rest = days.isna() & spelled.notna() & ~spelled.str.match(r"\d{4}[./-](1[3-9]|[2-9]\d)", na=False)
        days[rest] = _days_since_1970(spelled[rest], "mixed")
        stray = (days.isna() & (pd.Series(texts) != "")).to_numpy()[position]
        if stray.any():
            raise UsageError(f"{table.place(index, int(stray.argmax()))} is not a date.\n{remedy}")
        return days.to_numpy(np.float64)[position]

    def _decimal_mark(self, table: Table, index: int, cells: pa.ChunkedArray) -> str:
        """1,234 and 1.234 can be read both ways. The column's other cells decide, then the table's."""
        given = {"point": ".", "comma": ","}.get(self.decimal or "")
        if not pc.any(pc.match_substring_regex(cells, "[.,]")).as_py():
            return "."
        if mark := given or _shown_mark([cells[:EVIDENCE_ROWS]]) or _shown_mark([cells]):
            return self._note("decimal", mark)
        has = {mark: pc.match_substring(cells, mark).to_numpy() & looks_like_number(cells) for mark in ".,"}
        if not (has["."].any() or has[","].any()):
            return "."
        top = (pc.utf8_trim_whitespace(column[:EVIDENCE_ROWS]) for column in table.columns)
        if mark := self.shown.get("decimal") or _shown_mark(top):
            return self._note("decimal", mark)
        if table.separator in (",", None) or (table.separator != ";" and not has[","].any()):
            return "."
        if (mark := self.usual.get("decimal")) and has[mark].any():
            return mark
        raise UsageError(
            f"{table.place(index, int((has['.'] | has[',']).argmax()))} could be a decimal or a thousand.\n"
            f"Say which mark is the decimal one: {self.option}decimal=comma or {self.option}decimal=point."
        )

    def _day_first(self, table: Table, index: int, parts: list[re.Match[str] | None], position: np.ndarray) -> bool:
        matches = [match for match in parts if match]
        votes = {"dmy": sum(int(m[1]) > 12 for m in matches), "mdy": sum(int(m[3]) > 12 for m in matches)}
        if self.date_order or any(votes.values()):
            return self._note("date_order", self.date_order or max(votes, key=votes.__getitem__)) == "dmy"
        # With dots, the day comes first wherever dates are written that way.
        open_to_doubt = np.array([m is not None and m[2] != "." and int(m[1]) != int(m[3]) for m in parts])
        if not open_to_doubt.any():
            return True
        if order := self.shown.get("date_order") or self.usual.get("date_order"):
            return order == "dmy"
        option = "--date-order" if self.option == "--" else f"{self.option}date_order"
        raise UsageError(
            f"{table.place(index, int(open_to_doubt[position].argmax()))} could have the day or the month first.\n"
            f"Say which: {option}=dmy or {option}=mdy."
        )

    def _note(self, question: str, answer: str) -> str:
        self.shown.setdefault(question, answer)
        return answer


def _matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy()


def _shown_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """The decimal mark of most of the cells that can be read only one way."""
    lead = sum(int(_matches(cells, NUMBER["."]).sum()) - int(_matches(cells, NUMBER[","]).sum()) for cells in columns)
    return None if lead == 0 else "." if lead > 0 else ","


def _spelled_out(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """As Python would write them; "nan" for whatever is no number."""
    plain = pc.if_else(_matches(cells, NUMBER[mark]), cells, "nan")
    thousands = "," if mark == "." else "."
    for pattern, replacement in (
        (rf"[{thousands}{SPACES}{CURRENCY})]", ""),
        ("[(−]", "-"),
        (",", "."),
        ("%$", "e-2"),
        (r"^[+-]{2,}.*|.*[eE].*e-2$", "nan"),
    ):
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    return plain


def _days_since_1970(texts: pd.Series, format: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        moments = pd.to_datetime(texts, format=format, errors="coerce", utc=True)
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
