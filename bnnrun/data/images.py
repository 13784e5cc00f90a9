"""Finding and decoding image files."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bnnrun.data.limits import MOST_PIXELS
from bnnrun.errors import UsageError, first_line, some
from bnnrun.files import is_hidden

SUFFIXES = [".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".bmp", ".gif", ".tif", ".tiff", ".webp"]
SUFFIXES += [".avif", ".ppm", ".pgm"]
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "HEIF")
LEFT_BY_WINDOWS = ("thumbs.db", "desktop.ini")
FULL_DEPTH = [0.0, 65_535.0]
DEPTH_SURVEY = 200  # files
NUMBERS_AT_ONCE = 64_000_000  # of decoded images that wait to be stored


def image_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images at any depth, in order of their paths, and the other files."""
    found, visited = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        repeated = (real := os.path.realpath(parent)) in visited
        visited.add(real)
        children[:] = [] if repeated else sorted(name for name in children if not is_hidden(name))
        if not repeated:
            found += [
                Path(parent, name) for name in files if not is_hidden(name) and name.lower() not in LEFT_BY_WINDOWS
            ]
    found.sort(key=lambda path: path.parts)
    return [path for path in found if path.suffix.lower() in SUFFIXES], [
        path for path in found if path.suffix.lower() not in SUFFIXES
    ]


def say_skipped(files: Sequence[Path], root: Path, why: str, say: Callable[[str], object]) -> None:
    if files:
        names = some((path.relative_to(root).as_posix() for path in files), 10)
        say(f"Skipped {len(files):,} file{'s' * (len(files) > 1)} in {root.name}, {why}: {names}")


def size_and_colour(path: Path) -> tuple[int, int, bool]:
    """The upright height and width, and whether the file's mode has colour."""
    with _opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if on_its_side else image.size
        return height, width, Image.getmodebase(image.mode) != "L"


def fit_depth(paths: Sequence[Path]) -> list[float]:
    """Black and white for files of more than 8 bits, whose values often fill a small part of their range."""
    ends, are_whole = [], True
    for path in paths[:: len(paths) // DEPTH_SURVEY + 1]:
        with _opened(path) as image:
            if (values := _deep_values(path, image)) is not None:
                # A few dead or hot pixels must not decide.
                ends.append(
                    np.nanquantile(values.ravel()[:: values.size // 100_000 + 1], [0.002, 0.998], method="nearest")
                )
                are_whole &= values.dtype.kind != "f"
    if not ends:
        return FULL_DEPTH
    low, high = float(np.min(ends)), float(np.max(ends))
    fills_range = are_whole and low >= 0 and FULL_DEPTH[1] / 2 < high - low and high <= FULL_DEPTH[1]
    return FULL_DEPTH if fills_range or not low < high else [low, high]


def decode_all(paths: Sequence[Path], shape: tuple[int, ...], deep_range: Sequence[float]) -> Iterator[np.ndarray]:
    """Each file as height × width × channels bytes. `shape` is (channels, height, width)."""
    step, allowance = min(NUMBERS_AT_ONCE // int(np.prod(shape)), 256), _Allowance()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(paths), step):
            yield from pool.map(lambda path: _decode(path, shape, deep_range, allowance), paths[start : start + step])


class _Allowance:
    """However many threads decode, they hold no more pixels at once than the largest file has."""

    def __init__(self) -> None:
        self.free, self.changed = MOST_PIXELS, threading.Condition()

    @contextmanager
    def of(self, pixels: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: self.free >= pixels)
            self.free -= pixels
        try:
            yield
        finally:
            with self.changed:
                self.free += pixels
                self.changed.notify_all()


def _decode(path: Path, shape: tuple[int, ...], deep_range: Sequence[float], allowance: _Allowance) -> np.ndarray:
    channels, height, width = shape
    with _opened(path) as image, allowance.of(image.width * image.height), closing(image):
        if (values := _deep_values(path, image)) is not None:  # which convert() would clip to white
            low, high = deep_range
            scaled = np.nan_to_num((values.astype(np.float32) - low) * (255 / (high - low)), copy=False)
            exif, image = image.getexif(), Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
            image.getexif().update({key: exif[key] for key in exif.keys() & {ExifTags.Base.Orientation}})
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            layer, image = (
                image if image.mode == "RGBA" else image.convert("RGBA"),
                Image.new("RGB", image.size, "white"),
            )
            image.paste(layer, mask=layer)
            layer.close()
        image = image if image.mode == (mode := "L" if channels == 1 else "RGB") else image.convert(mode)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)


def _deep_values(path: Path, image: Image.Image) -> np.ndarray | None:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.format == "PNG" and image.tile and image.tile[0].args == "RGB;16B":  # type: ignore[attr-defined]
        from torchvision.io import decode_image  # Pillow would keep the upper byte alone

        return decode_image(str(path)).permute(1, 2, 0).numpy()
    return None


@cache
def _teach_pillow_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = UsageError(f"{path} has over {MOST_PIXELS:,} pixels, which is the limit. Scale it down.")
    _teach_pillow_heif()
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UsageError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        reason = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({first_line(error)})"
        raise UsageError(f"{path} is damaged, or is not an image{reason}. Replace or remove it.") from None
