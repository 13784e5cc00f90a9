"""Runs a suite of tables through `bnnrun train` and `bnnrun predict`, beside CatBoost's defaults.

python scripts/results/suite.py DATA [TABLE ...] [--shuffle N] [--set KEY=VALUE ...]

DATA holds suite/NAME.csv and suite/suite.json, which gives each table's target, task and any settings. Each table is
shuffled and cut to 16,000 rows, of which the first three quarters train. It needs `pip install catboost` until
CatBoost's figures are in the file that --kept names.
"""

import argparse
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MOST_ROWS = 16_000
COMPARED = ["RMSE", "interval score", "log loss", "CPU seconds"]
Figures = dict[str, float]


@dataclass(frozen=True)
class Task:
    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    is_number: bool
    settings: list[str]

    @property
    def key(self) -> str:
        """Kept figures serve the very same rows alone."""
        rows = self.train.to_csv(index=False) + self.test.to_csv(index=False)
        return f"{self.name} {self.target} {hashlib.sha256(rows.encode()).hexdigest()[:16]}"


def read_task(data: Path, name: str, entry: dict[str, Any], shuffle: int) -> Task:
    frame = pd.read_csv(data / f"suite/{name}.csv").sample(frac=1, random_state=shuffle)[:MOST_ROWS]
    cut = len(frame) * 3 // 4
    is_number = entry["task"] == "regression"
    return Task(name, frame[:cut], frame[cut:], entry["target"], is_number, entry.get("settings", []))


def number_figures(y: np.ndarray, prediction: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Figures:
    outside = (lower - y).clip(min=0) + (y - upper).clip(min=0)
    return {
        "RMSE": float(np.sqrt(np.mean((prediction - y) ** 2))),
        "interval score": float(np.mean(upper - lower + 40 * outside)),
        "coverage": float(np.mean(outside == 0)),
        "lowest bound": float(min(lower.min(), prediction.min())),
    }


def log_loss(y: pd.Series, probabilities: pd.DataFrame) -> float:
    of_truth = probabilities.to_numpy()[np.arange(len(y)), probabilities.columns.get_indexer(y.astype(str))]
    return float(-np.log(of_truth.clip(min=1e-15)).mean())


def catboost_figures(task: Task) -> Figures:
    """1,000 rounds, stopped on a tenth of the rows. The interval is from a second model, scaled on that tenth."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    x = pd.concat([task.train, task.test]).drop(columns=task.target)
    texts = list(x.select_dtypes(exclude="number"))
    x[texts] = x[texts].fillna("").astype(str).astype(object)
    y, cut, end = task.train[task.target].to_numpy(), len(task.train) * 9 // 10, len(task.train)
    started = time.process_time()

    def fitted(kind: Any, **loss: str) -> Any:
        model = kind(cat_features=texts, thread_count=1, verbose=False, allow_writing_files=False, **loss)
        return model.fit(x[:cut], y[:cut], eval_set=(x[cut:end], y[cut:]), early_stopping_rounds=100)

    if task.is_number:
        prediction = fitted(CatBoostRegressor).predict(x[end:])
        mean, variance = fitted(CatBoostRegressor, loss_function="RMSEWithUncertainty").predict(x[cut:]).T
        std, held = np.sqrt(variance), end - cut
        reach = np.quantile(np.abs(y[cut:] - mean[:held]) / std[:held], 0.95) * std[held:]
        truth = task.test[task.target].to_numpy()
        figures = number_figures(truth, prediction, mean[held:] - reach, mean[held:] + reach)
    else:
        model = fitted(CatBoostClassifier)
        probabilities = pd.DataFrame(model.predict_proba(x[end:]), columns=model.classes_.astype(str))
        figures = {"log loss": log_loss(task.test[task.target], probabilities)}
    return figures | {"CPU seconds": time.process_time() - started}


def bnnrun(*words: object) -> float:
    """Returns the CPU seconds of the whole command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command, one_thread = [sys.executable, "-m", "bnnrun", *map(str, words)], os.environ | {"OMP_NUM_THREADS": "1"}
    if (done := subprocess.run(command, env=one_thread, capture_output=True, text=True)).returncode:
        raise RuntimeError(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def bnnrun_figures(task: Task, settings: list[str]) -> Figures:
    """Training never sees the test rows, and learns from all the others."""
    with tempfile.TemporaryDirectory() as name:
        folder, truth = Path(name), task.test[task.target]
        task.train.to_csv(folder / "train.csv", index=False)
        task.test.drop(columns=task.target).to_csv(folder / "new.csv", index=False)
        table = ["dataset=table", f"dataset.path={folder}/train.csv", f"dataset.target={task.target}"]
        own = ["dataset.test_fraction=0", *task.settings, *settings]
        seconds = bnnrun("train", *table, *own, f"out={folder}", "name=run")
        bnnrun("predict", folder / "run", folder / "new.csv", "-o", folder / "out.csv")
        out = pd.read_csv(folder / "out.csv", dtype={"set95": str})
    if task.is_number:
        figures = number_figures(truth.to_numpy(), *out[["prediction", "lower95", "upper95"]].to_numpy().T)
    else:
        probabilities = out.filter(regex="^p_").rename(columns=lambda name: name.removeprefix("p_"))
        covered = [str(own) in names.split("|") for own, names in zip(truth, out["set95"].fillna(""), strict=True)]
        figures = {"log loss": log_loss(truth, probabilities), "coverage": float(np.mean(covered))}
    return figures | {"CPU seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")
    parser.add_argument("--shuffle", type=int, default=1, help="1 is the published one; tune on others")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for bnnrun train")
    parser.add_argument("--kept", type=Path, default=Path("experiments/catboost.json"), help="CatBoost's figures")
    options = parser.parse_args()
    suite = json.loads((options.data / "suite/suite.json").read_bytes())
    tasks = [read_task(options.data, name, suite[name], options.shuffle) for name in options.tables or suite]
    kept = json.loads(options.kept.read_bytes()) if options.kept.exists() else {}
    with ProcessPoolExecutor() as pool:
        due = [task for task in tasks if task.key not in kept]
        kept |= {task.key: figures for task, figures in zip(due, pool.map(catboost_figures, due), strict=True)}
        options.kept.parent.mkdir(parents=True, exist_ok=True)
        options.kept.write_text(json.dumps(kept, indent=2))
        names = [task.name for task in tasks]
        ours = pd.DataFrame(pool.map(bnnrun_figures, tasks, [options.set] * len(tasks)), index=names)
    theirs = pd.DataFrame([kept[task.key] for task in tasks], index=names)
    ratios = (ours / theirs).filter(COMPARED)
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    for title, frame in (("bnnrun", ours), ("CatBoost", theirs), ("bnnrun / CatBoost", ratios)):
        print(f"{title}\n{frame.to_string(na_rep='', float_format='{:.4g}'.format)}\n")


if __name__ == "__main__":
    main()
