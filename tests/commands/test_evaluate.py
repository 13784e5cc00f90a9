import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import bnnrun, checkpoint_of, refused, result_of, train
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from bnnrun.runs.folder import RunFolder


@pytest.fixture
def run(digits_run):
    return Path(shutil.copytree(digits_run, "experiments/copy"))


def test_test_repeats_the_training_result_on_the_latest_run(run, capsys):
    assert bnnrun("test") == 0
    assert str(run) in capsys.readouterr().out
    assert result_of(run / "digits")["test"] == pytest.approx(result_of(run)["test"])


def test_predictions_are_what_the_metrics_came_from(run):
    assert bnnrun("test", run, "-n", 5, "-b", 100) == 0
    result = result_of(run / "digits")
    truth = load_digits().target[np.load(run / "digits/rows.npy")]
    assert result["draws"] == 20
    assert result["test"]["nll"] == pytest.approx(log_loss(truth, np.load(run / "digits/predictions.npy")))


@pytest.mark.parametrize(
    ("command", "subfolder", "file"),
    [("test", "digits", "predictions.npy"), ("ood", "ood", "gaussian.csv"), ("prune", "prune", "result.csv")],
)
def test_a_sample_does_not_cost_the_measurement_of_all_examples(run, command, subfolder, file):
    assert bnnrun(command, run, "-n", 1, "--limit", 1000) == 0  # more than there are
    whole = {name: (run / subfolder / name).read_bytes() for name in ("result.json", file)}
    for limit in (20, 10):
        assert bnnrun(command, run, "-n", 1, "--limit", limit) == 0
    assert result_of(run / subfolder)["request"]["limit"] == 10
    assert {name: (run / subfolder / "whole" / name).read_bytes() for name in whole} == whole
    RunFolder(run).clear()
    assert not (run / subfolder).exists()


def test_parts_that_ood_carries_over_from_a_sample_do_not_replace_those_of_all_examples(run, capsys):
    np.save("noise.npy", np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8))
    parts, sample = ["--corruptions", "--against", "noise.npy"], ["--limit", 20]
    assert bnnrun("ood", run, "-n", 1, *parts) == 0
    whole, table = result_of(run / "ood"), (run / "ood/corruptions.csv").read_bytes()
    for options in (parts + sample, [], sample):
        assert bnnrun("ood", run, "-n", 1, *options) == 0
    assert result_of(run / "ood/whole") | {"request": None} == whole | {"request": None}
    assert (run / "ood/whole/corruptions.csv").read_bytes() == table
    assert bnnrun("report") == 0 and "on a sample of 20 test examples" in capsys.readouterr().out


def test_the_report_keeps_to_the_test_of_all_examples(run):
    assert bnnrun("test", run, "-n", 5) == bnnrun("test", run, "--limit", 20) == bnnrun("report") == 0
    row = pd.read_csv("experiments/report/summary.csv").iloc[0]
    assert (row["draws_mean"], row["n_mean"]) == (20, result_of(run)["test"]["n"])


def test_noise_sweeps(run):
    assert bnnrun("ood", run) == 0
    for name, last in (("gaussian", 1.0), ("salt_pepper", 0.5)):
        sweep = pd.read_csv(run / f"ood/{name}.csv")
        assert sweep["level"].tolist() == pytest.approx(np.linspace(0, last, 11))
        assert sweep["accuracy"][0] == pytest.approx(result_of(run)["test"]["accuracy"])
        assert sweep["accuracy"][10] < 0.25
        assert sweep["total_mean"][10] > 2 * sweep["total_mean"][0]
        assert sweep["epistemic_mean"][10] > 2 * sweep["epistemic_mean"][0]
    assert bnnrun("test", run) == 0
    assert sweep["total_mean"][0] == pytest.approx(entropy(np.load(run / "digits/predictions.npy"), axis=1).mean())


def test_extrapolation_is_detected_on_x3():
    folder = train("trainer.epochs=10", "trainer.draws=32")
    assert bnnrun("ood", folder) == 0
    assert result_of(folder / "ood")["detection"]["extrapolation"]["epistemic"]["auroc"] > 0.9


def test_missing_runs_and_bad_options(capsys):
    assert "no run under experiments" in refused(capsys, "test")
    assert "no run at nowhere" in refused(capsys, "ood", "nowhere")
    assert "whole number" in refused(capsys, "test", "-n", "0")


@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "foreign"])
def test_a_damaged_checkpoint_is_refused(run, damage, capsys):
    path = run / "checkpoint.pt"
    data = bytearray(path.read_bytes())
    if damage == "foreign":
        torch.save({"weights": torch.ones(1)}, path)
    else:
        data[len(data) // 2] ^= 1
        path.write_bytes({"cut": data[:-100], "flip": data, "empty": b""}[damage])
    assert "damaged" in refused(capsys, "test", run)


class MakesAFile:
    def __reduce__(self):
        return (open, ("executed", "w"))


def test_a_checkpoint_cannot_run_code(run, capsys):
    torch.save(checkpoint_of(run) | {"calibration": MakesAFile()}, run / "checkpoint.pt")
    assert "damaged" in refused(capsys, "test", run)
    assert not Path("executed").exists()


@pytest.mark.parametrize("change", [{"name": "planted"}, {"name": "..cli"}, {"_target_": "planted.run"}])
def test_a_config_cannot_name_code(run, change, capsys, monkeypatch):
    Path("planted.py").write_text("open('executed', 'w')")
    monkeypatch.syspath_prepend(".")
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"model": config["model"] | change}))
    assert "unknown" in refused(capsys, "test", run)
    assert not Path("executed").exists()
