"""Writing columns as CSV, with quotation marks only where they are needed and no cell that starts a formula."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables.cells import Cells, as_text
from bnnrun.reporting.text import FORMULA_START, PLAIN_NUMBER

FEWEST_ROWS_A_THREAD = 2000


def csv_rows(columns: Sequence[Cells]) -> list[pa.Buffer]:
    """pyarrow's own writer quotes every cell of text."""
    count = len(columns[0])
    step = max(-(-count // (threads := pa.cpu_count())), FEWEST_ROWS_A_THREAD)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(
            lambda start: _lines([cells[start : start + step] for cells in columns]), range(0, count, step)
        )
        return [buffer for part in parts for buffer in part]


def _lines(columns: Sequence[Cells]) -> list[pa.Buffer]:
    *cells, last = map(_written, columns)
    lines = pc.binary_join_element_wise(*cells, pc.binary_join_element_wise(last, "\r\n", ""), ",")
    # A new array of text holds its cells end to end.
    return [chunk.buffers()[2][: pc.sum(pc.binary_length(chunk)).as_py()] for chunk in lines.chunks if len(chunk)]


def _written(cells: Cells) -> Cells:
    if pa.types.is_floating(cells.type):
        return cells.cast(pa.string()).fill_null("")
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False").fill_null("")
    text = as_text(cells)
    with suppress(pa.ArrowInvalid):  # a failure costs time for every cell, so a few are tried first
        if all(pc.all(pc.is_finite(part.cast(pa.float64()))).as_py() for part in (text[:20], text)):
            return text
    values = text.unique()
    risky = pc.and_not(pc.match_substring_regex(values, FORMULA_START), pc.match_substring_regex(values, PLAIN_NUMBER))
    safe = pc.if_else(risky, pc.binary_join_element_wise("'", values, ""), values)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(safe, '"', '""'), '"', "")
    written = pc.if_else(pc.match_substring_regex(safe, '[",\r\n]'), quoted, safe)
    return text if written.equals(values) else pa.chunked_array([written]).take(pc.index_in(text, values))
