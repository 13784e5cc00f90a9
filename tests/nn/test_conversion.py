"""A converted network behaves as it did in PyTorch, apart from its noise."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from bnnrun import MeanField, StoLinear, to_implicit

CONVERSIONS = {
    "implicit": to_implicit,
    "local": MeanField,
    "weights": lambda network: MeanField(network, estimator="weights", log_scale=True),
    "own layers": lambda network: network.with_own_layers(),
}
pytestmark = pytest.mark.filterwarnings("ignore:these layers get no noise")
each_conversion = pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=list(CONVERSIONS))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.Tanh(), nn.Linear(5, 5))
        self.head, self.reentrant = nn.Linear(5, 2), None

    def with_own_layers(self):
        self.body[0], self.body[3], self.head = StoLinear(3, 5), StoLinear(5, 5), StoLinear(5, 2)
        return self

    def forward(self, x, mask=1, scale=1):
        body = self.body(x) if self.reentrant is None else checkpoint(self.body, x, use_reentrant=self.reentrant)
        return SimpleNamespace(out=scale * mask * self.head(body))


def seeded(network, *arguments, **keywords):
    torch.manual_seed(1)
    return network(*arguments, **keywords).out


@each_conversion
def test_arguments_pass_through(convert):
    network, x, mask = convert(Net()), torch.randn(4, 3), torch.tensor([[1.0], [0], [1], [0]])
    torch.testing.assert_close(seeded(network, x, mask, scale=2), 2 * mask * seeded(network, x=x))


@pytest.mark.parametrize("convert", [to_implicit, MeanField])
def test_hooks_stay(convert):
    plain, seen = Net(), []
    plain.body[0].register_forward_pre_hook(lambda *_: seen.append("layer"))
    handle = plain.head.register_forward_hook(lambda layer, inputs, out: 0 * out)
    network = convert(plain)
    assert not network(torch.randn(4, 3)).out.any() and seen == ["layer"]
    handle.remove()
    assert network(torch.randn(4, 3)).out.all()


@each_conversion
@pytest.mark.parametrize("training", [True, False])
def test_state_loads_in_every_ordinary_way(convert, training):
    source, x = convert(Net()).train(training), torch.randn(4, 3)
    others = [copy.deepcopy(source), pickle.loads(pickle.dumps(source))]
    for assign in (False, True):
        others.append(convert(Net()).train(training))
        others[-1].load_state_dict(copy.deepcopy(source.state_dict()), assign=assign)
    expected = seeded(source, x)
    for other in others:
        torch.testing.assert_close(out := seeded(other, x), expected)
        out.sum().backward()
        assert all(parameter.grad is not None for parameter in other.parameters())


def test_the_plain_networks_state_still_fits():
    missing, unexpected = to_implicit(Net()).load_state_dict(Net().state_dict(), strict=False)
    assert not unexpected and {key.rpartition(".")[2] for key in missing} == {"z_mean", "z_rho"}


@each_conversion
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(convert, reentrant):
    x, gradients = torch.randn(4, 3, requires_grad=True), []
    for mode in (None, reentrant):
        torch.manual_seed(2)
        plain = Net()
        network, plain.reentrant = convert(plain), mode
        before = list(network.parameters())
        for _ in range(2):  # two calls before each backward pass
            (network(x).out * network(x).out).sum().backward()
        assert all(now is then for now, then in zip(network.parameters(), before, strict=True))
        gradients.append([parameter.grad for parameter in before])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("convert", [to_implicit, lambda _: nn.Sequential(*(StoLinear(1, 1, False) for _ in "ab"))])
@pytest.mark.parametrize("batches", [1, 4])
def test_repeated_calls_give_each_row_the_whole_mixture(convert, batches):
    network = convert(nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))).requires_grad_(False)
    for layer in network:
        layer.weight.fill_(1)
        layer.z_mean.copy_(torch.tensor([[1.0], [2], [3], [5]]))
        layer.z_rho.fill_(-50)
    outputs = torch.cat([network(torch.ones(8, 1)) for _ in range(200 * batches)], dim=1)[:, ::batches]
    for row in outputs:
        values, counts = row.unique(return_counts=True)
        assert values.tolist() == [1, 4, 9, 25] and counts.min() > 25
