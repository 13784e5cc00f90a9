"""scikit-learn's 1,797 handwritten digits, 8 × 8 pixels each: real data that needs no download."""

import torch

from bnnrun.data.schema import Schema
from bnnrun.data.sources.base import ImageDatasetOptions
from bnnrun.data.splits import Data, Split, fingerprint

TEST_FRACTION = 0.2


class Options(ImageDatasetOptions):
    def read(self, schema: Schema | None) -> Data:
        digits = read_digits()
        train, val, test = self.divide(digits, TEST_FRACTION)
        schema = schema or self.fit_schema(train, [str(digit) for digit in range(10)])
        return Data(train, val, test, schema, fingerprint(digits.source, digits.y))


def read_digits() -> Split:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (torch.from_numpy(digits.images) * 255 / 16).round().to(torch.uint8)
    return Split.whole(pixels[..., None], torch.from_numpy(digits.target).long())
