import numpy as np
import pytest
import torch
from helpers import METHODS, prepare
from scipy.special import logsumexp, softmax
from sklearn.neighbors import NearestNeighbors

from bnnrun.evaluation.clouds import fit_neighbours, to_neighbour
from bnnrun.evaluation.prediction import all_draws
from bnnrun.likelihoods.softmax import MeanSoftmax


@pytest.mark.parametrize(("count", "rank"), [(50, 1), (2500, 3)])
def test_distance_to_a_neighbour_agrees_with_scikit_learn(count, rank):
    known, new = torch.randn(count, 6).double(), torch.randn(20, 6).double()
    expected = NearestNeighbors(n_neighbors=rank).fit(known).kneighbors(new)[0][:, -1]
    np.testing.assert_allclose(to_neighbour(new, fit_neighbours(known)), expected, atol=2e-3)


def test_largest_probability_and_energy():
    logits = 3 * torch.randn(4, 7, 5)
    found = MeanSoftmax(logits, 2.0, 0.0).novelty()
    np.testing.assert_allclose(found["max_probability"], 1 - softmax(logits.numpy() / 2, 2).mean(0).max(1), atol=1e-6)
    np.testing.assert_allclose(found["energy"], -logsumexp(logits.numpy(), 2).mean(0), atol=1e-5)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "ensemble"])
def test_without_noise_a_linear_model_gives_the_mean_of_its_draws(method):
    setup = prepare(f"method={method}", "dataset=digits", f"model.layers={int(method == 'dropout')}")
    x = torch.randn(3, 1, 8, 8)
    with setup.model.evaluating():
        draws, centre = setup.method.draws(x, range(400)), setup.method.noiseless(x)
    assert ((draws.mean(0) - centre).abs() <= 0.25 * draws.std(0) + 1e-5).all()


def test_a_mirrored_model_cannot_tell_an_image_from_its_mirror():
    def gap(mirror):
        setup = prepare("method=ibnn", "model=cnn", "dataset=digits", f"trainer.mirror={mirror}")
        split = setup.data.test.sample(4)
        flipped = type(split).whole(split.examples().flip(2))
        return (all_draws(setup.model, split) - all_draws(setup.model, flipped)).abs().max()

    assert gap(True) < 1e-6 < 1e-4 < gap(False)
