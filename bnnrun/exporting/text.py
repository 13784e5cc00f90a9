"""The nodes that turn categories into codes, and codes into text. torch has no strings."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bnnrun.data.schema import Column
from bnnrun.data.tables.columns import category_codes
from bnnrun.data.tables.labels import YES_NO
from bnnrun.data.tables.notation import Notation

ML_DOMAIN, ML_VERSION = "ai.onnx.ml", 2
GAPS_AS_TEXT = ("nan", "None", "<NA>")  # what becomes of pandas' gaps on their way into a string tensor


def spellings(column: Column, missing: list[str]) -> dict[str, int]:
    """Those that a graph can look up, each with the code that `predict` gives it."""
    known = [*column.categories, *column.spellings, *missing, "", *(YES_NO if column.kind == "yes/no" else ())]
    known += [form for text in known if text.isdecimal() for form in (f"{int(text)}", f"{int(text)}.0")]
    cased = (form for text in known for form in (text, text.lower(), text.upper(), text.title(), text.capitalize()))
    texts = list(dict.fromkeys(cased))
    codes = dict(zip(texts, category_codes(texts, column, Notation(list, "", missing=missing)), strict=True))
    gaps = {text: codes[""] for text in GAPS_AS_TEXT if codes.get(text, -1) < 0}
    return {form: code for text, code in codes.items() for form in (text, f" {text}", f"{text} ")} | gaps


class TextNodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._numbers: Iterator[int] = count()

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [output := f"text_{next(self._numbers)}"], **attributes))
        return output

    def constant(self, values: Any, kind: type = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, kind)))

    def codes(self, texts: str, table: dict[str, int]) -> str:
        keys, values = list(table), list(table.values())
        return self.add(
            "LabelEncoder", texts, domain=ML_DOMAIN, keys_strings=keys, values_int64s=values, default_int64=-1
        )

    def named(self, codes: str, names: list[str]) -> str:
        return self.add("Gather", self.constant(names, object), codes)

    def joined(self, members: str, names: list[str]) -> str:
        """Each row's names with | between them. Neighbours are joined, until one string is left."""
        ones, across = self.add("Cast", members, to=onnx.TensorProto.INT64), self.constant(1)
        rank = self.add("Min", self.add("CumSum", ones, across), self.constant(2))
        width = 1 << (len(names) - 1).bit_length()
        places = self.add("Add", self.add("Mul", ones, rank), self.constant(3 * np.arange(len(names))))
        places = self.add("Pad", places, self.constant([0, 0, 0, width - len(names)]))
        parts = self.named(places, [form for name in names for form in ("", name, f"|{name}")])
        while width > 1:
            halves = (self.add("Gather", parts, self.constant(np.arange(first, width, 2)), axis=1) for first in (0, 1))
            parts, width = self.add("StringConcat", *halves), width // 2
        return self.add("Gather", parts, self.constant(0), axis=1)
