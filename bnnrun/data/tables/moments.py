"""Dates, times of day and durations, from typed cells and from text."""

import re
import warnings
import zoneinfo
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables.cells import Cells, distinct, spread_over

TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = re.compile(rf"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{{4}}|\d\d)({TIME})")
OTHER_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{4}}([./-])\d\d?\1\d\d?|\d\d?(?:st|nd|rd|th|\.)?[ /-]?{MONTH}[ ,/-]*(?:\d{{4}}|\d\d)"
    rf"|{MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}){TIME}",
    re.IGNORECASE,
)
YEAR_AND_MONTH = re.compile(r"(19|20)\d\d-(0[1-9]|1[0-2])")
DAY, MONTH_NUMBER, YEAR = r"([0-2]?\d|3[01])[./-] ?", r"(0?\d|1[0-2])[./-] ?", rf"(\d{{4}}|\d\d){TIME}$"
ORDERS = {"dmy": f"^{DAY}{MONTH_NUMBER}{YEAR}", "mdy": f"^{MONTH_NUMBER}{DAY}{YEAR}"}
OFFSET = re.compile(r".*:\d\d(?:[.,]\d+)? ?(?:[AP]M )?(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)", re.IGNORECASE)
CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?", re.IGNORECASE)
ZONE_EVIDENCE = 1000  # cells
SECONDS_A_DAY = 86_400
TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # a second


def looks_like_date(text: str) -> bool:
    return bool(DAY_AND_MONTH.fullmatch(text) or OTHER_DATE.fullmatch(text))


def reads_both_ways(text: str) -> bool:
    """With dots, the day comes first wherever dates are written that way."""
    match = DAY_AND_MONTH.fullmatch(text)
    return match is not None and match[2] != "." and int(match[1]) != int(match[3])


def seconds(typed: Cells | None, text: Cells | None) -> np.ndarray:
    def spelled(text: str) -> float:
        if (match := CLOCK.fullmatch(text)) is None:
            return np.nan
        days, hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in match.groups()[:4])
        hours = hours % 12 + 12 * (match[5].lower() == "pm") if match[5] else hours
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest

    parts = [] if typed is None else [_typed_seconds(typed)]
    if text is not None:
        texts, position = distinct(text)
        parts.append(np.array(list(map(spelled, texts)))[position])
    return np.fmax.reduce(parts)


def zones_of(typed: Cells | None, text: Cells | None) -> list[str]:
    """The cells' time zone, or the offsets that they are written with, the commonest first."""
    if typed is not None and getattr(typed.type, "tz", None):
        return [typed.type.tz]
    found = Counter(map(_offset, [] if text is None else text.to_pylist()))
    names = [_offset_name(offset) for offset, _ in found.most_common() if not np.isnan(offset)]
    if len(names) == 2 and text is not None:  # summer and winter time: any zone with the same rules will do
        instants, offsets = _spelled_instants(spread_over(text, ZONE_EVIDENCE), day_first=True)
        known = ~np.isnan(instants + offsets)
        times = pa.chunked_array([instants[known].astype(np.int64)])
        for zone in sorted(name for name in zoneinfo.available_timezones() if "/" in name):
            with suppress(pa.ArrowInvalid):
                if (_typed_instants(times.cast(pa.timestamp("s", zone)))[1] == offsets[known]).all():
                    return [zone, *names]
    return names


def days(typed: Cells | None, text: Cells | None, day_first: bool, zones: Sequence[str]) -> np.ndarray:
    """A time without a zone, or in one of `zones`, is taken by its own clock. Any other is moved to the first."""
    parts = [] if typed is None else [_typed_instants(typed)]
    parts += [] if text is None else [_spelled_instants(text, day_first)]
    instants, offsets = (np.fmax.reduce(own) for own in zip(*parts, strict=True))
    if zones:
        foreign = np.isin(
            offsets, [own for own in np.unique(offsets[~np.isnan(offsets)]) if _offset_name(own) not in zones]
        )
        moved = pa.chunked_array([np.nan_to_num(instants[foreign]).astype(np.int64)]).cast(pa.timestamp("s", zones[0]))
        offsets[foreign] = _typed_instants(moved)[1]
    return (instants + np.nan_to_num(offsets)) / SECONDS_A_DAY


def _typed_seconds(cells: Cells) -> np.ndarray:
    whole = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return whole.cast(pa.float64(), safe=False).to_numpy() / TICKS[cells.type.unit]


def _typed_instants(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970, and those that the cell's zone adds: NaN where it has none."""
    cells = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
    instants = _typed_seconds(cells)
    if cells.type.tz is None:
        return instants, np.full(len(cells), np.nan)
    return instants, (_typed_seconds(pc.local_timestamp(cells)) - instants).round()


def _spelled_instants(text: Cells, day_first: bool) -> tuple[np.ndarray, np.ndarray]:
    with suppress(pa.ArrowInvalid):  # unless all are plain ISO 8601
        return _typed_instants(pc.if_else(pc.equal(text, ""), None, text).cast(pa.timestamp("us")))
    texts, position = distinct(text)

    def year_first(text: str) -> str | None:
        if (match := DAY_AND_MONTH.fullmatch(text)) is None:
            return text if looks_like_date(text) or YEAR_AND_MONTH.fullmatch(text) else None
        first, _, second, year, time = match.groups()
        day, month = (first, second) if day_first else (second, first)
        century = "" if len(year) == 4 else "20" if year < "69" else "19"
        return f"{century}{year}-{month:0>2}-{day:0>2}{time}"

    spelled = pd.Series(list(map(year_first, texts)), dtype=object)
    instants = _parsed(spelled, "ISO8601")
    # Only month names and clock times are left to the lenient parser, which would swap an impossible month.
    rest = instants.isna() & spelled.notna() & ~spelled.str.match(r"\d{4}[./-](1[3-9]|[2-9]\d)", na=False)
    instants[rest] = _parsed(spelled[rest], "mixed")
    return instants.to_numpy(np.float64)[position], np.array(list(map(_offset, texts)))[position]


def _parsed(texts: pd.Series, format: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        found = pd.to_datetime(texts, format=format, errors="coerce", utc=True)
    return (found - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(seconds=1)


def _offset(text: str) -> float:
    if (match := OFFSET.fullmatch(text)) is None:
        return np.nan
    return (-60.0 if match[1] == "-" else 60.0) * (60 * int(match[2] or 0) + int(match[3] or 0))


def _offset_name(offset: float) -> str:
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
