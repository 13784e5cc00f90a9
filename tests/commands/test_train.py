import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import bnnrun, refused, result_of, train, weights_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

QUICK = ["trainer.max_steps=3", "trainer.draws=2"]


def test_run_folder_and_closing_summary(capsys):
    assert bnnrun("train", "dataset=digits", "trainer.epochs=2", "trainer.tensorboard=true") == 0
    (folder,) = Path("experiments").glob("bgd-mlp-digits-seed0-*")
    written = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    assert written >= {
        "checkpoint.pt",
        "config.json",
        "train.log",
        "plots/learning_curves.png",
        "plots/reliability.png",
    }
    result, history = result_of(folder), pd.read_csv(folder / "history.csv")
    assert (result["format"], result["status"], result["task"], result["steps"]) == (
        2,
        "finished",
        "classification",
        82,
    )
    assert result["test"]["accuracy"] > 0.6
    assert history["step"].tolist() == [41, 82]
    logged = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train_nll")
    assert [event.value for event in logged] == pytest.approx(history["train_nll"].tolist())
    assert f"bnnrun ood {folder}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("trainer.epocs=1", "Did you mean epochs?"),
        ("+trainer.epocs=1", "Did you mean epochs?"),
        ("+sed=1", "Did you mean seed?"),
        ("method=ibn", "Did you mean ibnn?"),
        ("recipe=typo", "unknown recipe"),
        ("recipe=ibnn_vgg16_cifar10 method=bgd", "is not for method=bgd"),
        ("method.components=3", "unknown key method.components"),
        ("method.eta=nan", "finite"),
        ("method.sigma0=-1", "greater than 0"),
        ("trainer.epochs=0", "trainer.epochs=0"),
        ("trainer.epochs=many", "integer"),
        ("dataset.val_fraction=1", "less than 1"),
        ("dataset.val_fraction=0.99", "left for training"),
        ("model=cnn dataset=x3-regression", "needs images"),
        ("model=cnn dataset=digits trainer.batch_size=1", "BatchNorm"),
        ("model=wrn28x10 model.depth=27", "6n + 4"),
        ("dataset=digits method.paired=false", "method.estimator=weights"),
        ("dataset=digits likelihood.noise=output", "likelihood.noise does nothing"),
        ("dataset=digits likelihood=gaussian", "is for a number"),
        ("likelihood=categorical", "needs a dataset with classes"),
        ("trainer.patience=3", "needs trainer.keep_best"),
        ("dataset=digits dataset.stream=split trainer.folds=2", "no folds"),
        ("device=cuda", "no CUDA GPU"),
        ("device=gpu", "device=gpu"),
        ("seed=1,2", "Add -m"),
        ("seed=(", "cannot read"),
        ("seed=${nothing}", "nothing"),
        ("epochs", "KEY=VALUE"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_written(setting, cause, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cause in refused(capsys, "train", *setting.split())
    assert not list(Path().iterdir())


def test_divergence_fails_the_run_and_keeps_the_last_good_checkpoint(capsys):
    assert bnnrun("train", "name=run", "method.guard=null", "method.eta=1e4") == 1
    assert "diverged" in capsys.readouterr().err
    result = result_of("experiments/run")
    assert result["status"] == "failed" and "diverged" in result["error"]
    assert all(value.isfinite().all() for value in weights_of("experiments/run")[0].values())


def test_a_finished_run_is_left_alone(capsys):
    folder = train(*QUICK)
    written = (folder / "checkpoint.pt").stat().st_mtime_ns
    train(*QUICK, "trainer.log_every=7", "dataset.root=elsewhere")
    assert "already complete" in capsys.readouterr().out
    assert "seed (0 there, 1 here)" in refused(capsys, "train", "name=run", "seed=1", *QUICK)
    assert (folder / "checkpoint.pt").stat().st_mtime_ns == written


def test_reset_removes_only_what_bnnrun_wrote(monkeypatch):
    folder = train(*QUICK)
    assert bnnrun("test", folder) == bnnrun("ood", folder) == 0
    mine = [folder / "notes.txt", folder / "plots/mine.png", folder / "ood/mine.csv"]
    for path in mine:
        path.write_text("mine")
    train(*QUICK, "seed=1", "reset=true")
    assert all(path.read_text() == "mine" for path in mine)
    assert not (folder / "x3-regression").exists()
    assert list((folder / "ood").iterdir()) == [folder / "ood/mine.csv"]
    assert '"reset"' not in (folder / "config.json").read_text()

    written = (folder / "checkpoint.pt").stat().st_mtime_ns
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    train(*QUICK, "seed=1", "reset=true")
    assert (folder / "checkpoint.pt").stat().st_mtime_ns == written


@pytest.mark.parametrize("file", ["config.json", "result.json"])
def test_a_folder_with_other_peoples_files_is_refused(file, capsys):
    Path("mine").mkdir()
    Path("mine", file).write_text("{}")
    assert file in refused(capsys, "train", "out=.", "name=mine", "reset=true")
    assert Path("mine", file).read_text() == "{}"


def test_help_imports_nothing_heavy():
    code = "import sys; from bnnrun.cli import main; main([]); print({'torch', 'hydra', 'numpy'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "usage: bnnrun" in output and output.endswith("set()\n")
