"""A user's own images: one folder a class, with or without train, val and test folders above them."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Annotated, Self

import numpy as np
import torch
from filelock import FileLock
from pydantic import Field

from bnnrun.console import progress_bar
from bnnrun.data.dependence import with_repeats
from bnnrun.data.fitting import fit_images
from bnnrun.data.images import FULL_DEPTH, decode_all, fit_depth, image_files, say_skipped, size_and_colour
from bnnrun.data.limits import LARGEST_SIDE, MOST_CLASSES
from bnnrun.data.schema import ImageInputs, Inputs, Target
from bnnrun.data.sources.base import MOST_CROSS_FITTED_IMAGES, Encoded, Examples, ImageDatasetOptions, OwnDataOptions
from bnnrun.data.splits import Split, Splits, files_fingerprint, fingerprint
from bnnrun.data.tables.labels import Case, codes_of, fit_keys, natural_order
from bnnrun.data.tables.table import fold
from bnnrun.errors import UsageError, some
from bnnrun.files import file_digest, is_hidden, replacing
from bnnrun.options import FilePath, NonNegative

PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PARTS |= dict.fromkeys(("val", "valid", "validation"), "val")
# Unless dataset.image_size or the model says otherwise, larger images are scaled down to this, for a CPU's sake.
USUAL_SIDE = 64
SURVEYED_FILES = 2000


class Options(ImageDatasetOptions, OwnDataOptions):
    val_path: FilePath | None
    test_path: FilePath | None
    image_size: Annotated[int, Field(ge=1, le=LARGEST_SIDE)] | None
    memory_gb: NonNegative
    _models_side: Callable[[], int | None] | None = None

    def for_side(self, side: Callable[[], int | None]) -> Self:
        copy = self.model_copy()
        copy._models_side = side
        return copy

    def read(self, target: Target | None) -> Examples:
        folders = part_folders(Path(str(self.path)))
        for part, path in (("val", self.val_path), ("test", self.test_path)):
            if path is not None:
                folders[part] = part_folders(Path(path)).get(part, Path(path))
        if "train" not in folders:
            raise UsageError(f"{self.path} has no train folder.")
        notes: list[str] = []
        for root in dict.fromkeys(self.paths.values()):
            _say_unused(root, list(folders.values()), notes)
        by_part = {part: class_folders(folder, notes) for part, folder in folders.items()}
        classes = (target and target.classes) or _classes(by_part["train"], self.case, folders["train"])
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise UsageError(f"{folders['train']} needs 2 to {MOST_CLASSES:,} class folders, and has {len(classes):,}.")
        files: list[Path] = []
        parts = {part: add_files(files, by_part[part], classes, folders[part], part) for part in sorted(folders)}
        digests = np.array(list(map(file_digest, files)), object)
        content = files_fingerprint(digests, repr([classes, *(split.y[:, 0].tolist() for split in parts.values())]))
        if self.repeats == "auto":
            parts = {name: with_repeats(split, [digests[split.rows.numpy()]], notes) for name, split in parts.items()}

        def encode(splits: Splits, inputs: Inputs | None) -> Encoded:
            assert inputs is None or isinstance(inputs, ImageInputs)
            surveyed = [files[row] for row in splits.train.sample(SURVEYED_FILES).rows]
            depth = inputs.deep_range if inputs else fit_depth(surveyed)
            channels, height, width = shape = inputs.shape if inputs else self._shape(surveyed)
            used = torch.cat([split.rows for split in splits.every_split]).unique()
            pixels = self._decoded(files, used, shape, depth, content)
            reading = f"images are read as {width} × {height}, {'grey' if channels == 1 else 'colour'}"
            if depth != FULL_DEPTH:
                reading += f", with {depth[0]:g} as black and {depth[1]:g} as white where they have over 8 bits"
            notes.insert(0, f"{len(classes)} classes ({some(classes)}); {reading}")
            inputs = inputs or fit_images(replace(splits.train, source=pixels), self.mean, self.std)
            return Encoded(inputs.model_copy(update={"deep_range": depth}), dict.fromkeys(parts, pixels))

        return Examples(
            parts, Target(classes=classes), content, encode, notes, most_cross_fitted=MOST_CROSS_FITTED_IMAGES
        )

    def _shape(self, files: list[Path]) -> tuple[int, int, int]:
        heights, widths, colours = zip(*map(size_and_colour, files), strict=True)
        channels, height, width = 3 if any(colours) else 1, median_low(heights), median_low(widths)
        if self.image_size is not None:
            return channels, self.image_size, self.image_size
        if max(height, width) > USUAL_SIDE and self._models_side and (side := self._models_side()):
            return channels, min(height, side), min(width, side)
        scale = min(USUAL_SIDE / max(height, width), 1)
        return channels, max(round(height * scale), min(height, 8)), max(round(width * scale), min(width, 8))

    def _decoded(
        self, files: list[Path], used: torch.Tensor, shape: tuple[int, ...], depth: list[float], content: str
    ) -> torch.Tensor:
        """One entry a file. Those that no split uses stay untouched, and so take no memory or disk."""
        layout = (len(files), *shape[1:], shape[0])
        rows, size = used.tolist(), int(np.prod(shape))
        images = zip(rows, decode_all([files[row] for row in rows], shape, depth), strict=True)
        with progress_bar("read", len(rows), "image", delay=2) as bar:
            if len(files) * size <= self.memory_gb * 1e9:
                pixels = np.zeros(layout, np.uint8)
                for row, image in images:
                    pixels[row] = image
                    bar.update()
                return torch.from_numpy(pixels)
            key = hashlib.sha256(f"{content} {layout} {depth} {fingerprint(used)}".encode()).hexdigest()[:24]
            cache = self.data_folder() / "decoded-images" / f"{key}.bytes"
            with FileLock(cache.with_suffix(".lock")):
                if not cache.exists():
                    with replacing(cache, claimed=True) as file:
                        file.truncate(len(files) * size)
                        for row, image in images:
                            file.seek(row * size)
                            file.write(image.tobytes())
                            bar.update()
        with warnings.catch_warnings(action="ignore"):  # torch warns that the mapping is read-only
            return torch.from_numpy(np.memmap(cache, np.uint8, "r", shape=layout))


def part_folders(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise UsageError(f"there is no folder {root}.")
    found = {PARTS[fold(child.name)]: child for child in _subfolders(root) if fold(child.name) in PARTS}
    # A class may be called train; then it holds images, and no folders.
    return found if any(map(_subfolders, found.values())) else {"train": root}


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not is_hidden(child.name))


def _say_unused(root: Path, parts: list[Path], notes: list[str]) -> None:
    """Of the folders beside train, val and test."""
    if root not in parts and (unused := [child.name for child in _subfolders(root) if child not in parts]):
        notes.append(f"Not read, in {root.name}: {some(unused)}")


def class_folders(folder: Path, notes: list[str]) -> dict[str, list[Path]]:
    images, others = image_files(folder)
    found: dict[str, list[Path]] = {}
    for path in images:
        found.setdefault(path.relative_to(folder).parts[0] if path.parent != folder else "", []).append(path)
    say_skipped(others, folder, "as no known kind of image", notes.append)
    say_skipped(found.pop("", []), folder, "as in no class's folder", notes.append)
    if not found:
        raise UsageError(f"{folder} has no class folders with images. Put each class's images in a folder of its name.")
    if empty := [child.name for child in _subfolders(folder) if child.name not in found]:
        notes.append(f"No class, as they hold no image: {some(empty)}")
    return found


def _classes(by_folder: dict[str, list[Path]], case: Case, folder: Path) -> list[str]:
    keys = fit_keys(list(by_folder), list(map(len, by_folder.values())), case, str(folder))
    names: dict[str, str] = {}
    for key, name in zip(keys, by_folder, strict=True):
        names.setdefault(key, name.strip())
    return sorted(names.values(), key=natural_order)


def add_files(
    files: list[Path], by_folder: dict[str, list[Path]], classes: list[str], folder: Path, part: str
) -> Split:
    first, y = len(files), []
    for code, name in sorted(zip(codes_of(list(by_folder), classes), by_folder, strict=True)):
        if code < 0:
            raise UsageError(f"{folder} has a class {name!r} that the training folder lacks.")
        files += by_folder[name]
        y += [code] * len(by_folder[name])
    return Split(torch.empty(0), torch.arange(first, len(files)), torch.tensor(y)[:, None], part)
