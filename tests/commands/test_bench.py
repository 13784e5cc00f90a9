"""What a researcher does: a method of their own, saved configs, whole sweeps, and output for a paper."""

import json
import pickle
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import assert_same_run, bnnrun, houses, refused, result_of, table_settings, train

from bnnrun import load

EXAMPLE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/experiments.md").read_text("utf-8"), re.S
)[0]
OWN = ("method=custom", "method.source=noisy.py:NoisyInputs")


def test_the_documented_method_is_swept_tested_and_reported(capsys):
    Path("noisy.py").write_text(EXAMPLE)
    sweep = ("dataset=digits", "trainer.epochs=4", "trainer.draws=4", "out=sweep", "device=cpu")
    assert len(EXAMPLE.splitlines()) < 40
    assert bnnrun("train", "-m", *OWN, "+method.std=0.1,3", "seed=1,2", *sweep) == 0
    Path("noisy.py").unlink()
    assert bnnrun("test", "sweep") == 1 and "--trust-code" in capsys.readouterr().err
    assert bnnrun("test", "sweep", "--trust-code") == bnnrun("report", "sweep", "-o", "out") == 0
    summary = pd.read_csv("out/summary.csv").set_index("method.std")
    assert summary["runs"].tolist() == [2, 2] and summary["picked"].to_dict() == {0.1: True, 3: False}
    assert (
        summary["accuracy_mean"][0.1] > 0.9 and summary["epistemic_mean_mean"][3] > summary["epistemic_mean_mean"][0.1]
    )
    assert "NoisyInputs" in Path("out/summary.tex").read_text()

    Path("noisy.py").write_text(EXAMPLE)
    train(*OWN, *sweep, out="sweep")
    assert bnnrun("report", "sweep", "-o", "out") == 0 and "std=3" in Path("out/summary.tex").read_text()
    Path("noisy.py").unlink()

    run = next(Path("sweep").glob("custom*"))
    assert pickle.loads(pickle.dumps(load(run, trust_code=True))).classes == list(range(10))
    assert "--trust-code" in refused(capsys, "train", run / "config.json")
    assert_same_run(run, train(run / "config.json", "--trust-code"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("std=", "spread=", "unknown key method.std"),
        ("x.shape[1:]", "x.shape", "one network for all rows"),
        ("self.likelihood", "self.likelyhood", "noisy.py, line"),
    ],
)
def test_a_faulty_method_is_refused_before_a_folder_is_made(old, new, message, capsys):
    Path("noisy.py").write_text(EXAMPLE.replace(old, new))
    assert message in refused(capsys, "train", *OWN, "+method.std=0.1", "dataset=digits")
    assert not Path("experiments").exists()


def test_a_saved_config_repeats_a_run_or_varies_it(capsys):
    settings = table_settings(houses(80).rename(columns={"price": "${price}"}), r"\${price}")
    first = train(*settings, "method=sgd", "trainer.folds=2", "trainer.budget=10")
    shutil.copy(first / "config.json", "kept.json")
    assert_same_run(first, train("kept.json", name="again"))
    assert bnnrun("train", first / "config.json", "-m", "seed=1,2", "method.lr=0.5", "out=more") == 0
    stored = [json.loads(path.read_text()) for path in sorted(Path("more").glob("*/config.json"))]
    assert [(own["seed"], own["method"]["lr"]) for own in stored] == [(1, 0.5), (2, 0.5)]
    assert result_of(train("kept.json", "dataset.target=district", name="other"))["task"] == "classification"
    assert "has its method already" in refused(capsys, "train", "kept.json", "method=vi")
    assert "Did you mean lr?" in refused(capsys, "train", "kept.json", "method.lrr=1")
    assert "missing" in refused(capsys, "train", "absent.json")


@pytest.mark.parametrize("command", ["test", "ood", "prune"])
def test_a_folder_of_runs_is_measured_once_and_a_failure_stops_no_other(command, digits_run, capsys):
    for name in ("a", "b", "deep/c"):
        shutil.copytree(digits_run, Path("sweep", name))
    Path("sweep/a/checkpoint.pt").write_bytes(b"torn")

    def measured(*options):
        capsys.readouterr()
        status = bnnrun(command, "sweep", "-n", 1, "--limit", 8, *options)
        return status, re.findall(r"Written to sweep/(\S+)/", capsys.readouterr().out)

    assert measured() == (1, ["b", "deep/c"])
    shutil.copy(digits_run / "checkpoint.pt", "sweep/a")
    assert measured() == (0, ["a"]) and measured() == (0, [])
    assert command != "test" or measured("--again") == measured("--limit", 9) == (0, ["a", "b", "deep/c"])
    assert result_of(Path("sweep/b", "digits" if command == "test" else command))["status"] == "finished"
