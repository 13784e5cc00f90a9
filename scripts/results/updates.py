"""Updates on California housing, beside a run on all their rows. `bgd` has lost its earlier files each time.

python scripts/results/updates.py DATA

DATA holds suite/california.csv.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import pandas as pd

import bnnrun
from bnnrun.cli import main

TARGET = "median_house_value"


def measured(name: str, rows: pd.DataFrame, method: str, fresh: pd.DataFrame, start: str | None = None) -> None:
    rows.to_csv(file := Path(f"{name}.csv"), index=False)
    training = ["train", "dataset=table", f"dataset.path={file}", f"dataset.target={TARGET}", f"method={method}"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main([*(["update", start, str(file)] if start else training), f"name={name}"]) == 0
    if method == "bgd":
        file.unlink()
    found = bnnrun.load(name).predict(fresh)
    rmse = ((found["prediction"] - fresh[TARGET]) ** 2).mean() ** 0.5
    covered = fresh[TARGET].between(found["lower95"], found["upper95"]).mean()
    print(f"{method:5} {name:10} RMSE {rmse:,.0f}, 95% covers {covered:.3f}", flush=True)


if __name__ == "__main__":
    table = pd.read_csv(Path(sys.argv[1], "suite/california.csv")).sample(frac=1, random_state=11)
    for method in ("ibnn", "bgd"):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            measured("first", table[:300], method, table[-5000:])
            measured("updated", table[300:3300], method, table[-5000:], "first")
            measured("all", table[:3300], method, table[-5000:])
            for step in range(1, 6):
                earlier = f"step{step - 1}" if step > 1 else "first"
                measured(f"step{step}", table[600 * step - 300 : 600 * step + 300], method, table[-5000:], earlier)
