"""Checks what default runs claim against rows that they never saw, through `bnnrun train` and `bnnrun predict`.

python scripts/results/coverage.py DATA [CHECK ...] [--seed N]

DATA holds suite/NAME.csv with suite/suite.json, which gives each table's target, and tables/parkinsons.csv.
For the check `photos` it also holds photos/, with 100 or more images in each class's folder, and foreign/.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

NUMBERS = ("california", "ames", "insurance", "abalone", "cpu")
CLASSES = ("adult", "churn", "credit", "phoneme", "mammography", "jobs")
FRESH_ROWS = 3000
LEVELS = (80, 90, 95)

Row = dict[str, Any]
Job = tuple[str, Callable[[], Row]]


def train_and_predict(folder: Path, settings: list[str], new: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    levels = [str(level / 100) for level in LEVELS]
    for words in (
        ["train", f"out={folder}", "name=run", *settings],
        ["predict", folder / "run", new, "-o", folder / "out.csv", "--level", *levels],
    ):
        command, one_thread = [sys.executable, "-m", "bnnrun", *words], os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, env=one_thread, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    texts = dict.fromkeys(["unfamiliar_reason", *(f"set{level}" for level in LEVELS)], str)
    return json.loads((folder / "run/result.json").read_bytes()), pd.read_csv(
        folder / "out.csv", dtype=texts, keep_default_na=False
    )


def measure(train: pd.DataFrame, fresh: pd.DataFrame, target: str, *settings: str, far: bool = False) -> Row:
    """With `far`, a row with one column moved by ten standard deviations follows each fresh row."""
    moved = fresh[: len(fresh) * far].astype(dict.fromkeys(fresh.select_dtypes("number"), float))
    varied = [name for name in train.select_dtypes("number") if name != target and train[name].nunique() > 1]
    for position, name in enumerate(varied):
        moved.iloc[position :: len(varied), moved.columns.get_loc(name)] += 10 * train[name].std()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train.to_csv(folder / "train.csv", index=False)
        pd.concat([fresh, moved] if far else [fresh]).to_csv(folder / "new.csv", index=False)
        table = ["dataset=table", f"dataset.path={folder}/train.csv", f"dataset.target={target}"]
        result, out = train_and_predict(folder, [*table, *settings], folder / "new.csv")
    known = out[~out["unfamiliar_reason"].str.startswith("a category")]
    row = {"flagged": known["unfamiliar"][known.index < len(fresh)].mean()}
    row |= {"far flagged": known["unfamiliar"][known.index >= len(fresh)].mean()} if far else {}
    out, truth = out[: len(fresh)], fresh[target].to_numpy()
    if "lower95" in out:
        row |= {
            f"{level}%": ((out[f"lower{level}"] <= truth) & (truth <= out[f"upper{level}"])).mean() for level in LEVELS
        }
        real = np.sqrt(np.mean((out["prediction"] - truth) ** 2))
        return row | {
            "reported RMSE": result["test"]["rmse"],
            "real RMSE": real,
            "95% width": (out["upper95"] - out["lower95"]).mean(),
        }
    for level in LEVELS:
        covered = pd.Series(
            [str(own) in names.split("|") for own, names in zip(truth, out[f"set{level}"], strict=True)]
        )
        row[f"{level}%"] = covered.mean()
    sure = out["confidence"] > 0.99
    row |= {"95%, worst class": covered.groupby(truth).mean().min(), "over 99% sure": sure.sum()}
    return row | {"of those right": (out["prediction"] == truth)[sure].mean()}


@dataclass(frozen=True)
class Checks:
    data: Path
    seed: int

    def sampled(self, name: str, rows: int, *settings: str, far: bool = False) -> Callable[[], Row]:
        frame = pd.read_csv(self.data / f"suite/{name}.csv").sample(frac=1, random_state=self.seed)
        target = json.loads((self.data / "suite/suite.json").read_bytes())[name]["target"]
        return partial(measure, frame[:rows], frame[rows : rows + FRESH_ROWS], target, *settings, far=far)

    def small(self) -> Iterator[Job]:
        for rows, name in product((40, 60, 120, 240), NUMBERS):
            yield f"ibnn, {rows} rows", self.sampled(name, rows)
        for rows, name in product((60, 240), ("california", "insurance")):
            yield f"bgd, {rows} rows", self.sampled(name, rows, "method=bgd")

    def sure(self) -> Iterator[Job]:
        for name in CLASSES:
            yield f"{name}, 120 rows", self.sampled(name, 120)

    def levels(self) -> Iterator[Job]:
        for name in ("california", "cpu", "medical", "adult", "churn", "phoneme", "mammography"):
            yield f"{name}, 4,000 rows", self.sampled(name, 4000)

    def patients(self) -> Iterator[Job]:
        frame = pd.read_csv(self.data / "tables/parkinsons.csv").drop(columns="motor_UPDRS")
        random = np.random.default_rng(self.seed)
        for _ in range(5):
            is_new = frame["subject#"].isin(random.choice(frame["subject#"].unique(), 10, replace=False))
            yield "parkinsons, ten new patients", partial(measure, frame[~is_new], frame[is_new], "total_UPDRS")

    def future(self) -> Iterator[Job]:
        frame = pd.read_csv(self.data / "suite/bike.csv")
        is_new = pd.to_datetime(frame["dteday"]) >= "2012-07-01"
        yield "bike, from July 2012", partial(measure, frame[~is_new], frame[is_new], "cnt")
        yield (
            "the same, every row learned",
            partial(measure, frame[~is_new], frame[is_new], "cnt", "dataset.test_fraction=0"),
        )

    def unfamiliar(self) -> Iterator[Job]:
        for rows in (120, 2000):
            yield f"ames, {rows:,} rows", self.sampled("ames", rows, far=True)

    def photos(self) -> Iterator[Job]:
        def measured(model: str, count: int) -> Row:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                for source in sorted((self.data / "photos").iterdir()):
                    files = np.random.default_rng(self.seed).permutation(sorted(source.iterdir()))
                    for part, chosen in (("own", files[:count]), ("new", files[50:100])):
                        (folder / part / source.name).mkdir(parents=True)
                        for file in chosen:
                            shutil.copy(file, folder / part / source.name)
                shutil.copytree(self.data / "foreign", folder / "new/foreign")
                settings = ["dataset=images", f"dataset.path={folder}/own", f"model={model}"]
                out = train_and_predict(folder, settings, folder / "new")[1]
            out["truth"] = out["file"].str.partition("/")[0]
            own, foreign = out[out["truth"] != "foreign"], out[out["truth"] == "foreign"]
            return {
                "accuracy": (own["prediction"] == own["truth"]).mean(),
                "95%": np.mean([row.truth in row.set95.split("|") for row in own.itertuples()]),
                "flagged": own["unfamiliar"].mean(),
                "foreign flagged": foreign["unfamiliar"].mean(),
            }

        for model, count in (("quicknet", 50), ("pretrained", 50), ("pretrained", 20)):
            yield f"{count} photos a class, {model}", partial(measured, model, count)


def main() -> None:
    checks = ["small", "sure", "levels", "patients", "future", "unfamiliar", "photos"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of: {', '.join(checks)}")
    parser.add_argument("--seed", type=int, default=1, help="of the samples")
    options = parser.parse_args()
    for check in options.checks or checks:
        labels, jobs = zip(*getattr(Checks(options.data, options.seed), check)(), strict=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runs = pd.DataFrame(pool.map(lambda job: job(), jobs), index=labels).groupby(level=0, sort=False)
        means = runs.mean().assign(runs=runs.size())
        if "95%" in means and runs.size().max() > 1:
            means["95%, worst run"] = runs["95%"].min()
        print(f"{check}\n{means.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
