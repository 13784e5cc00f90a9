import numpy as np
import pytest
import scoringrules
import torch
from scipy.stats import norm
from sklearn.metrics import r2_score

from bnnrun.data.schema import Target
from bnnrun.likelihoods.base import Correction, Level
from bnnrun.likelihoods.gaussian import Gaussian
from bnnrun.likelihoods.mixture import Mixture


@pytest.mark.parametrize("count", [1, 6])
def test_summary_agrees_with_other_libraries_in_data_units(count):
    likelihood, spread = Gaussian(Target(classes=None, mean=50.0, std=10.0), "output"), 1.7
    draws, y = torch.randn(count, 40, 2, dtype=torch.float64), 50 + 20 * torch.randn(40, dtype=torch.float64)
    predictive = likelihood.predictive(likelihood.link(draws)[None], Correction(spread))
    summary = predictive.summary([Level(0.95)]) | predictive.scores(y[:, None])
    ours = {key: value.numpy() for key, value in summary.items()}

    raw = 50 + 10 * draws[..., 0].numpy()
    means = raw.mean(0) + spread * (raw - raw.mean(0))
    stds = spread * 10 * (np.log1p(np.exp(draws[..., 1].numpy())) + 1e-3)
    assert ours["nll"] == pytest.approx(-np.log(norm.pdf(y, means, stds).mean(0)))
    assert ours["crps"] == pytest.approx(scoringrules.crps_mixnorm(y.numpy(), means.T, stds.T))
    assert norm.cdf(ours["lower95"], means, stds).mean(0) == pytest.approx(0.025, abs=1e-6)
    assert norm.cdf(ours["upper95"], means, stds).mean(0) == pytest.approx(0.975, abs=1e-6)
    assert ours["total"] == pytest.approx((means**2 + stds**2).mean(0) - means.mean(0) ** 2)

    metrics, error = likelihood.metrics(summary, y[:, None]), means.mean(0) - y.numpy()
    assert (metrics["rmse"], metrics["mae"]) == pytest.approx((np.sqrt(np.mean(error**2)), np.abs(error).mean()))
    assert metrics["r2"] == pytest.approx(r2_score(y, means.mean(0)))
    assert metrics["coverage95"] == pytest.approx(np.mean(np.abs(norm.cdf(y, means, stds).mean(0) - 0.5) <= 0.475))


@pytest.mark.parametrize("value", [-30.0, -1.0, 2.5, 30.0])
def test_the_interval_at_a_targets_own_surprise_ends_on_it_however_far_out(value):
    mixture = Mixture(torch.tensor([[0.0], [1.0]]).double(), torch.tensor([[1.0], [0.9]]).double())
    limit = mixture.surprise(torch.tensor([[value]]).double())
    summary = mixture.summary([Level(0.9, limit.abs().expand(2).numpy(), assured=True)])
    assert summary["lower90" if value < 0 else "upper90"].item() == pytest.approx(value, abs=1e-5)


def test_residual_noise_is_the_root_mean_squared_residual():
    likelihood = Gaussian(Target(classes=None), "residual")
    for scale in (0.3, 2.0):
        outputs, y = torch.zeros(100, 1), scale * torch.randn(100, 1)
        likelihood.end_epoch(likelihood.nll(outputs, y).item())
        assert likelihood.noise_std.item() == pytest.approx(y.square().mean().sqrt().item(), rel=1e-4)
