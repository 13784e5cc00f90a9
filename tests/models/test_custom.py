from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bnnrun, each_method, fitted, prepare, refused, result_of, train

from bnnrun import load
from bnnrun.evaluation.prediction import Passes, all_draws

NETWORK = """
import torch
from torch import nn

open("executed", "w").close()


class Net(nn.Module):
    def __init__(self, input_shape, outputs, dropout=0.0):
        super().__init__()
        self.conv = nn.Conv2d(input_shape[0], 4, 3, padding=1)
        self.rows = nn.GRU(32, 8, batch_first=True)
        self.bypassed = nn.Linear(64, 64)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(64 + 256, outputs)

    def forward(self, x):
        x = self.conv(x).relu().reshape(len(x), -1)
        rows = self.rows(x.view(len(x), 8, 32))[0].flatten(1) @ self.bypassed.weight
        return self.head(self.drop(torch.cat([x, rows], dim=1)))
"""
SETTINGS = ["model=custom", "model.source=net.py:Net", "dataset=digits", "trainer.draws=4"]


@pytest.fixture(autouse=True)
def source():
    Path("net.py").write_text(NETWORK)


@pytest.mark.parametrize("method", each_method(always=("bgd", "ibnn", "dropout", "laplace")))
def test_it_learns_under_every_method(method):
    assert result_of(train(f"method={method}", *SETTINGS, "trainer.epochs=3"))["test"]["accuracy"] > 0.75


def test_layers_that_ibnn_cannot_cover_are_named():
    uncovered = prepare("method=ibnn", *SETTINGS).method.uncovered()
    assert [name.split()[0] for name in uncovered] == ["1.rows", "1.bypassed"]


def test_loading_needs_trust_and_only_the_run_folder(capsys):
    run = train(*SETTINGS, "trainer.max_steps=2")
    Path("net.py").unlink()
    Path("executed").unlink()
    for command in (["test"], ["ood"], ["prune"], ["resume"], ["predict", run, "x.npy"]):
        assert "--trust-code" in refused(capsys, *command)
    assert bnnrun("report") == 0 and not Path("executed").exists()
    assert bnnrun("test", "--trust-code") == 0
    assert result_of(run / "digits")["test"] == result_of(run)["test"]
    (run / "custom_model.copy.py").write_text("")
    assert "has changed" in refused(capsys, "test", "--trust-code")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def Nets(shape, outputs): pass", "Did you mean Nets?"),
        ("def Net(shape, outputs):\n    return 1 / 0", "net.py, line 2: ZeroDivisionError"),
        ("def Net(", "SyntaxError"),
        ("from torch import nn\ndef Net(shape, outputs): return nn.Linear(8, outputs)", "(3, 10) is needed"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(code, cause, capsys):
    Path("net.py").write_text(code)
    assert cause in refused(capsys, "train", *SETTINGS)


ODD_NETWORKS = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Base(nn.Module):
    def __init__(self, input_shape, outputs, dropout=0.0):
        super().__init__()
        self.drop, self.head = nn.Dropout(dropout), nn.Linear(64, outputs)
        self.rnn, self.table = nn.LSTM(8, 64), nn.Embedding(50, 16)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
        self.wide, self.normed = nn.Conv1d(8, 8, 3, padding=1), nn.utils.spectral_norm(nn.Linear(64, 64))


def network(forward):
    return type("Net", (Base,), {"forward": forward})


Encoder = network(lambda self, x: self.head(self.encoder(x[:, 0]).flatten(1)))
TimeFirst = network(lambda self, x: self.head(self.drop(self.rnn(x[:, 0].transpose(0, 1))[0])[-1]))
MixesRows = network(lambda self, x: self.head(self.drop(self.rnn(x[:, 0])[0])[:, -1]))
UnusedDropout = network(lambda self, x: self.head(x.flatten(1)))
Wide = network(lambda self, x: self.head(checkpoint(self.wide, x[:, 0], use_reentrant=False).flatten(1)))
Spectral = network(lambda self, x: self.head(self.normed(x.flatten(1)).relu()))
Auxiliary = network(lambda self, x: (self.head(x.flatten(1)), x) if self.training else self.head(x.flatten(1)))
Tokens = network(lambda self, x: self.head(self.table(x).flatten(1)))
CastTokens = network(lambda self, x: self.head(self.table(x.long()).flatten(1)))
"""


def odd(name, method):
    Path("odd.py").write_text(ODD_NETWORKS)
    return ["model=custom", f"model.source=odd.py:{name}", f"method={method}", "trainer.draws=4"]


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("Encoder", "dropout"),
        ("TimeFirst", "dropout"),
        ("Wide", "ibnn"),
        ("Wide", "bgd"),
        ("Spectral", "ibnn"),
        ("Spectral", "vi"),
        ("Auxiliary", "ibnn"),
    ],
)
def test_draws_differ_and_the_batch_size_changes_nothing(name, method):
    model, data = fitted(*odd(name, method), "dataset=digits", "trainer.max_steps=5", "dataset.limit=100")
    whole, in_threes = (all_draws(model, data.test.sample(7), Passes(batch_size=size)) for size in (64, 3))
    torch.testing.assert_close(whole, in_threes, atol=1e-4, rtol=1e-4)
    assert whole.std(1).mean() > 1e-3
    assert name != "Wide" or not any("wide" in layer for layer in model.copies[0].uncovered())


def test_a_network_whose_draws_agree_or_whose_rows_mix_is_told_so(capsys):
    run = train(*odd("UnusedDropout", "dropout"), "dataset=digits", "trainer.max_steps=2", "dataset.limit=100")
    assert any("All draws of dropout agree" in warning for warning in result_of(run)["warnings"])
    assert "other rows of its batch" in refused(capsys, "train", *odd("MixesRows", "sgd"), "dataset=digits")


@pytest.mark.parametrize("name", ["Tokens", "CastTokens"])
def test_token_ids_can_pass_untouched_and_the_error_says_how(name, capsys):
    x = np.random.default_rng(0).integers(50, size=(600, 4))
    np.savez("tokens.npz", x_train=x, y_train=x[:, 0] % 2)
    settings = [*odd(name, "ibnn"), "dataset=arrays", "dataset.path=tokens.npz", "trainer.folds=1"]
    assert "dataset.standardize=false" in refused(capsys, "train", *settings)
    run = train(*settings, "dataset.standardize=false", "trainer.max_steps=300", "method.lr=0.02")
    assert result_of(run)["test"]["accuracy"] > 0.9
    np.save("new.npy", x)
    assert bnnrun("ood", run, "--trust-code", "--against", "new.npy") == 0
    assert (load(run, trust_code=True).predict("new.npy")["prediction"] == x[:, 0] % 2).mean() > 0.9
