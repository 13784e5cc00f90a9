"""On a linear model with known noise, the posterior is a Gaussian that can be written down."""

import pytest
import torch
from helpers import configure, prepare
from torch import nn

from bnnrun.data.schema import Target
from bnnrun.likelihoods.categorical import Categorical
from bnnrun.likelihoods.gaussian import Gaussian
from bnnrun.methods.base import Clock, Problem
from bnnrun.nn.surgery import batch_norms

COUNT, NOISE, WIDTH = 400, 0.5, 3


def regression(mixing):
    x = torch.linalg.qr(torch.randn(COUNT, WIDTH)).Q * COUNT**0.5 @ mixing
    return x, x @ torch.tensor([[1.0], [-2.0], [0.5]]) + NOISE * torch.randn(COUNT, 1)


def exact(x, y, prior_precision):
    precision = x.T @ x / NOISE**2 + prior_precision * torch.eye(WIDTH)
    return torch.linalg.solve(precision, x.T @ y / NOISE**2)[:, 0], precision


def linear(*settings):
    problem = Problem(
        lambda: nn.Sequential(nn.Linear(WIDTH, 1, bias=False)), Gaussian(Target(classes=None), NOISE), COUNT
    )
    return configure(*settings, "method.clip=null", "recipe=none").method.build(problem)


def trained(method, x, y, steps, batch_size=None):
    optimizer = method.new_optimizer()
    for step in range(steps):
        rows = torch.arange(COUNT) if batch_size is None else torch.randint(COUNT, (batch_size,))
        method.begin_step(clock := Clock(step, step / steps, len(rows)))
        method(x[rows], y[rows], rows).objective.backward()
        method.update(optimizer, clock)
        optimizer.zero_grad()
    method.after_training(zip(x.split(50), y.split(50), strict=True))
    with torch.no_grad():
        return method.eval().draws(torch.eye(WIDTH), range(2000))[..., 0]


CORRELATED = torch.tensor([[1.0, 0.8, 0.0], [0.0, 0.6, 0.0], [0.0, 0.0, 0.3]])


def test_ivon_finds_the_mean_and_the_diagonal_of_the_precision():
    x, y = regression(CORRELATED)
    settings = "method.lr=0.2", "method.weight_decay=0.1", "method.beta2=0.995", "method.schedule=linear"
    weights = trained(linear("method=ivon", "method.estimator=local", *settings), x, y, 1500)
    mean, precision = exact(x, y, 0.1 * COUNT)
    torch.testing.assert_close(weights.mean(0), mean, atol=0.02, rtol=0)
    torch.testing.assert_close(weights.var(0), 1 / precision.diag(), rtol=0.15, atol=0)


def test_an_ivon_step_is_the_published_one():
    method = linear(
        "method=ivon", "method.lr=0.3", "method.beta2=0.9", "method.weight_decay=0.1", "method.schedule=constant"
    )
    ((mean, sigma),) = method.posterior.pairs()
    start, gradient, noise = mean.detach().clone(), torch.tensor([[0.2, -1.0, 0.4]]), torch.tensor([[1.0, 0.5, -2.0]])
    estimate, mean.grad, sigma.grad = gradient * noise / sigma.detach(), gradient.clone(), gradient * noise
    method.update(method.new_optimizer(), Clock(0, 0.0, 1))
    hessian = 0.9 * 0.5 + 0.1 * estimate + 0.5 * 0.1**2 * (0.5 - estimate) ** 2 / 0.6
    torch.testing.assert_close(sigma.detach(), (COUNT * (hessian + 0.1)).rsqrt())
    torch.testing.assert_close(mean.detach(), start - 0.3 * 0.6 * (gradient + 0.1 * start) / (hessian + 0.1))


def test_swag_finds_the_posterior_at_the_rate_under_which_sgd_samples_it():
    """That rate is 2·batch·noise² / N, and momentum makes steps ten times as long."""
    x, y = regression(torch.eye(WIDTH))
    settings = "method.optimizer=sgd", f"method.lr={2 * 8 * NOISE**2 / COUNT / 10}", "method.weight_decay=0"
    method = linear("method=swag", *settings, "method.flat_rate=1", "method.snapshots=200", "method.rank=200")
    weights, (mean, precision) = trained(method, x, y, 10_000, 8), exact(x, y, 0)
    torch.testing.assert_close(weights.mean(0), mean, atol=0.015, rtol=0)
    assert weights.var(0).mean().item() == pytest.approx(1 / precision[0, 0].item(), rel=0.3)


def test_swag_measures_batch_norm_for_each_draw():
    setup = prepare(
        "method=swag", "model=cnn", "dataset=digits", "dataset.limit=64", "trainer.batch_size=64", "method.members=2"
    )
    method, batch, norm = setup.method, next(setup.plan.batches(0)), batch_norms(setup.method)[-1]
    for step in range(8):
        setup.stepper(batch, step, step / 8)
    method.after_training(iter([(batch.x, batch.y)]))
    seen = []
    norm.register_forward_pre_hook(lambda layer, given: seen.append((given[0].mean((0, 2, 3)), layer.running_mean)))
    with torch.no_grad():
        method.eval().draws(batch.x, range(2))
    for found, stored in seen:
        torch.testing.assert_close(found, stored, atol=0.01, rtol=0)
    assert (seen[0][1] - seen[1][1]).abs().max() > 0.015


@pytest.mark.parametrize("full_up_to", [0, 100], ids=["kronecker", "full"])
def test_laplace_is_exact_and_its_prior_is_the_likeliest(full_up_to):
    x, y = regression(CORRELATED)
    settings = "method=laplace", "method.lr=0.1", "method.weight_decay=0", f"method.full_up_to={full_up_to}"
    weights = trained(method := linear(*settings), x, y, 300)

    def evidence(precision):
        covariance = x.double() @ x.double().T / precision + NOISE**2 * torch.eye(COUNT)
        return torch.distributions.MultivariateNormal(torch.zeros(COUNT).double(), covariance).log_prob(
            y[:, 0].double()
        )

    likeliest = max(torch.logspace(-1, 1, 21).tolist(), key=evidence)
    mean, precision = exact(x, y, likeliest)
    torch.testing.assert_close(weights.mean(0), mean, atol=0.02, rtol=0)
    torch.testing.assert_close(weights.T.cov(), precision.inverse(), atol=3e-4, rtol=0.1)
    prior = method.stds.max() ** -2 - torch.linalg.eigvalsh(x.T @ x / NOISE**2).min()
    assert prior == pytest.approx(likeliest, rel=0.15)


def test_laplace_takes_autograds_hessian_for_classes():
    likelihood, x, y = Categorical(Target(classes=list("abc"))), torch.randn(60, 2), torch.randint(3, (60, 1))
    options = configure("method=laplace", "method.prior_precision=2.0").method
    method = options.build(Problem(lambda: nn.Sequential(nn.Linear(2, 3)), likelihood, 60))
    method.after_training(iter([(x, y)]))
    head, padded = method.network[0], nn.functional.pad(x, (0, 1), value=1)
    hessian = torch.autograd.functional.hessian(
        lambda own: nn.functional.cross_entropy(padded @ own.view(3, 3).T, y[:, 0], reduction="sum"),
        torch.cat([head.weight, head.bias[:, None]], 1).flatten(),
    )
    root = method.input_basis * method.stds
    torch.testing.assert_close(root @ root.T, (hessian + 2 * torch.eye(9)).inverse(), atol=1e-4, rtol=0)
