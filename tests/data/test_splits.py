import numpy as np
import pytest
import torch
from helpers import configure
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from bnnrun.data.augment import crop_and_mirror, nudge_and_mirror
from bnnrun.data.division import hold_out
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Split


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=6).filter(lambda sizes: sum(sizes) >= len(sizes) + 3),
    st.integers(0, 1000),
)
def test_hold_out_keeps_class_shares_and_every_class_in_training(sizes, seed):
    y = torch.repeat_interleave(torch.tensor(sizes))
    rest, held = hold_out(Split.whole(y[:, None], y), 0.2, seed)
    assert sorted(rest.rows.tolist() + held.rows.tolist()) == list(range(len(y)))
    assert rest.y.unique().tolist() == list(range(len(sizes)))
    assert np.abs(held.y[:, 0].bincount(minlength=len(sizes)).numpy() - np.array(sizes) / 5).max() <= 2.5


def test_splits_follow_the_dataset_seed_alone():
    first, same, other = (
        configure("dataset=digits", key).dataset.load() for key in ("seed=1", "seed=2", "dataset.seed=1")
    )
    assert first.split_fingerprint == same.split_fingerprint != other.split_fingerprint
    assert first.fingerprint == other.fingerprint


def test_limit_caps_every_split():
    data = configure("dataset=digits", "dataset.limit=50").dataset.load()
    assert len({*data.train.rows.tolist(), *data.held[0].rows.tolist(), *data.test.rows.tolist()}) == 150


def test_x3_is_as_specified():
    data = configure("dataset.standardize=false").dataset.load()
    assert (len(data.train), len(data.held[0]), len(data.test)) == (20, 5, 1000)
    x = data.test.examples()[:, 0]
    assert 3.9 < x.abs().max() <= 4
    assert (data.test.y[:, 0] - x**3).std().item() == pytest.approx(3, abs=0.2)


def test_augmentation_gives_exactly_the_crops_and_mirrors_of_torchvision():
    image = torch.randint(1, 256, (3, 10, 12), dtype=torch.uint8)
    padded = reference.pad(image, [4])
    crops = [reference.crop(padded, top, left, 10, 12) for top in range(9) for left in range(9)]
    expected = {bytes(view.flatten().tolist()) for crop in crops for view in (crop, reference.horizontal_flip(crop))}
    batch = crop_and_mirror(image.permute(1, 2, 0).expand(3000, -1, -1, -1), black=0).permute(0, 3, 1, 2)
    assert {bytes(view.flatten().tolist()) for view in batch} == expected


def test_normalisation_agrees_with_torchvision_and_is_channels_last():
    inputs = ImageInputs(height=4, width=5, black=0, white=255, mean=[0.4, 0.5, 0.6], std=[0.1, 0.2, 0.3])
    images = torch.randint(256, (2, 4, 5, 3), dtype=torch.uint8)
    x = inputs.preprocessor()(images)
    torch.testing.assert_close(x, reference.normalize(images.permute(0, 3, 1, 2) / 255, inputs.mean, inputs.std))
    assert x.is_contiguous(memory_format=torch.channels_last)


def test_light_augmentation_gives_every_reflected_crop_and_mirrors_as_told():
    image = torch.randint(256, (3, 10, 12), dtype=torch.uint8)
    padded = reference.pad(image, [2], padding_mode="reflect")
    crops = [reference.crop(padded, top, left, 10, 12) for top in range(5) for left in range(5)]
    batch = nudge_and_mirror(image.permute(1, 2, 0).expand(1000, -1, -1, -1), torch.arange(1000) % 2)
    for views in (batch[::2], batch[1::2].flip(2)):
        found = {bytes(view.flatten().tolist()) for view in views.permute(0, 3, 1, 2)}
        assert found == {bytes(crop.flatten().tolist()) for crop in crops}
