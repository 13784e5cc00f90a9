"""scikit-learn's 1,797 handwritten digits, 8 × 8 pixels each: real data that needs no download."""

import torch

from bnnrun.data.schema import Target
from bnnrun.data.sources.base import Examples, ImageDatasetOptions
from bnnrun.data.splits import Split, fingerprint


class Options(ImageDatasetOptions):
    def read(self, target: Target | None) -> Examples:
        digits, classes = read_digits(), [str(digit) for digit in range(10)]
        return self.in_memory({"train": digits}, classes, fingerprint(digits.source, digits.y))


def read_digits() -> Split:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (torch.from_numpy(digits.images) * 255 / 16).round().to(torch.uint8)
    return Split.whole(pixels[..., None], torch.from_numpy(digits.target).long())
