"""Other data to check a run against, brought to the run's own input shape."""

from pathlib import Path

import torch

from bnnrun.data.new_inputs import Reader
from bnnrun.data.schema import ImageInputs, Schema, conform_images
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.sources.digits import read_digits
from bnnrun.data.sources.images import part_folders
from bnnrun.data.sources.vision import DATASETS, read_part
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError, suggest

KNOWN = [*DATASETS, "digits"]


def load_foreign(name: str, own: DatasetOptions, schema: Schema, limit: int | None) -> tuple[str, Split]:
    """The name to report it under, and its inputs: those of its test part, where it has one."""
    if name not in KNOWN:
        return _from_path(Path(name).expanduser(), Reader(schema.inputs, own), limit)
    if name == own.name:
        raise UsageError(f"--against {name}: the run was trained on that dataset. Name another.")
    if not isinstance(schema.inputs, ImageInputs):
        raise UsageError(f"--against {name}: those are images, and this run takes rows of numbers.")
    split = read_digits() if name == "digits" else read_part(name, own.data_folder(), train=False)[0]
    return name, Split.whole(conform_images(split.sample(limit).examples(), (0, 255), schema.inputs))


def _from_path(path: Path, reader: Reader, limit: int | None) -> tuple[str, Split]:
    if not path.exists():
        raise UsageError(f"--against {path}: no such dataset, file or folder. {suggest(str(path), KNOWN)}")
    source = part_folders(path).get("test", path) if path.is_dir() and isinstance(reader.inputs, ImageInputs) else path
    raw = torch.cat([block.raw for block in reader.blocks(source)])
    return path.resolve().name, Split.whole(raw).sample(limit)
