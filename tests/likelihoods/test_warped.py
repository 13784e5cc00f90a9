"""Each likelihood against its definition, written again with SciPy and integrated on a fine grid."""

import numpy as np
import pytest
import torch
from helpers import configure
from scipy.special import expit, softmax
from scipy.stats import norm

from bnnrun.data.schema import Target
from bnnrun.likelihoods.auto import fit_target
from bnnrun.likelihoods.base import Correction, Level

random = np.random.default_rng(0)
VALUES = {
    "skewed": 100 + 7 * random.standard_t(3, 500) - 10 * random.exponential(size=500) - 90,
    "positive": random.lognormal(5, 0.8, 500),
    "zeros": random.lognormal(5, 0.8, 500) * (random.random(500) < 0.4),
    "counts": random.poisson(0.7, 500),
    "large counts": random.negative_binomial(3, 0.03, 500),
}
ROWS, DRAWS = 4, 3
each_kind = pytest.mark.parametrize("kind", VALUES)


def target_of(values):
    return fit_target(Target(classes=None), torch.tensor(values, dtype=torch.float64)[:, None])


@pytest.fixture(scope="module")
def config():
    return configure("dataset=digits", "method=ibnn")


def made(config, kind):
    likelihood = config.new_likelihood(target_of(VALUES[kind]))
    assert likelihood.name == kind.split()[-1]
    y = torch.tensor(VALUES[kind][:ROWS], dtype=torch.float64)[:, None]
    return likelihood, 0.7 * torch.randn(DRAWS, ROWS, likelihood.outputs), y


def oracle_cdf(likelihood, outputs, t):
    """For one row's draws, each draw's chance of a value up to each of `t`."""
    warp, outputs = likelihood.warp, outputs.double().numpy()
    value = (np.floor(t) + 1 if likelihood.name == "counts" else t - warp.offset) / warp.knee
    with np.errstate(all="ignore"):
        if likelihood.name == "skewed":
            u = np.sign(value) * np.sqrt((np.sqrt(1 + 4 * value**2) - 1) / 2)
        else:
            u = np.where(value > 0, np.log(np.expm1(value)), -np.inf)
    stds = np.log1p(np.exp(outputs[:, 6:9] + [-1, -0.5, 0])) + warp.least_noise
    each = norm.cdf(((u - warp.mean) / warp.std)[:, None, None], outputs[:, 3:6], stds)
    cdf = (each * softmax(outputs[:, :3], axis=1)).sum(2)
    return (1 - expit(outputs[:, 9]) * (1 - cdf)) * (t >= 0)[:, None] if likelihood.name == "zeros" else cdf


def grid_of(likelihood, kind):
    spread = VALUES[kind].std()
    if likelihood.name == "counts":
        return np.arange(-1.0, 40 * spread), 1.0
    return np.arange(-20_000 if kind == "skewed" else -1, 20_000) * spread / 400, spread / 400


@each_kind
def test_figures_agree_with_the_definition_in_data_units(config, kind):
    likelihood, outputs, y = made(config, kind)
    predictive = likelihood.predictive(likelihood.link(outputs)[None])
    ours = predictive.summary([Level(0.9)]) | predictive.scores(y)
    grid, step = grid_of(likelihood, kind)
    for row, truth in enumerate(y[:, 0].tolist()):
        own = {name: values[row].item() for name, values in ours.items()}
        cdf = oracle_cdf(likelihood, outputs[:, row], grid)
        masses, values = np.diff(cdf, axis=0), grid[1:] - step / 2 * (likelihood.name != "counts") * (grid[1:] != 0)
        means = values @ masses
        assert own["prediction"] == pytest.approx(means.mean(), abs=0.003 * own["total"] ** 0.5)
        assert own["aleatoric"] == pytest.approx((values**2 @ masses - means**2).mean(), rel=0.02)
        assert own["epistemic"] == pytest.approx(means.var(), rel=0.02)
        assert own["crps"] == pytest.approx(step * ((cdf.mean(1) - (grid >= truth)) ** 2).sum(), rel=0.04)
        for end, share in ((own["lower90"], 0.05), (own["upper90"], 0.95)):
            assert end == pytest.approx(grid[(cdf.mean(1) >= share).argmax()], abs=step * (step != 1))

        is_mass = likelihood.name == "counts" or truth == 0
        before, after = oracle_cdf(likelihood, outputs[:, row], truth + np.array([-1e-4, 1e-4]))
        chances = (after - before) / (1 if is_mass else 2e-4)
        assert own["nll"] == pytest.approx(-np.log(chances.mean()), abs=1e-3)
        trained_on = likelihood.nll(outputs[0, row : row + 1], likelihood.encode(y[row : row + 1]))
        assert trained_on.item() == pytest.approx(-np.log(chances[0]), abs=1e-3)


