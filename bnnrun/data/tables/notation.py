"""How a file spells numbers, dates and gaps. It is settled once for a file; what stays open is asked for."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables import moments
from bnnrun.data.tables.cells import Cells, as_text, distinct, parted, words
from bnnrun.data.tables.table import Table, fold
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
# Each question's two answers, with the cells that can be read that way.
QUESTIONS = {"decimal": NUMBER, "date_order": moments.ORDERS}


def looks_like_number(text: Cells) -> np.ndarray:
    return _matches(text, NUMBER["."]) | _matches(text, NUMBER[","])


def is_marked(cells: Cells, marks: Sequence[str]) -> np.ndarray:
    """The cells that hold one of the user's words for a gap. A number matches as a number: -999 is -999,0."""
    if not marks:
        return np.zeros(len(cells), bool)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells)))
    found = pc.is_in(text, pa.array(list(map(fold, marks)))).to_numpy()
    for number in as_numbers(marks):
        found = found | _matches(text, _spellings_of(number))
    return found


@dataclass
class Notation:
    """Of the file whose rows `blocks` gives. `decimal` and `date_order` are the user's word, and `usual` is what the
    training file showed."""

    blocks: Callable[[], Iterable[Table]]
    option: str  # how this command's options begin
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    usual: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)
    matched: set[str] = field(default_factory=set)  # the numbers of `missing` that a cell was read as
    _answers: dict[tuple[str, int], str] = field(default_factory=dict)
    _surveys: dict[str, dict[int, str]] = field(default_factory=dict)

    def gaps(self, cells: Cells) -> np.ndarray:
        if pa.types.is_struct(cells.type):
            typed, text = cells.flatten()
            return self.gaps(typed) & self.gaps(text)
        text = as_text(cells) if pa.types.is_dictionary(cells.type) else words(cells)
        empty = cells.is_null(nan_is_null=True) if text is None else pc.is_in(pc.utf8_lower(text), pa.array(GAP_WORDS))
        return empty.to_numpy() | is_marked(cells, self.missing)

    def numbers(self, table: Table, index: int, remedy: str | None) -> np.ndarray:
        """NaN where there is a gap. Without a `remedy` to offer, also where a cell is no number."""
        values, gaps = self._plain_numbers(table, index) or self._any_numbers(table, index)
        for mark in self.missing:
            if (same := np.isin(values, as_numbers([mark]))).any():
                gaps = gaps | same
                self.matched.add(mark)
        return _checked(values, gaps, table, index, "a finite number", remedy)

    def seconds(self, table: Table, index: int, remedy: str | None) -> np.ndarray:
        """Of durations, or since midnight."""
        values = moments.seconds(*parted(table.columns[index], "duration"))
        return _checked(values, self.gaps(table.columns[index]), table, index, "a time such as 1:30:00", remedy)

    def days(self, table: Table, index: int, remedy: str | None, zones: Sequence[str] = ()) -> np.ndarray:
        """Since 1970, on the clocks of the training data's `zones`."""
        typed, text = parted(table.columns[index], "date")
        day_first = text is None or self._day_first(table, index, text)
        values = moments.days(typed, text, day_first, zones)
        return _checked(values, self.gaps(table.columns[index]), table, index, "a date", remedy)

    def _plain_numbers(self, table: Table, index: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The values and gaps of text that is all as a program writes it."""
        if not pa.types.is_string((text := table.columns[index]).type):
            return None
        text = pc.if_else(empty, None, text) if pc.any(empty := pc.equal(pc.binary_length(text), 0)).as_py() else text
        with suppress(pa.ArrowInvalid):  # a failure costs time for every cell, so a few are tried first
            values = [part.cast(pa.float64()).to_numpy() for part in (text[:100], text)][1]
            if self._decimal_mark(table, index, table.columns[index]) == ".":
                return values, np.isnan(values)
        return None

    def _any_numbers(self, table: Table, index: int) -> tuple[np.ndarray, np.ndarray]:
        (typed, text), gaps = parted(table.columns[index], "number"), self.gaps(table.columns[index])
        values = np.full(len(table), np.nan) if typed is None else typed.cast(pa.float64(), safe=False).to_numpy()
        if text is not None:
            is_word = np.isnan(values) & ~gaps
            values = np.where(is_word, self._spelled_numbers(table, index, pc.if_else(is_word, text, "0")), values)
        return values, gaps

    def _spelled_numbers(self, table: Table, index: int, text: Cells) -> np.ndarray:
        mark = self._decimal_mark(table, index, text)
        if mark == ".":
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.float64()).to_numpy()
        return _spelled_out(text, mark).cast(pa.float64()).to_numpy()

    def _decimal_mark(self, table: Table, index: int, text: Cells) -> str:
        """1,234 and 1.234 can be read both ways."""
        given = {"point": ".", "comma": ","}.get(self.decimal or "")
        if given:
            self.shown |= {"decimal": given}
        if not any(pc.any(pc.match_substring(part, mark)).as_py() for part in (text[:10], text) for mark in ".,"):
            return "."
        self.shown["separator"] = table.separator or ""
        if mark := self._settled("decimal", index, text, given):
            return mark
        has = {mark: pc.match_substring(text, mark).to_numpy() & looks_like_number(text) for mark in ".,"}
        if not (has["."].any() or has[","].any()):
            return "."
        usual, separator = self.usual.get("decimal"), table.separator
        if usual and (has[usual].any() or self.usual.get("separator") == separator != ","):
            return self._answers.setdefault(("decimal", index), usual)
        if usual != "," and (separator in (",", None) or (separator != ";" and not has[","].any())):
            return self._answers.setdefault(("decimal", index), ".")
        raise UsageError(
            f"{table.place(index, int((has['.'] | has[',']).argmax()))} could be a decimal or a thousand.\n"
            f"Say which mark is the decimal one: {self.option}decimal=comma or {self.option}decimal=point."
        )

    def _day_first(self, table: Table, index: int, text: Cells) -> bool:
        if not _matches(text, r"^\d\d?[./-] ?\d\d?[./-]").any():
            return True
        if order := self._settled("date_order", index, text, self.date_order):
            return order == "dmy"
        texts, position = distinct(text)
        if not (open_to_doubt := np.array(list(map(moments.reads_both_ways, texts)))).any():
            return True
        if order := self.usual.get("date_order"):
            return order == "dmy"
        option = "--date-order" if self.option == "--" else f"{self.option}date_order"
        raise UsageError(
            f"{table.place(index, int(open_to_doubt[position].argmax()))} could have the day or the month first.\n"
            f"Say which: {option}=dmy or {option}=mdy."
        )

    def _settled(self, question: str, index: int, text: Cells, given: str | None) -> str | None:
        """The column's own cells decide, wherever in the file they are; then the other columns, if they agree."""
        answer = self._answers.get((question, index)) or given or _shown(question, text)
        if answer is None:
            survey = self._survey(question)
            others = set(survey.values())
            answer = survey.get(index) or (others.pop() if len(others) == 1 else None)
        if answer is not None:
            self._answers[question, index] = answer
            # A file that has it both ways decides nothing for a later one.
            self.shown[question] = answer if self.shown.get(question, answer) == answer else ""
        return answer

    def _survey(self, question: str) -> dict[int, str]:
        if question not in self._surveys:
            found = self._surveys[question] = {}
            for table in self.blocks():
                for index, cells in enumerate(table.columns):
                    text = None if index in found else words(cells)
                    if text is not None and (answer := _shown(question, text)):
                        found[index] = answer
        return self._surveys[question]


def _checked(
    values: np.ndarray, gaps: np.ndarray, table: Table, index: int, kind: str, remedy: str | None
) -> np.ndarray:
    stray = ~np.isfinite(values) & ~gaps
    if remedy is not None and stray.any():
        raise UsageError(f"{table.place(index, int(stray.argmax()))} is not {kind}.\n{remedy}")
    return np.where(gaps | stray, np.nan, values)


def _matches(text: Cells, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy()


def _shown(question: str, text: Cells) -> str | None:
    """The answer of most of the cells that can be read only one way."""
    (first, its), (second, other) = QUESTIONS[question].items()
    for part in (text[:EVIDENCE_ROWS], text[EVIDENCE_ROWS:]):
        part = part.filter(pc.match_substring_regex(part, r"\d[.,/-]|^[.,]"))
        if lead := int(_matches(part, its).sum()) - int(_matches(part, other).sum()):
            return first if lead > 0 else second
    return None


def as_numbers(marks: Sequence[str]) -> list[float]:
    return [float(mark.replace(",", ".")) for mark in marks if re.fullmatch(r"[+-]?\d*[.,]?\d+(e\+?\d+)?", mark)]


def _spellings_of(number: float) -> str:
    """Those that mean it under either decimal mark."""
    whole, _, fraction = np.format_float_positional(abs(number), trim="-").partition(".")
    ending = rf"[.,]{fraction}0*" if fraction else "([.,]0{0,2}|[.,]0{4,}|)"
    return rf"^{'[-−]' if number < 0 else '[+]?'}{whole}{ending}$"


def _spelled_out(text: Cells, mark: str) -> Cells:
    """As Python would write them; "nan" for whatever is no number."""
    plain = pc.if_else(_matches(text, NUMBER[mark]), text, "nan")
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
