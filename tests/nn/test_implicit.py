import copy

import pytest
import torch
from torch import nn

from bnnrun.nn.implicit import ImplicitNetwork, implicit_kl, parameter_groups, to_implicit
from bnnrun.nn.implicit_layers import StoConv1d, StoConv2d, StoConv3d, StoLinear


def set_posterior(layer, mean, std):
    with torch.no_grad():
        layer.z_mean.copy_(torch.as_tensor(mean, dtype=torch.float64))
        layer.z_rho.copy_(torch.as_tensor(std, dtype=torch.float64).expm1().log())


def test_kl_known_answer():
    layer = StoLinear(2, 1, components=2, prior_std=0.3).double()
    set_posterior(layer, [[0.5, 1.2, 0.9], [1.1, 1.6, 1.4]], [[0.1, 0.2, 0.05], [0.3, 0.05, 0.15]])
    assert implicit_kl(layer).item() == pytest.approx(3.011131003782, abs=1e-11)


def test_unit_noise_gives_the_plain_network():
    convolution = nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2, padding_mode="reflect")
    plain = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(54, 5, bias=False), nn.Linear(5, 2))
    converted = to_implicit(copy.deepcopy(plain))
    for layer in (converted[0], converted[3], converted[4]):
        set_posterior(layer, 1.0, 0.0)
    x = torch.randn(7, 4, 6, 6)
    torch.testing.assert_close(converted(x), plain(x))


@pytest.mark.parametrize(("kind", "sides"), [(StoLinear, 0), (StoConv1d, 1), (StoConv2d, 2), (StoConv3d, 3)])
def test_layers_compute_the_formula_and_a_row_meets_every_component(kind, sides):
    layer, x, z = kind(2, 3, *[1] * bool(sides), components=3), torch.randn(1, 2, *[1] * sides), torch.randn(3, 3)
    set_posterior(layer, z, 0.0)
    expected = (x.flatten() * z[:, :2]) @ layer.weight.flatten(1).T + layer.bias * z[:, 2:]
    outputs = torch.stack([layer(x.expand(3, *x.shape[1:]))[0].flatten() for _ in range(3)])
    torch.testing.assert_close(outputs[outputs[:, 0].argsort()], expected[expected[:, 0].argsort()])


def test_gradients_match_finite_differences():
    network = ImplicitNetwork(
        nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)), 4, 0.3, 0.5
    ).double()
    x = torch.randn(3, 2, 3, 3, dtype=torch.float64).contiguous(memory_format=torch.channels_last).requires_grad_()
    z = torch.randn(3, sum(network.widths), dtype=torch.float64, requires_grad=True)
    convolution = network.layers[0]
    assert torch.autograd.gradcheck(lambda x, z, *_: network(x, z), (x, z, convolution.weight, convolution.bias))


def test_each_row_gets_its_own_draw():
    layer = StoLinear(1, 1, bias=False, components=1)
    set_posterior(layer, 2.0, 0.5)
    z = layer(torch.ones(20_000, 1)) / layer.weight
    assert (z.mean().item(), z.std().item()) == pytest.approx((2.0, 0.5), abs=0.02)


def test_posterior_group_has_its_own_rate_and_no_decay():
    network = to_implicit(nn.Linear(3, 2))
    weights, posterior = torch.optim.SGD(parameter_groups(network, 1.2), lr=0.1, weight_decay=5e-4).param_groups
    assert (weights["lr"], weights["weight_decay"], sum(p.numel() for p in weights["params"])) == (0.1, 5e-4, 8)
    assert (posterior["lr"], posterior["weight_decay"], sum(p.numel() for p in posterior["params"])) == (1.2, 0, 32)


def test_uncovered_layers_are_named():
    with pytest.warns(UserWarning, match=r"0 \(ConvTranspose1d\)"):
        to_implicit(nn.Sequential(nn.ConvTranspose1d(1, 1, 1), nn.BatchNorm1d(1), nn.Linear(2, 2)))
