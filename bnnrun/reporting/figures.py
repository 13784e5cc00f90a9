"""The look that all plots share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.figure import Figure

from bnnrun.files import replacing

STYLE: Any = {
    "text.parse_math": False,  # a user's $ stays a dollar sign
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 10,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@contextmanager
def panels(
    target: Path | IO[bytes],
    count: int = 1,
    size: tuple[float, float] = (4.4, 3.6),
    across: int | None = None,
    dpi: int = 120,
    pdf: IO[bytes] | None = None,
) -> Iterator[list[Any]]:
    """`count` axes in rows of `across`, or side by side, each of `size` inches, saved as a PNG on leaving."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        columns = min(across or count, count)
        rows = -(-count // columns)
        figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=dpi, layout="constrained")
        yield [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        if isinstance(target, Path):
            with replacing(target) as file:
                figure.savefig(file, format="png")
        else:
            figure.savefig(target, format="png")
        if pdf is not None:
            figure.set_layout_engine("none")  # it is laid out already
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def short(text: str, most: int = 24) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def axis_label(key: str) -> str:
    names = {"nll": "NLL", "rmse": "RMSE", "ece": "ECE", "kl": "KL", "sigma_mean": "mean σ"}
    return names.get(key, key.replace("_", " "))
