"""Every estimator of a and c is compared with the textbook one: a loop that draws θ = μ + σε."""

import copy

import pytest
import torch
from torch import nn
from torch.func import functional_call

from bnnrun.nn.mean_field import MeanField

SIGMA, TRIALS = 0.3, 1000
NETWORKS = {
    "dense": (lambda: nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), (3,)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(2, 2, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1)), (2, 4, 4)),
    "sequence": (lambda: nn.Sequential(nn.Linear(2, 2), nn.Flatten(), nn.AvgPool1d(8)), (4, 2)),
}


def loss_of(outputs, target=1.0):
    return (outputs - target).square().sum()


def textbook(network, x, target):
    noise = {name: torch.randn_like(mean) for name, mean in network.named_parameters()}
    theta = {name: (mean + SIGMA * noise[name]).detach().requires_grad_() for name, mean in network.named_parameters()}
    a = torch.autograd.grad(loss_of(functional_call(network, theta, (x,)), target), list(theta.values()))
    c = [gradient * epsilon for gradient, epsilon in zip(a, noise.values(), strict=True)]
    return torch.cat([part.flatten() for part in (*a, *c)])


@pytest.mark.parametrize(
    ("kind", "estimator", "copies", "paired"),
    [
        ("dense", "local", 1, False),
        ("dense", "local", 3, False),
        ("dense", "weights", 4, False),
        ("dense", "weights", 4, True),
        ("convolution", "local", 1, False),
        ("convolution", "weights", 1, False),
        ("sequence", "local", 1, False),
    ],
)
def test_estimator_agrees_with_the_textbook(kind, estimator, copies, paired):
    build, shape = NETWORKS[kind]
    # Inputs with a common offset, so that treating shared weights as independent would show.
    network, x = build(), 1 + 0.3 * torch.randn(5, *shape)
    posterior = MeanField(copy.deepcopy(network), SIGMA, estimator)
    target = network(x).detach() + 0.2

    def fast():
        loss = loss_of(posterior.several(x, copies, paired).unflatten(0, (copies, -1)), target) / copies
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*posterior.means, *posterior.scales])])

    ours = torch.stack([fast() for _ in range(TRIALS)])
    theirs = torch.stack([textbook(network, x, target) for _ in range(2 * TRIALS)])
    error = (ours.var(0) / len(ours) + theirs.var(0) / len(theirs)).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 4.5 * error).all()
    c = slice(ours.shape[1] // 2, None)
    assert (theirs.mean(0)[c].abs() / error[c]).max() > 6, "c must stand out from its error, or this shows nothing"


def test_every_parameter_of_any_layer_has_a_sigma_that_learns():
    network = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(9, 1))
    count = len(list(network.parameters()))
    posterior = MeanField(network, 0.1)
    loss_of(posterior(torch.randn(4, 2, 4))).backward()
    assert len(posterior.pairs()) == count
    assert all(sigma.grad.abs().sum() > 0 for _, sigma in posterior.pairs())
    assert network[1].num_batches_tracked == 1


def test_prediction_draws_one_network_for_all_rows():
    posterior = MeanField(nn.Linear(1, 1, bias=False), 0.5).eval()
    outputs = torch.stack([posterior(torch.ones(2, 1)).flatten() for _ in range(2000)])
    assert (outputs[:, 0] == outputs[:, 1]).all()
    assert outputs.std().item() == pytest.approx(0.5, abs=0.03)
