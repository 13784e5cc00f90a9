"""Filling in the settings that a config leaves to the data."""

import math
from typing import Any

from bnnrun.arithmetic import has_native_bf16
from bnnrun.config import Config
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Data
from bnnrun.devices import choose_device
from bnnrun.errors import UsageError
from bnnrun.training.batches import steps_per_epoch
from bnnrun.training.memory import largest_batch
from bnnrun.training.stopping import check_spacing

FEWEST_PATIENT_EPOCHS = 3
FEWEST_BF16_PIXELS = 16 * 16
USUAL_TRAINING_SHARE = 0.7
BUDGETED_ROWS, BUDGETED_BATCH = 10_000, 512
SMALLEST_BATCH, SMALLEST_SHARE = 32, 0.03
SMALL_GROWTH, LARGE_GROWTH = 0.3, 0.7  # of the steps, as powers of the rows
OPEN_LENGTH = {"trainer.epochs": None, "trainer.batch_size": None, "trainer.patience": "auto"}
LEFT_OPEN: dict[str, Any] = OPEN_LENGTH | {"trainer.folds": "auto", "likelihood.name": "auto", "likelihood.noise": None}
LEFT_OPEN |= {"dataset.group": ["auto"], "dataset.time": "auto"}
STEPS_A_TASK = 2000
LONE_COPY = 2  # times the steps, where there are no folds to share the time with


def settled(config: Config, data: Data) -> Config:
    """With nothing left `auto`, so that a run's stored config says what was done."""
    options = config.trainer
    size, is_image = _training_rows(data) // data.stages, isinstance(data.schema.inputs, ImageInputs)
    if options.mirror and (len(config.model.input_shape(data.schema.inputs)) != 3 or data.train.shuffles is not None):
        raise UsageError("trainer.mirror is for images, but not permuted ones or a frozen backbone. Set it to false.")
    if options.replay and data.stages == 1:
        raise UsageError("trainer.replay is for a stream. Add dataset.stream=permuted or split, or leave it out.")
    batch_size, epochs = (
        _usual(config, data, size, is_image) if options.budget is None else _budgeted(config, data, size)
    )
    patience = options.patience
    if patience == "auto":  # epochs that were asked for are all run
        usual = max(epochs // 10, 2 * check_spacing(epochs, options.checks), FEWEST_PATIENT_EPOCHS)
        patience = usual if keeps_best(config, data) and not options.epochs else None
    elif patience is not None and not keeps_best(config, data):
        raise UsageError("trainer.patience needs trainer.keep_best=true and held-out rows, and no stream.")
    sections = {
        "dataset": config.dataset.model_copy(update=data.settled),
        "likelihood": config.settled_likelihood(data.schema.target),
        "planned": [key for key, value in LEFT_OPEN.items() if key in config.planned or _setting(config, key) == value],
    }
    config = config.model_copy(update=sections)
    precision = _precision(config, data) if options.precision == "auto" else options.precision
    return config.with_trainer(
        batch_size=batch_size, epochs=epochs, patience=patience, folds=len(data.folds), precision=precision
    )


def _setting(config: Config, key: str) -> Any:
    section, _, leaf = key.partition(".")
    return getattr(getattr(config, section), leaf, ...)


def _usual(config: Config, data: Data, size: int, is_image: bool) -> tuple[int, int]:
    """The batch size and the epochs."""
    options = config.trainer
    usual_batch, steps, fewest, most = (128, 3000, 20, 100) if is_image else (512, 6000, 10, 800)
    steps, fewest = (STEPS_A_TASK, 1) if data.stages > 1 else (steps, fewest)
    batch_size = options.batch_size or min(
        max(2 ** round(math.log2(size / 48)), SMALLEST_BATCH), usual_batch, largest_batch(config, data)
    )
    return batch_size, options.epochs or min(max(round(steps / steps_per_epoch(size, batch_size)), fewest), most)


def _budgeted(config: Config, data: Data, size: int) -> tuple[int, int]:
    """The epochs do not depend on a batch size that was asked for, and few epochs get smaller batches."""
    options, share = config.trainer, max(size / BUDGETED_ROWS, SMALLEST_SHARE)
    assert options.budget is not None
    steps = options.budget * share ** (SMALL_GROWTH if share < 1 else LARGE_GROWTH)
    steps *= LONE_COPY if len(data.folds) == 1 else 1
    batches = math.ceil(size / (BUDGETED_BATCH * min(max(share**0.5, 0.5), 2)))
    epochs = options.epochs or max(round(steps / batches), 1)
    if options.epochs:
        batches = max(batches, min(round(steps / epochs), size // SMALLEST_BATCH))
    # An epoch's batches are alike, since a short last one would be a noisy step.
    return options.batch_size or min(8 * math.ceil(size / batches / 8), largest_batch(config, data)), epochs


def _precision(config: Config, data: Data) -> str:
    """On tiny images the conversions cost what bf16 saves, and a user's own code may not expect it."""
    gains = not config.model.is_users_code and math.prod(data.schema.inputs.shape[1:]) >= FEWEST_BF16_PIXELS
    suffices = not config.new_likelihood(data.schema.target).needs_float32
    return "bf16" if gains and suffices and has_native_bf16(choose_device(config.device)) else "fp32"


def _training_rows(data: Data) -> int:
    """Splits of whole groups vary in size with the seed, and runs that differ in the seed alone must be alike."""
    if data.train.unit is None:
        return len(data.folds[0].train)
    apart = [*data.folds[0], data.test] if len(data.folds) == 1 else [data.train, data.test]
    return math.ceil(USUAL_TRAINING_SHARE * sum(len(split) for split in apart if split and split.part == "train"))


def keeps_best(config: Config, data: Data) -> bool:
    """In a stream the best epoch may come before the last task, which would then never be learned."""
    return config.trainer.keep_best and bool(data.held) and data.stages == 1
