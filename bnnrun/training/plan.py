"""Filling in the settings that a config leaves to the data."""

import math

from bnnrun.arithmetic import has_native_bf16
from bnnrun.config import Config
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Data
from bnnrun.devices import choose_device
from bnnrun.errors import UsageError
from bnnrun.training.batches import steps_per_epoch
from bnnrun.training.memory import largest_batch

FEWEST_PATIENT_EPOCHS = 3
FEWEST_BF16_PIXELS = 16 * 16
USUAL_TRAINING_SHARE = 0.7


def settled(config: Config, data: Data) -> Config:
    """With nothing left `auto`, so that a run's stored config says what was done."""
    options = config.trainer
    size, is_image = _training_rows(data) // data.stages, isinstance(data.schema.inputs, ImageInputs)
    usual_batch, steps, fewest, most = (128, 3000, 20, 100) if is_image else (512, 6000, 10, 800)
    batch_size = options.batch_size or min(
        max(2 ** round(math.log2(size / 48)), 32), usual_batch, largest_batch(config, data)
    )
    epochs = options.epochs or min(max(round(steps / steps_per_epoch(size, batch_size)), fewest), most)
    patience = options.patience
    if patience == "auto":  # epochs that were asked for are all run
        patience = max(epochs // 10, FEWEST_PATIENT_EPOCHS) if keeps_best(config, data) and not options.epochs else None
    elif patience is not None and not keeps_best(config, data):
        raise UsageError("trainer.patience needs trainer.keep_best=true and held-out rows, and no stream.")
    sections = {
        "dataset": config.dataset.model_copy(update=data.settled),
        "likelihood": config.likelihood.settled(data.schema.target, config.method.usual_noise),
    }
    config = config.model_copy(update=sections)
    precision = _precision(config, data) if options.precision == "auto" else options.precision
    return config.with_trainer(
        batch_size=batch_size, epochs=epochs, patience=patience, folds=len(data.folds), precision=precision
    )


def _precision(config: Config, data: Data) -> str:
    """On tiny images the conversions cost what bf16 saves, and a user's own code may not expect it."""
    gains = config.model.code() is None and math.prod(data.schema.inputs.shape[1:]) >= FEWEST_BF16_PIXELS
    suffices = not config.likelihood.build(data.schema.target).needs_float32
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
