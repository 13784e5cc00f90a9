import copy

import numpy as np
import pytest
import torch
from helpers import METHODS, assert_identical, prepare

from bnnrun.data.schema import ImageInputs, Target
from bnnrun.evaluation.calibration import best_factor
from bnnrun.evaluation.detection import detection_metrics
from bnnrun.evaluation.noise import gaussian, salt_pepper
from bnnrun.evaluation.prediction import Passes, score
from bnnrun.likelihoods.categorical import Categorical
from bnnrun.likelihoods.gaussian import Gaussian


@pytest.mark.parametrize("method", METHODS)
def test_evaluation_changes_no_state_and_ignores_the_batch_size(method):
    setup = prepare(f"method={method}", "model=cnn", "dataset=digits", "dataset.limit=30")
    model, test = setup.model, setup.data.test
    state, random_state = copy.deepcopy(setup.method.state_dict()), torch.get_rng_state()
    whole = score(model, test, Passes(n=2), gaussian(0.3))
    assert_identical(setup.method.state_dict(), state)
    assert_identical(torch.get_rng_state(), random_state)
    assert setup.method.training
    torch.testing.assert_close(score(model, test, Passes(2, batch_size=7), gaussian(0.3)), whole, atol=1e-5, rtol=1e-4)
    assert (whole["epistemic"].max() > 1e-9) == (method not in ("sgd", "swag", "laplace"))


def test_calibration_recovers_a_known_temperature_and_spread():
    logits = 2 * torch.randn(1, 1, 20_000, 4)
    labels = torch.distributions.Categorical(logits=logits[0, 0]).sample()[:, None]
    assert best_factor(Categorical(Target(classes=list("abcd"))), 2.5 * logits, labels) == pytest.approx(2.5, rel=0.04)
    y, likelihood = 3 * torch.randn(20_000, 1, dtype=torch.float64), Gaussian(Target(classes=None), 1.0)
    assert best_factor(likelihood, likelihood.link(torch.zeros(1, 1, 20_000, 1)), y) == pytest.approx(3, rel=0.02)


def test_a_split_without_mistakes_does_not_collapse_the_temperature():
    labels, likelihood = torch.arange(40) % 2, Categorical(Target(classes=["a", "b"]))
    assert best_factor(likelihood, 4 * torch.eye(2)[labels][None, None], labels[:, None]) > 0.6


def test_detection_by_hand():
    figures = detection_metrics(known=np.arange(1.0, 21.0), foreign=np.array([19.0, 30.0]))
    assert figures == pytest.approx({"auroc": (18.5 + 20) / 40, "aupr": 0.5 * 1 + 0.5 * 2 / 4, "fpr95": 0.5})


def test_salt_and_pepper_turns_whole_pixels_black_or_white():
    inputs = ImageInputs(height=32, width=32, black=0, white=255, mean=[0.5] * 3, std=[0.25] * 3)
    x = salt_pepper(0.2, inputs)(torch.full((50, 32, 32, 3), 100, dtype=torch.uint8), inputs.preprocessor())
    assert (x == x[:, :1]).all()
    for value in (-2.0, 2.0):
        assert ((x - value).abs() < 1e-5).float().mean().item() == pytest.approx(0.2, abs=0.01)


def test_gaussian_noise_mixes_in_standardised_units():
    x = gaussian(0.25)(torch.full((200, 200), 4.0), lambda raw: raw)
    assert (x.mean().item(), x.std().item()) == pytest.approx((3.0, 0.25), abs=0.01)
