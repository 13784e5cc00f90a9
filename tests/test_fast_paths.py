"""Each quick way gives what the plain way gives, up to rounding or sampling error."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assert_same_run, bnnrun, fitted, interrupt_at, prepare, result_of, train
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.metrics import roc_curve
from torch import nn
from torch.nn import functional as F

from bnnrun import StoConv2d, arithmetic
from bnnrun import fitted as fitted_module
from bnnrun.devices import CPU
from bnnrun.evaluation.detection import flagged_shares
from bnnrun.evaluation.prediction import KnownDraws, Passes, score
from bnnrun.likelihoods import mixture as mixtures
from bnnrun.likelihoods.mixture import Mixture
from bnnrun.nn import implicit
from bnnrun.nn.noise import normal_noise
from bnnrun.nn.optimizers import SGD, AdamW
from bnnrun.nn.pooling import MaxPool
from bnnrun.training import plan


def large_digits(numbers=False):
    digits = load_digits()
    x = (digits.images[:700].repeat(2, 1).repeat(2, 2) * 15).astype(np.uint8)
    np.savez("x.npz", x_train=x, y_train=digits.target[:700] + 0.5 if numbers else digits.target[:700])
    return ["dataset=arrays", "dataset.path=x.npz", "model=cnn", "trainer.folds=1", "trainer.draws=4"]


def pretend_bf16(monkeypatch, native):
    for module in (plan, fitted_module):
        monkeypatch.setattr(module, "has_native_bf16", lambda device: native)


def test_precision_follows_the_hardware_the_network_and_the_target(monkeypatch):
    def chosen(*settings):
        return prepare(*settings).config.trainer.precision

    pretend_bf16(monkeypatch, True)
    assert chosen(*large_digits()) == chosen(*large_digits(), "model=mlp") == "bf16"
    assert {chosen("dataset=digits"), chosen(*large_digits(numbers=True)), chosen()} == {"fp32"}
    pretend_bf16(monkeypatch, False)
    assert chosen(*large_digits()) == "fp32"


def test_a_run_resumes_in_its_own_precision(monkeypatch):
    settings = [*large_digits(), "trainer.max_steps=4", "dataset.limit=64"]
    pretend_bf16(monkeypatch, False)
    stopped, whole = interrupt_at(2, *settings), train(*settings)
    pretend_bf16(monkeypatch, True)
    assert bnnrun("resume", stopped) == 0
    assert_same_run(stopped, whole)
    assert (
        json.loads((stopped / "config.json").read_text())["trainer"]["precision"]
        == result_of(whole)["precision"]
        == "fp32"
    )


@pytest.mark.skipif(not arithmetic.has_native_bf16(CPU), reason="bf16 is slow here")
def test_bf16_predicts_as_float32_does():
    model, data = fitted(*large_digits(), "trainer.epochs=3")
    half = score(model, data.test)["log_probs"].exp()
    full = score(replace(model, config=model.config.with_trainer(precision="fp32")), data.test)["log_probs"].exp()
    assert 0 < (half - full).abs().max() < 0.05 and (half - full).abs().mean() < 0.002
    for size in (1, 1000):
        torch.testing.assert_close(
            score(model, data.test.select(slice(9)), Passes(batch_size=size))["log_probs"].exp(),
            half[:9],
            atol=1e-3,
            rtol=0,
        )


def test_threads_follow_the_work_and_every_setting_is_put_back():
    before, x = torch.get_num_threads(), torch.randn(300, 300)
    torch.set_num_threads(2)
    route = torch.backends.mkldnn.matmul.fp32_precision
    for work, asked, threads in ((1e5, None, 1), (1e9, None, 2), (1e5, 3, 3)):
        with arithmetic.computing(CPU, work, asked):
            assert torch.get_num_threads() == threads
            torch.testing.assert_close((x @ x).double(), x.double() @ x.double(), atol=1e-3, rtol=0)
        assert (torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision) == (2, route)
    torch.set_num_threads(before)


def test_held_out_rows_take_one_pass(monkeypatch):
    known = KnownDraws()
    model, data = fitted("trainer.max_steps=5", "trainer.draws=4", known=known)
    again = score(model.only(0), data.held[0])
    monkeypatch.setattr(type(model.copies[0]), "draws", None)
    torch.testing.assert_close(score(model.only(0), data.held[0], Passes(known=known)), again)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("side", [2, 5])
def test_a_convolution_is_the_same_folded_dense_or_plain(groups, side):
    network = implicit.ImplicitNetwork(nn.Conv2d(4, 6, 3, padding=1, groups=groups), 2, 0.3, 0.5).double()
    layer, x = network.network, torch.randn(40, 4, side, side, dtype=torch.float64, requires_grad=True)
    z = torch.randn(1, 5, dtype=torch.float64, requires_grad=True)
    plain = F.conv2d(x * z[:, :4, None, None], layer.weight, layer.bias * z[0, 4], padding=1, groups=groups)
    weights = torch.randn_like(plain)
    assert isinstance(layer, StoConv2d)
    for out in (network(x, z), network(x, z.expand(40, -1))):
        torch.testing.assert_close(out, plain)
        gradients = (torch.autograd.grad(own, (x, z, layer.weight), weights, retain_graph=True) for own in (out, plain))
        torch.testing.assert_close(*gradients)


def test_noise_that_is_drawn_by_rounds_has_the_plain_draws_values_and_gradients(monkeypatch):
    network = implicit.ImplicitNetwork(nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2, bias=False)), 4, 0.3, 0.5)
    component, noise = (torch.arange(12) + 3) % 4, torch.randn(12, 8)
    parts = iter(noise.split(network.widths, dim=1))
    monkeypatch.setattr(implicit, "FEWEST_DRAWN_APART", 0)
    monkeypatch.setattr(implicit, "normal_noise", lambda shape, like: next(parts).reshape(shape))
    quick, plain = torch.cat(network.draw_in_turn(component), dim=1), network.draw_z(component, noise)
    posterior = [own for layer in network.layers for own in (layer.z_mean, layer.z_rho)]
    torch.testing.assert_close(quick, plain)
    torch.testing.assert_close(*(torch.autograd.grad(z.square().sum(), posterior) for z in (quick, plain)))


def test_pooled_noise_is_normal_and_fresh_at_each_place():
    draws = torch.stack([normal_noise((10_000,), torch.empty(0)) for _ in range(400)])
    assert abs(draws.mean()) < 0.003 and draws.std(0).mean().item() == pytest.approx(1, abs=0.005)
    assert draws.mean(0).std().item() == pytest.approx(400**-0.5, rel=0.05)
    assert (draws.corrcoef() - torch.eye(400)).abs().quantile(0.999) < 0.04


def test_pooling_and_the_roc_curve_are_the_libraries_own():
    for side in (8, 9):
        assert torch.equal(MaxPool()(x := torch.randn(2, 3, side, 12)), F.max_pool2d(x, 2, ceil_mode=True))
        assert torch.equal(MaxPool(rounds_up=False)(x[..., :11]), F.max_pool2d(x[..., :11], 2, ceil_mode=side < 4))
    scores = np.random.default_rng(0).integers(9, size=50)
    expected = roc_curve(np.arange(50) < 20, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(flagged_shares(scores[:20], scores[20:]), expected, atol=1e-12)


@pytest.mark.parametrize(("ours", "theirs"), [(AdamW, torch.optim.AdamW), (SGD, torch.optim.SGD)])
def test_the_optimizers_step_as_torchs_do(ours, theirs):
    weights = [torch.ones(3, requires_grad=True) for _ in range(2)]
    for weight, kind in zip(weights, (ours, theirs), strict=True):
        optimizer = kind([weight], lr=0.1, weight_decay=0.1, fused=True)
        for _ in range(3):
            (weight * torch.arange(3)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert torch.equal(*weights)


@pytest.mark.parametrize("probability", [1e-12, 1e-5, 0.025, 0.5, 0.9])
def test_quantiles_agree_with_a_root_finder_however_far_apart_the_components_are(probability):
    means = 1e6 + torch.randn(7, 40, dtype=torch.float64) * torch.logspace(-2, 2, 40)
    stds = torch.randn(7, 40, dtype=torch.float64).exp()
    expected = [
        brentq(lambda x, m, s: norm.cdf(x, m, s).mean() - probability, 9e5, 11e5, own)
        for own in zip(means.T.numpy(), stds.T.numpy(), strict=True)
    ]
    mixture = Mixture(means, stds)
    errors = (mixture.quantile(probability) - torch.tensor(expected, dtype=torch.float64)) / torch.add(
        *mixture.variances()
    ).sqrt()
    assert errors.abs().max() < 1e-4


def test_a_quantile_between_two_far_modes_holds_its_share():
    mixture = Mixture(torch.randn(4, 20_000).double(), 0.01 + 0.09 * torch.rand(4, 20_000).double())
    assert (mixture.cdf(mixture.quantile(0.25)[:, None]) - 0.25).abs().max() < 1e-3


def test_the_crps_of_many_draws_is_that_of_all_their_pairs(monkeypatch):
    mixture = Mixture(torch.randn(256, 200).double(), torch.rand(256, 200).double() + 0.5)
    sampled = mixture.crps(y := torch.randn(200, 1).double())
    monkeypatch.setattr(mixtures, "MOST_FULLY_PAIRED", 256)
    assert sampled.mean().item() == pytest.approx(mixture.crps(y).mean().item(), rel=0.002)


def test_a_command_imports_nothing_slow_that_it_does_not_need():
    slow = "{'torch._dynamo', 'sklearn', 'torchvision'}"
    commands = "main(['train', 'trainer.max_steps=2', 'trainer.draws=2']), main(['ood'])"
    program = (
        f"import sys; from bnnrun.cli import main; assert ({commands}) == (0, 0); assert not {slow} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
