"""Finding and decoding image files."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bnnrun.data.limits import MOST_PIXELS
from bnnrun.errors import UsageError, first_line

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_files(folder: Path) -> list[Path]:
    """At any depth, in order of their paths."""
    found, visited = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        repeated = (real := os.path.realpath(parent)) in visited
        visited.add(real)
        children[:] = [] if repeated else sorted(name for name in children if not is_hidden(name))
        if not repeated:
            found += [Path(parent, name) for name in files if name.lower().endswith(SUFFIXES) and not is_hidden(name)]
    return sorted(found, key=lambda path: path.parts)


def size_and_colour(path: Path) -> tuple[int, int, bool]:
    """The upright height and width, and whether the file's mode has colour."""
    with _opened(path) as image:
        width, height = ImageOps.exif_transpose(image).size if image.getexif() else image.size
        return height, width, Image.getmodebase(image.mode) != "L"


def decode_all(paths: Sequence[Path], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Each file as height × width × channels bytes. `shape` is (channels, height, width)."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(paths), 256):
            yield from pool.map(lambda path: _decode(path, shape), paths[start : start + 256])


def _decode(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    channels, height, width = shape
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # 16 bits, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(height, width, -1)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = UsageError(f"{path} has over {MOST_PIXELS:,} pixels, which is the limit. Scale it down.")
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            if image.mode == "F":
                raise UsageError(f"{path} has floating-point pixels, with no set black and white. Use an .npz file.")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UsageError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        reason = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({first_line(error)})"
        raise UsageError(f"{path} is damaged, or is not an image{reason}. Replace or remove it.") from None
