"""Preprocessing, as plain values that are fitted on training rows and stored with the run."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.options import Section

ROWS_AT_ONCE = 4096


class ImageInputs(Section):
    """Raw images are height × width × channels. `mean` and `std` are per channel, with black 0 and white 1."""

    kind: Literal["images"] = "images"
    height: int
    width: int
    black: float
    white: float
    mean: list[float]
    std: list[float]
    deep_range: list[float] = [0, 65_535]  # the values of a 16-bit or floating-point file that become black and white
    whitening: list[list[float]] = []  # filters for patches of normalised pixels, for a model that asks

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.mean), self.height, self.width)

    def preprocessor(self) -> nn.Module:
        return _Normalize(self)


class Column(Section):
    """How one column of a table becomes features. A date gives its day, then a sine and a cosine for each cycle."""

    name: str
    kind: Literal["number", "category", "yes/no", "date", "duration"]
    categories: list[str] = []
    spellings: list[str] = []  # the other ways in which the training rows write them
    cycles: list[str] = []
    zones: list[str] = []  # the time zone of the training dates, or their offsets

    @property
    def labels(self) -> list[str]:
        """Each category as the training rows write it."""
        written = {spelling.casefold(): spelling for spelling in self.spellings[::-1]}
        return [(written.get(own, own) if self.kind == "category" else own) or "(a gap)" for own in self.categories]

    @property
    def feature_categories(self) -> list[int]:
        return [len(self.categories)] + [0, 0] * len(self.cycles)


class Spread(Section):
    """How a standardised number's training values lie. It is squashed to asinh((x − centre) / reach), which has
    `mean` and `std`; `edges` part that, standardised again, into bins."""

    centre: float
    reach: float
    mean: float
    std: float
    edges: list[float]


class RowInputs(Section):
    """A feature is a number, or the code of one of `categories` values (0 categories for a number).

    `flag_missing` lists the numbers that had gaps in training: each gets an extra input that marks them.
    Past its knee, in standard deviations, a number grows with its logarithm.
    A category is one-hot, unless it is `embedded`: then the network gets its code, which is −1 for an unseen one.
    """

    kind: Literal["rows"] = "rows"
    mean: list[float]
    std: list[float]
    categories: list[int]
    flag_missing: list[int]
    knees: dict[int, float] = {}
    spreads: list[Spread] = []  # of each number, for a model that asks
    embedded: list[int] = []
    are_codes: bool = False  # whole numbers that reach the network untouched, such as token ids
    columns: list[Column] = []  # none where the rows came as arrays
    notation: dict[str, str] = {}  # the training file's decimal mark and date order

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.input_features),)

    def standardize(self, rows: np.ndarray) -> Tensor:
        """Done before rounding to float32, which would lose the digits that vary in a large number."""
        out = torch.empty(rows.shape)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            out[block] = self.standardized(torch.from_numpy(np.array(rows[block], np.float64)))
        return out

    def standardized(self, rows: Tensor) -> Tensor:
        # Absurd values are held where a network's output is still finite; they stay far from the data.
        scaled = ((rows - rows.new_tensor(self.mean)) / rows.new_tensor(self.std)).clamp(-1e12, 1e12)
        if self.knees:
            knees = rows.new_tensor([self.knees.get(feature, math.inf) for feature in range(len(self.mean))])
            excess = scaled - (within := scaled.clamp(-knees, knees))
            scaled = within + excess.sign() * excess.abs().log1p()
        return scaled.where(~rows.isnan(), rows).float()

    def in_own_units(self, values: Tensor, feature: int) -> Tensor:
        """Of one feature, standardised."""
        knee = self.knees.get(feature, math.inf)
        excess = values.double() - (within := values.double().clamp(-knee, knee))
        return (within + excess.sign() * excess.abs().expm1()) * self.std[feature] + self.mean[feature]

    def preprocessor(self) -> nn.Module:
        return _Expand(self)

    @property
    def feature_names(self) -> list[str]:
        """The column that each feature comes from."""
        names = [column.name for column in self.columns for _ in column.feature_categories]
        return names or [f"x[{index}]" for index in range(len(self.mean))]

    @property
    def input_features(self) -> list[int]:
        """The feature behind each input of the network: the numbers, gap markers, one-hot codes, then codes."""
        numbers = [index for index, count in enumerate(self.categories) if count == 0]
        codes = [index for index, count in self.one_hot.items() for _ in range(count)]
        return [*numbers, *self.flag_missing, *codes, *self.embedded]

    @property
    def one_hot(self) -> dict[int, int]:
        return {index: count for index, count in enumerate(self.categories) if count and index not in self.embedded}

    @property
    def input_labels(self) -> list[tuple[int, int]]:
        """Each input's feature, and which of that feature's inputs it is. They stay the same when others are added."""
        counters: dict[int, Iterator[int]] = defaultdict(itertools.count)
        return [(feature, next(counters[feature])) for feature in self.input_features]

    def places_of(self, earlier: "RowInputs") -> Tensor:
        """Where the inputs of before an update are now."""
        places = {label: place for place, label in enumerate(self.input_labels)}
        return torch.tensor([places[label] for label in earlier.input_labels])

    def unseen(self, raw: Tensor) -> Tensor:
        """The cells with a category, or a gap in a column, that no training row had."""
        is_category = torch.tensor([count > 0 for count in self.categories])
        had_gaps = torch.from_numpy(np.isin(np.arange(len(self.mean)), self.flag_missing))
        return (is_category & (raw < 0)) | (raw.isnan() & ~had_gaps)


LabelType = Literal["text", "whole", "number", "boolean"]


class Warp(Section):
    """A value is `offset` + `knee` · bend(u), and the network predicts u, standardised by `mean` and `std`."""

    offset: float
    knee: float
    mean: float
    std: float
    least_noise: float


class Target(Section):
    classes: list[str] | None
    name: str = "y"
    mean: float = 0.0
    std: float = 1.0
    kurtosis: float = 3.0
    lowest: float | None = None  # that is possible
    highest: float | None = None
    unit: Literal["seconds"] | None = None
    label_type: LabelType = "text"
    suited: str = "gaussian"  # the likelihood that a number's training values ask for
    warps: dict[str, Warp] = {}  # of each likelihood that they allow
    several: list["Target"] = []  # numbers that are predicted together

    @property
    def parts(self) -> list["Target"]:
        return self.several or [self]


Inputs = ImageInputs | RowInputs


class Schema(Section):
    inputs: Inputs
    target: Target


class _Normalize(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, inputs: ImageInputs) -> None:
        super().__init__()
        # One value for each number in a row of pixels: broadcasting over three channels is several times slower.
        mean, std = torch.tensor(inputs.mean).repeat(inputs.width), torch.tensor(inputs.std).repeat(inputs.width)
        scale = 1 / ((inputs.white - inputs.black) * std)
        self.register_buffer("scale", scale)
        self.register_buffer("shift", -inputs.black * scale - mean / std)

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(2).to(torch.float32, copy=True)
        return (
            torch.addcmul(self.shift, x, self.scale, out=None if torch.compiler.is_exporting() else x)
            .view(images.shape)
            .permute(0, 3, 1, 2)
        )


class _Expand(nn.Module):
    """One-hot codes and gap markers are made a batch at a time, so that the stored data stays narrow."""

    numbers: Tensor
    flagged: Tensor
    source: Tensor
    code: Tensor
    embedded: Tensor

    def __init__(self, inputs: RowInputs) -> None:
        super().__init__()
        counts = inputs.categories
        self.only_numbers = not any(counts) and not inputs.flag_missing
        indices = {
            "numbers": [i for i, count in enumerate(counts) if count == 0],
            "flagged": inputs.flag_missing,
            "source": [i for i, count in inputs.one_hot.items() for _ in range(count)],
            "code": [code for count in inputs.one_hot.values() for code in range(count)],
            "embedded": inputs.embedded,
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long))

    def forward(self, rows: Tensor) -> Tensor:
        if self.only_numbers:
            return rows.nan_to_num()
        parts = [rows[:, self.numbers].nan_to_num(), rows[:, self.flagged].isnan(), rows[:, self.source] == self.code]
        return torch.cat([*parts, rows[:, self.embedded]], dim=1)


def conform_images(images: Tensor, source: tuple[float, float], inputs: ImageInputs) -> Tensor:
    """Bring raw images whose black and white are `source` to the size, channels and range of `inputs`."""
    channels, height, width = inputs.shape
    if images.shape[1:] == (height, width, channels) and source == (inputs.black, inputs.white):
        return images
    x = (images.permute(0, 3, 1, 2).float() - source[0]) / (source[1] - source[0])
    if x.shape[1] != channels:
        luma = x.new_tensor([0.299, 0.587, 0.114] if x.shape[1] == 3 else [1 / x.shape[1]] * x.shape[1])
        x = (x * luma[:, None, None]).sum(1, keepdim=True).expand(-1, channels, -1, -1)
    if x.shape[2:] != (height, width):
        x = F.interpolate(x, (height, width), mode="bilinear", antialias=True)
    return (inputs.black + x * (inputs.white - inputs.black)).permute(0, 2, 3, 1).contiguous()