@each_kind
def test_samples_follow_the_definition(config, kind):
    likelihood, outputs, _ = made(config, kind)
    drawn = likelihood.predictive(likelihood.link(outputs)[None]).sample(20_000, torch.Generator().manual_seed(0))
    points = np.quantile(drawn[:, 0], np.linspace(0.02, 0.98, 20), method="lower")
    expected = oracle_cdf(likelihood, outputs[:, 0], points).mean(1)
    assert (drawn[:, :1].numpy() <= points).mean(0) == pytest.approx(expected, abs=0.012)


@each_kind
def test_wild_outputs_give_finite_gradients_and_possible_values(config, kind):
    likelihood, outputs, y = made(config, kind)
    outputs = (60 * outputs).requires_grad_()
    likelihood.training_loss(outputs[0], likelihood.encode(y)).objective.backward()
    assert outputs.grad.isfinite().all()
    draws = likelihood.link(outputs.detach())[:, None]
    predictive = likelihood.predictive(draws, Correction(3.0, torch.full((ROWS,), 5.0), slack=1.3))
    summary = predictive.summary([Level(0.5), Level(0.999)]) | predictive.scores(-y)
    assert all(values.isfinite().all() for values in summary.values())
    assert torch.equal(summary["prediction"], likelihood.predictive(draws).mean)
    ends = torch.stack([summary[name] for name in ("lower99.9", "lower50", "upper50", "upper99.9")])
    assert (ends.diff(dim=0) >= 0).all() and (kind == "skewed" or ends.min() >= 0)
    assert "counts" not in kind or torch.equal(ends, ends.round())


def test_a_stretch_keeps_a_sharp_mode_that_lies_below_the_mean(config):
    likelihood = config.new_likelihood(target_of(VALUES["skewed"]))
    draws = torch.tensor([[0.45, 0.45, 0.1, 0, 0, far, 0.01, 0.01, 1, 0] for far in (3, 9)], dtype=torch.float64)
    summary = likelihood.predictive(draws[:, None, None]).summary([Level(0.95)])
    assert summary["lower95"] < likelihood.unwarped(torch.zeros(1)) < summary["upper95"]


@pytest.mark.parametrize(
    ("values", "suited"),
    [
        (random.normal(size=3000), "gaussian"),
        (1e9 + random.normal(size=3000), "gaussian"),
        (300 + random.exponential(size=3000), "skewed"),
        (random.standard_t(3, 3000), "skewed"),
        (random.lognormal(12, 0.5, 3000).round(), "positive"),
        (np.array([0, 0, 0, 0, 2.5]), "zeros"),
    ],
)
def test_the_training_values_choose(values, suited):
    assert target_of(values).suited == suited


def test_the_mean_term_and_damping_change_gradients_and_not_the_nll(config):
    likelihood, outputs, y = made(config, "positive")
    found = []
    for likelihood.mean_weight, likelihood.damping in ((0, 0), (0, 1), (1, 0)):
        own = outputs[0].clone().requires_grad_()
        loss = likelihood.training_loss(own, likelihood.encode(y))
        found.append((loss.nll.item(), torch.autograd.grad(loss.objective, own)[0][:, 3:6]))
    (nll, plain), (damped_nll, damped), (weighted_nll, weighted) = found
    assert damped_nll == weighted_nll == nll and not torch.allclose(weighted, plain)
    torch.testing.assert_close(damped, plain * likelihood.gaussians(outputs[0])[2].T.clamp(max=1))
