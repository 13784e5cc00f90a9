import math

import pytest
import torch
from torch import nn

from bnnrun.nn.bgd import BGD


def pair(mean, sigma, dtype=torch.float64):
    mean = nn.Parameter(torch.as_tensor(mean, dtype=dtype))
    return mean, nn.Parameter(torch.full_like(mean, sigma))


@pytest.mark.parametrize("guard", [None, 10.0])
def test_known_answer(guard):
    mean, sigma = pair([0.5, -1.0], 0.2)
    theta = mean + sigma * torch.tensor([[1, -0.5], [-2, 0.25]], dtype=torch.float64)
    (0.5 * (theta[:, 0] + 2 * theta[:, 1] - 3) ** 2).mean().backward()
    optimizer = BGD([(mean, sigma)], batch_size=1, eta=2, guard=guard)
    optimizer.step()
    assert mean.tolist() == pytest.approx([0.872, -0.256], abs=1e-12)
    assert sigma.tolist() == pytest.approx([0.155400096899, 0.180099477871], abs=1e-11)
    assert optimizer.guarded_steps == 0


def test_precision_grows_by_the_curvature_each_step():
    curvature, steps = 3.0, 200
    mean, sigma = pair([0.0] * 50, 0.1)
    optimizer = BGD([(mean, sigma)], batch_size=1)
    for _ in range(steps):
        optimizer.zero_grad()
        theta = mean + sigma * torch.randn(20, 50, dtype=torch.float64)
        (0.5 * curvature * theta.square().sum(1)).mean().backward()
        optimizer.step()
    assert ((sigma**-2).mean().item() - 100) / steps == pytest.approx(curvature, rel=0.02)


def test_sigma_survives_a_huge_gradient_in_float32():
    mean, sigma = pair([0.0], 1.0, torch.float32)
    mean.grad, sigma.grad = torch.zeros(1), torch.tensor([2e5])
    BGD([(mean, sigma)], batch_size=1, guard=None).step()
    assert sigma.item() == pytest.approx(1 / 2e5, rel=1e-4)


def test_guard_shortens_the_step_and_keeps_its_direction():
    mean, sigma = pair([0.0, 0.0], 0.5)
    mean.grad, sigma.grad = torch.tensor([300.0, -400.0]).double(), torch.tensor([0.0, -1e6]).double()
    optimizer = BGD([(mean, sigma)], batch_size=4, guard=2.0)
    optimizer.step()
    assert (mean / 0.5).tolist() == pytest.approx([-0.6 * 4, 0.8 * 4])
    assert sigma.tolist() == pytest.approx([0.5, 0.5 * (1 + math.sqrt(5)) / 2])
    assert optimizer.guarded_steps == 1


def test_momentum_averages_the_means_step_alone():
    (mean, plain_mean), (sigma, plain_sigma) = torch.zeros(2, 1).unbind(), torch.full((2, 1), 0.5).unbind()
    ours, plain = (
        BGD([(mean, sigma)], batch_size=1, guard=None, momentum=0.9),
        BGD([(plain_mean, plain_sigma)], batch_size=1, guard=None),
    )
    for gradient, of_sigma in ((1.0, 0.0), (3.0, 0.4)):
        mean.grad, plain_mean.grad = torch.full((2, 1), gradient).unbind()
        sigma.grad, plain_sigma.grad = torch.full((2, 1), of_sigma).unbind()
        ours.step()
        plain.step()
    # v is 0.1, then 0.39; the steps are 0.9·v + 0.1·a.
    assert mean.item() == pytest.approx(-0.25 * (0.19 + 0.651)) and sigma == plain_sigma < 0.5


@pytest.mark.parametrize(("momentum", "gradient", "grows"), [(0.9, 1e4, False), (0.9, 1.0, True), (0.0, 1e4, True)])
def test_with_momentum_a_guarded_step_lets_no_sigma_grow(momentum, gradient, grows):
    mean, sigma = torch.zeros(2), torch.full((2,), 0.5)
    mean.grad, sigma.grad = torch.full((2,), gradient), torch.tensor([-1.0, 1.0])
    BGD([(mean, sigma)], batch_size=1, momentum=momentum).step()
    assert sigma[1] < 0.5 and (sigma[0] > 0.5) == grows
