import pytest
import torch
from helpers import assert_identical, prepare, refused, train, weights_of
from torch.distributions import Normal, kl_divergence

from bnnrun.methods.base import Clock
from bnnrun.nn.surgery import batch_norms


def test_vi_sums_the_kl_over_the_weights():
    method = prepare("method=vi", "method.prior_std=0.7", "method.beta=1").method
    pairs = method.posterior.pairs()
    for _, log_sigma in pairs:
        log_sigma.data.normal_(-2, 0.5)
    expected = sum(kl_divergence(Normal(mean, log_sigma.exp()), Normal(0.0, 0.7)).sum() for mean, log_sigma in pairs)
    method.begin_step(Clock(step=9, progress=0.9, batch_size=3))
    loss = method(torch.randn(3, 1), torch.randn(3, 1), torch.arange(3))
    assert (loss.objective - loss.nll).item() == pytest.approx(expected.item() / 20, rel=1e-4)


def test_an_ensembles_first_member_is_the_plain_network():
    settings = ["dataset=digits", "trainer.epochs=1", "method.clip=0.1"]
    plain = weights_of(train("method=sgd", *settings))[0]
    members = weights_of(train("method=ensemble", *settings, name="five"))[0]
    assert_identical(members["members.0.1.weight"], plain["network.1.weight"])
    assert not torch.allclose(members["members.1.1.weight"], plain["network.1.weight"])


def test_only_dropout_is_random_in_prediction():
    setup = prepare("method=dropout", "model=cnn", "dataset=digits")
    with setup.model.evaluating():
        draws = setup.method.draws(torch.ones(2, 1, 8, 8), range(2))
        assert not any(norm.training for norm in batch_norms(setup.method))
    torch.testing.assert_close(draws[:, 0], draws[:, 1])
    assert not torch.allclose(draws[0], draws[1])


def test_dropout_refuses_a_network_without_dropout(capsys):
    assert "model.dropout" in refused(capsys, "train", "method=dropout", "model.dropout=0")
