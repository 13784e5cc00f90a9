import colorsys
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import bnnrun, refused, result_of, train

from bnnrun.data.schema import ImageInputs
from bnnrun.evaluation.corruptions import CORRUPTIONS, corruptions


def corrupted(name, severity, images, batch=1000):
    """From 0 to 1, on the way in and out; in between, on the scale of some other data."""
    channels = images.shape[3]
    inputs = ImageInputs(height=16, width=16, black=-2, white=6, mean=[0.0] * channels, std=[1.0] * channels)
    corrupt = corruptions(inputs)[name, severity]
    return (torch.cat([corrupt(own, lambda x: x) for own in (8 * images - 2).split(batch)]) + 2) / 8


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_damage_grows_with_severity_and_not_with_the_batch_size(name, channels):
    images = torch.rand(9, 16, 16, channels)
    mild, severe = (corrupted(name, severity, images) for severity in (1, 5))
    assert 0 < (mild - images).square().mean() < (severe - images).square().mean()
    assert severe.min() >= 0 and severe.max() <= 1
    assert torch.equal(severe, corrupted(name, 5, images, batch=2))


@pytest.mark.parametrize(
    ("name", "variance"),
    [("gaussian_noise", 0.1**2), ("shot_noise", 0.5 / 50), ("impulse_noise", 0.07 / 4), ("speckle_noise", 0.1**2)],
)
def test_noise_on_grey_has_its_known_variance(name, variance):
    noisy = corrupted(name, 5, torch.full((100, 16, 16, 3), 0.5))
    assert (noisy.mean().item(), noisy.var().item()) == pytest.approx((0.5, variance), rel=0.04)


def test_brightness_agrees_with_hsv():
    images = torch.rand(1, 16, 16, 3)
    images[0, 0, 0] = 0
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in images.view(-1, 3).tolist()]
    expected = [colorsys.hsv_to_rgb(hue, saturation, min(value + 0.15, 1)) for hue, saturation, value in hsv]
    np.testing.assert_allclose(corrupted("brightness", 3, images).view(-1, 3), expected, atol=1e-4)


def test_contrast_and_blur_of_one_red_dot():
    images = torch.zeros(2, 16, 16, 3)
    images[0, 8, 8, 0] = 1
    faint, blurred = corrupted("contrast", 2, images), corrupted("gaussian_blur", 5, images)
    assert faint[0, 8, 8, 0] == pytest.approx(0.5 + 0.5 / 256) and faint.sum() == pytest.approx(1, abs=1e-4)
    assert blurred[0, 8, 8, 0] == pytest.approx(1 / (2 * np.pi), rel=1e-3)
    assert blurred[0, :, :, 0].sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.renders
def test_the_figures_reach_the_report_and_go_once_they_are_stale(digits_run, capsys):
    run = Path(shutil.copytree(digits_run, "experiments/copy"))
    assert bnnrun("ood", run, "--corruptions", "--limit", 60) == bnnrun("ood", run, "--limit", 30) == 0
    assert capsys.readouterr().out.count("corrupted (earlier: 60 test examples") == 1
    table = pd.read_csv(run / "ood/corruptions.csv").set_index(["corruption", "severity"])
    figures = result_of(run / "ood")["corruptions"]
    assert len(table) == 46 and figures["n"] == 60 and table["nll"]["contrast", 5] > 2 * table["nll"]["none", 0]
    assert figures["mean"] == pytest.approx(table[1:][["accuracy", "nll", "ece"]].mean().to_dict())
    assert bnnrun("report") == 0 and "ECE corrupted" in capsys.readouterr().out
    summary = pd.read_csv("experiments/report/summary.csv").iloc[0]
    assert summary["nll_in_jpeg_mean"] == pytest.approx(table["nll"]["jpeg"].mean())
    assert summary["ece_at_severity4_mean"] == pytest.approx(table["ece"][:, 4].mean())
    assert "Under corruptions: ECE" in Path("experiments/report/report.html").read_text()
    (run / "result.json").write_text(json.dumps(result_of(run) | {"status": "interrupted"}))
    assert bnnrun("ood", run, "--limit", 30) == 0
    assert not result_of(run / "ood")["corruptions"] and not list(run.glob("ood/corruptions.*"))


def test_rows_are_refused(capsys):
    assert "images" in refused(capsys, "ood", train("trainer.max_steps=2"), "--corruptions")
