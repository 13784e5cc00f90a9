"""Other data to check a run against, brought to the run's own input shape."""

from bnnrun.data.schema import ImageInputs, Schema, conform_images
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.sources.digits import read_digits
from bnnrun.data.sources.vision import DATASETS, read_part
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError, suggest


def load_foreign(name: str, own: DatasetOptions, schema: Schema, limit: int | None) -> tuple[str, Split]:
    """The name to report it under, and its test inputs."""
    known = [*DATASETS, "digits"]
    if name not in known:
        raise UsageError(f"--against {name}: no such dataset. {suggest(name, known)}")
    if name == own.name:
        raise UsageError(f"--against {name}: the run was trained on that dataset. Name another.")
    if not isinstance(schema.inputs, ImageInputs):
        raise UsageError(f"--against {name}: those are images, and this run takes rows of numbers.")
    split = read_digits() if name == "digits" else read_part(name, own.data_folder(), train=False)[0]
    return name, Split.whole(conform_images(split.sample(limit).raw(), (0, 255), schema.inputs))
