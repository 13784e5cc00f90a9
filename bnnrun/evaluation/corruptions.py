"""Nine corruptions in the style of CIFAR-10-C, with its constants (Hendrycks, Dietterich; arXiv 1903.12261).

Each takes images × height × width × channels from 0 to 1. The noise is the same for every run and batch size.
"""

import io
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from bnnrun.data.schema import ImageInputs, Inputs
from bnnrun.errors import UsageError
from bnnrun.evaluation.noise import NOISE_SEED, Corruption

Change = Callable[[np.ndarray, float, Generator], np.ndarray]


def corruptions(inputs: Inputs) -> dict[tuple[str, int], Corruption]:
    """Under their names and severities."""
    if not isinstance(inputs, ImageInputs) or inputs.shape[0] not in (1, 3):
        raise UsageError("--corruptions needs a run on grey or colour images. Leave it out.")
    return {
        (name, severity): _corruption(change, constant, inputs)
        for name, (change, constants) in CORRUPTIONS.items()
        for severity, constant in enumerate(constants, start=1)
    }


def _corruption(change: Change, constant: float, inputs: ImageInputs) -> Corruption:
    random, span = np.random.default_rng(NOISE_SEED), inputs.white - inputs.black

    def corrupt(raw: Tensor, preprocess: Callable[[Tensor], Tensor]) -> Tensor:
        x = ((raw.cpu().float().numpy() - inputs.black) / span).clip(0, 1)
        changed = change(x, constant, random).clip(0, 1).astype(np.float32)
        return preprocess(torch.from_numpy(inputs.black + span * changed).to(raw.device))

    return corrupt


def _gaussian_noise(x: np.ndarray, std: float, random: Generator) -> np.ndarray:
    return x + std * random.standard_normal(x.shape, np.float32)


def _shot_noise(x: np.ndarray, photons: float, random: Generator) -> np.ndarray:
    return random.poisson(x * photons) / photons


def _impulse_noise(x: np.ndarray, share: float, random: Generator) -> np.ndarray:
    chance = random.random(x.shape)
    return np.where(chance < share, chance < share / 2, x)


def _speckle_noise(x: np.ndarray, std: float, random: Generator) -> np.ndarray:
    return x * (1 + std * random.standard_normal(x.shape, np.float32))


def _gaussian_blur(x: np.ndarray, std: float, random: Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(x, std, mode="nearest", axes=(1, 2))


def _brightness(x: np.ndarray, added: float, random: Generator) -> np.ndarray:
    """To HSV's value, which is the largest channel. Hue and saturation stay, so the channels keep their ratios."""
    value = x.max(3, keepdims=True)
    return np.divide(x, value, out=np.ones_like(x), where=value > 0) * np.minimum(value + added, 1)


def _contrast(x: np.ndarray, factor: float, random: Generator) -> np.ndarray:
    mean = x.mean((1, 2), keepdims=True)
    return mean + factor * (x - mean)


def _pixelate(x: np.ndarray, share: float, random: Generator) -> np.ndarray:
    def coarse(image: Image.Image) -> Image.Image:
        width, height = (max(int(side * share), 1) for side in image.size)
        return image.resize((width, height), Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)

    return _through_pillow(x, coarse)


def _jpeg(x: np.ndarray, quality: float, random: Generator) -> np.ndarray:
    def compressed(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return Image.open(file)

    return _through_pillow(x, compressed)


def _through_pillow(x: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    images = (255 * (x[..., 0] if x.shape[3] == 1 else x)).round().astype(np.uint8)
    return np.array([change(Image.fromarray(image)) for image in images], np.float32).reshape(x.shape) / 255


CORRUPTIONS: dict[str, tuple[Change, tuple[float, ...]]] = {
    "gaussian_noise": (_gaussian_noise, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (_shot_noise, (500, 250, 100, 75, 50)),
    "impulse_noise": (_impulse_noise, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "speckle_noise": (_speckle_noise, (0.06, 0.10, 0.12, 0.16, 0.20)),
    "gaussian_blur": (_gaussian_blur, (0.4, 0.6, 0.7, 0.8, 1.0)),
    "brightness": (_brightness, (0.05, 0.10, 0.15, 0.20, 0.30)),
    "contrast": (_contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "pixelate": (_pixelate, (0.95, 0.9, 0.85, 0.75, 0.65)),
    "jpeg": (_jpeg, (80, 65, 58, 50, 40)),
}
