from pathlib import Path

import pytest
from helpers import METHODS, bnnrun, prepare, refused, result_of, train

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


@pytest.mark.parametrize("method", METHODS)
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
        ("from torch import nn\ndef Net(shape, outputs): return nn.Linear(8, outputs)", "(7, 10) is needed"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(code, cause, capsys):
    Path("net.py").write_text(code)
    assert cause in refused(capsys, "train", *SETTINGS)
