"""The two input corruptions. Their noise is a fixed stream, the same for every run and every batch size."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.schema import ImageInputs, Schema

# Takes the raw batches of one split in order, with the preprocessing, and returns network inputs.
Corruption = Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor]
NOISE_SEED = 20101349


def gaussian(level: float) -> Corruption:
    """(1 − p)·x + p·N(0, 1), in standardised units."""
    random = np.random.default_rng(NOISE_SEED)

    def corrupt(raw: Tensor, preprocess: Callable[[Tensor], Tensor]) -> Tensor:
        x = preprocess(raw)
        noise = torch.from_numpy(random.standard_normal(tuple(x.shape), dtype=np.float32))
        return x.mul(1 - level).add_(noise.to(x.device), alpha=level)

    return corrupt


def salt_pepper(level: float, inputs: ImageInputs) -> Corruption:
    """Each pixel turns black with probability p and white with probability p, before normalisation."""
    random = np.random.default_rng(NOISE_SEED)

    def corrupt(raw: Tensor, preprocess: Callable[[Tensor], Tensor]) -> Tensor:
        chance = torch.from_numpy(random.random((*raw.shape[:3], 1)).astype(np.float32)).to(raw.device)
        speckled = raw.float().masked_fill(chance < level, inputs.black).masked_fill(chance >= 1 - level, inputs.white)
        return preprocess(speckled)

    return corrupt


def sweeps(schema: Schema) -> dict[str, dict[float, Corruption]]:
    """Each sweep that makes sense for these inputs, level by level."""
    if getattr(schema.inputs, "are_codes", False):
        return {}
    found = {"gaussian": {step / 10: gaussian(step / 10) for step in range(11)}}
    if isinstance(schema.inputs, ImageInputs):
        found["salt_pepper"] = {step / 20: salt_pepper(step / 20, schema.inputs) for step in range(11)}
    return found
