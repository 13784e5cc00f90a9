"""Writing columns as CSV, with quotation marks only where they are needed and no cell that starts a formula."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables.cells import Cells, as_text
from bnnrun.reporting.text import FORMULA_START, PLAIN_NUMBER


def csv_rows(columns: Sequence[Cells]) -> pa.Buffer:
    """pyarrow's own writer quotes every cell of text."""
    *cells, last = map(_written, columns)
    lines = pc.binary_join_element_wise(*cells, pc.binary_join_element_wise(last, "\r\n", ""), ",").combine_chunks()
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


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
