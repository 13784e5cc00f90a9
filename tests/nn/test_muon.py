import pytest
import torch
from torch import nn

from bnnrun.nn import muon
from bnnrun.nn.muon import Muon, hidden_weights
from bnnrun.training.averaging import Average


def test_steps_agree_with_torchs_muon_and_adamw():
    ours, theirs = (nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 2)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    hidden, settings = hidden_weights(theirs), {"lr": 0.01, "weight_decay": 0.1}
    rest = [own for own in theirs.parameters() if own not in set(hidden)]
    size = 4 * muon.STEP_SIZE
    optimizers = [
        Muon(ours.parameters(), hidden_weights(ours), **settings),
        torch.optim.Muon(hidden, 0.01 * size, 0.1 / size, muon.MOMENTUM, ns_steps=muon.ITERATIONS),
        torch.optim.AdamW(rest, betas=(muon.MOMENTUM, 0.95), **settings),
    ]
    for _ in range(4):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert len(hidden) == 2
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=6e-4, rtol=0)


def test_the_average_trails_the_weights_and_leaves_them_as_they_were():
    layer = nn.Linear(1, 1, bias=False)
    average = Average(layer, 5)
    for step in range(200):
        layer.weight.data.fill_(step)
        average.update(step)
    with average.in_place():
        assert layer.weight.item() == pytest.approx(199 - 4, abs=1e-3)
    assert layer.weight.item() == 199
