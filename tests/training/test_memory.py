"""Passes are sized by what they hold."""

import numpy as np
from helpers import prepare, refused

from bnnrun.evaluation.prediction import MOST_HELD, Passes
from bnnrun.training import memory


def images(side, count=12):
    np.savez(
        "x.npz",
        x_train=np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8),
        y_train=np.arange(count) % 2,
    )
    return ["dataset=arrays", "dataset.path=x.npz"]


def test_large_images_get_small_batches_unless_one_is_named():
    assert prepare(*images(16), "model=cnn").config.trainer.batch_size == 32
    large = prepare(*images(512), "model=cnn")
    first_layer = 32 * 512 * 512
    assert 2 <= large.config.trainer.batch_size <= memory.HOST_BYTES / (8 * first_layer) / 2
    assert large.model.footprint.widest == first_layer and Passes().rows(large.model) == MOST_HELD // first_layer
    assert prepare(*images(512), "model=cnn", "trainer.batch_size=64").config.trainer.batch_size == 64


def test_the_methods_own_copies_count():
    plain, repeated = (prepare(*images(128), "model=cnn", f"method.samples={count}") for count in (1, 16))
    assert repeated.config.trainer.batch_size < plain.config.trainer.batch_size


def test_what_cannot_fit_is_refused(capsys):
    for model in ("mlp", "vgg16"):
        assert "dataset.image_size" in refused(capsys, "train", *images(1024, 6), f"model={model}")
