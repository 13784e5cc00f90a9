import numpy as np
import pytest
import torch
from helpers import prepare
from scipy.integrate import trapezoid

from bnnrun.methods.base import Clock, kl_weight, rate_factor


def test_every_component_gets_data_at_batch_size_one():
    setup = prepare("method=ibnn", "method.components=8", "method.samples=1", "trainer.batch_size=1")
    method, fed = setup.method, []
    for batch in [*setup.plan.batches(0), *setup.plan.batches(20)]:
        (gradient,) = torch.autograd.grad(
            method(batch.x, batch.y, batch.positions).nll, method.posterior.layers[0].z_mean
        )
        fed += gradient.abs().sum(1).nonzero().flatten().tolist()
    assert fed == [step % 8 for step in range(40)]


def test_loss_adds_the_kl_over_the_training_set_size():
    method = prepare("method=ibnn").method
    method.begin_step(Clock(step=1, progress=1 / 3, batch_size=3))
    loss = method(torch.randn(3, 1), torch.randn(3, 1), torch.arange(3))
    assert (loss.objective - loss.nll).item() == pytest.approx(0.5 * method.posterior.kl().item() / 20, rel=1e-5)


def test_schedules():
    assert [rate_factor(p) for p in (0, 0.5, 0.7, 0.9, 1)] == pytest.approx([1, 1, 0.505, 0.01, 0.01])
    assert [kl_weight(p) for p in (0, 1 / 3, 2 / 3, 1)] == pytest.approx([0, 0.5, 1, 1])


def test_variational_rate_is_flat_and_proportional_to_the_components():
    method = prepare(
        "recipe=ibnn_vgg16_cifar10", "dataset=digits", "dataset.mean=null", "dataset.std=null", "method.components=4"
    ).method
    optimizer = method.new_optimizer()
    method.update(optimizer, Clock(step=95, progress=0.95, batch_size=1))
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.0005, 0.6])
    assert all(group["nesterov"] and group["momentum"] == 0.9 for group in optimizer.param_groups)


def test_the_entropy_term_is_the_bound_by_torchs_distributions_and_scipys_integral():
    method = prepare("method=ibnn", "method.entropy=3", "model.layers=0", "method.spread=0.05").method
    (layer,) = method.posterior.layers
    components = torch.distributions.Normal(layer.z_mean.double(), torch.nn.functional.softplus(layer.z_rho.double()))
    grid = torch.linspace(0, 2, 20_001, dtype=torch.float64)
    roots = (components.log_prob(grid[:, None, None]) / 2).exp().detach().numpy()
    overlap = trapezoid(roots[:, :, None] * roots[:, None], grid.numpy(), axis=0).prod(-1)
    bound = components.entropy().sum(1).mean().item() - np.log(overlap.mean(1)).mean()
    assert method.posterior.entropy().item() == pytest.approx(bound, abs=1e-4)
    method.begin_step(Clock(step=1, progress=1 / 3, batch_size=3))
    loss = method(torch.randn(3, 1), torch.randn(3, 1), torch.arange(3))
    penalty = method.posterior.kl().item() - 3 * bound
    assert (loss.objective - loss.nll).item() == pytest.approx(0.5 * penalty / 20, rel=1e-4)
