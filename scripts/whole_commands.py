"""Whole commands and Python calls, timed in turn under this checkout and under an earlier commit."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
CNN = "method=ibnn model=cnn trainer.max_steps=100 dataset.limit=4000"
FASHION = "dataset=fashion-mnist model.hidden=200 trainer.max_steps=900"
OWN_DEFAULTS = "method=ibnn dataset=table dataset.target=y dataset.path=../"
# One split, one Gaussian and named epochs, so that every commit trains the same model for as long.
TABLE = f"model=mlp likelihood.noise=output dataset.val_fraction=0.1 {OWN_DEFAULTS}"
CALL = """
import sys, time, bnnrun, pandas
model, rows = bnnrun.load("experiments/table"), pandas.read_csv("../300000.csv", nrows=int(sys.argv[1]))
model.predict(rows[:1])
repeats, started = 30 if len(rows) == 1 else 1, time.perf_counter()
for _ in range(repeats):
    model.predict(rows)
print((time.perf_counter() - started) / repeats)
"""
ONNX_CALL = """
import os, subprocess, sys, time, numpy, onnxruntime
if not os.path.exists("out.onnx"):
    subprocess.run([sys.executable, *"-m bnnrun export defaults -o out.onnx".split()], stdout=2)
session, rows = onnxruntime.InferenceSession("out.onnx"), int(sys.argv[1])
numbers, texts = numpy.random.normal(size=rows), numpy.full(rows, "north", object)
inputs = {own.name: texts if "string" in own.type else numbers for own in session.get_inputs()}
session.run(None, inputs)
repeats, started = 200 if rows == 1 else 1, time.perf_counter()
for _ in range(repeats):
    session.run(None, inputs)
print((time.perf_counter() - started) / repeats)
"""
ESTIMATOR_CALL = """
import sys, time, pandas
from bnnrun import BNNRegressor
rows, started = pandas.read_csv(f"../{sys.argv[1]}.csv"), time.perf_counter()
BNNRegressor().fit(rows.drop(columns="y"), rows["y"]).predict(rows)
print(time.perf_counter() - started)
"""
CALLS = {"predict_call": CALL, "onnx": ONNX_CALL, "estimator": ESTIMATOR_CALL}


@dataclass(frozen=True)
class Work:
    title: str
    words: str  # of the command; or one of CALLS, and the number of rows
    needs: tuple[str, ...] = ()  # runs, tables' row counts, and folders under $BNNRUN_DATA
    steps_alone: bool = False
    beside_busy: bool = False


RUNS = {"x3": "", "cnn": CNN, "table": f"{TABLE}5000.csv trainer.epochs=3"}
RUNS |= {"defaults": f"{OWN_DEFAULTS}5000.csv trainer.epochs=3"}
DEFAULTS = ("5000", "defaults")
WORKS = {
    "train-x3": Work("train, the default", "train"),
    "train-cnn": Work("train cnn, 100 steps", f"train {CNN}", ("cifar-10-batches-py",)),
    "train-fashion-bgd": Work("train bgd, Fashion-MNIST", f"train method=bgd {FASHION}", ("FashionMNIST",)),
    "train-fashion-ibnn": Work("train ibnn, Fashion-MNIST", f"train method=ibnn {FASHION}", ("FashionMNIST",)),
    "train-table": Work("train, 5,000 rows", f"train {TABLE}5000.csv trainer.epochs=40", ("5000",)),
    "train-table-busy": Work(
        "the same beside a busy process", f"train {TABLE}5000.csv trainer.epochs=40", ("5000",), beside_busy=True
    ),
    "train-million": Work(
        "train, reading a million rows",
        f"train {TABLE}1000000.csv trainer.max_steps=1 dataset.limit=1000",
        ("1000000",),
    ),
    "train-vgg16": Work(
        "a step of iBNN's VGG16 recipe",
        "train method=ibnn model=vgg16 trainer.max_steps=12 dataset.limit=256 trainer.draws=1",
        ("cifar-10-batches-py",),
        steps_alone=True,
    ),
    "test-x3": Work("test on x³", "test x3", ("x3",)),
    "test-cnn": Work("test on the cnn run", "test cnn", ("cifar-10-batches-py", "cnn")),
    "ood-x3": Work("ood on x³", "ood x3", ("x3",)),
    "ood-cnn": Work("ood on the cnn run, 1,000 images", "ood cnn --limit 1000", ("cifar-10-batches-py", "cnn")),
    "predict-100": Work("predict, 100 rows", "predict table ../100.csv -o out.csv", ("100", "5000", "table")),
    "predict-300000": Work(
        "predict, 300,000 rows", "predict table ../300000.csv -o out.csv", ("300000", "5000", "table")
    ),
    "predict-defaults": Work(
        "the same, with each commit's own table model",
        "predict defaults ../300000.csv -o out.csv",
        ("300000", "5000", "defaults"),
    ),
    "after-test": Work("test --data, 100,000 rows", "test defaults --data ../100000.csv", ("100000", *DEFAULTS)),
    "after-explain": Work("explain, 5,000 rows of 25 columns", "explain defaults", DEFAULTS),
    "after-page": Work("report on that run alone", "report experiments/defaults", DEFAULTS),
    "after-update": Work(
        "update it with 1,000 rows", "update defaults ../1000.csv out=. name=timed", ("1000", *DEFAULTS)
    ),
    "after-export": Work("export it", "export defaults -o out.onnx", DEFAULTS),
    "after-onnx-1": Work("its ONNX file, one row", "onnx 1", DEFAULTS),
    "after-onnx-10000": Work("its ONNX file, 10,000 rows", "onnx 10000", DEFAULTS),
    "after-estimator": Work("BNNRegressor: fit and predict, 5,000 rows", "estimator 5000", ("5000",)),
    "report": Work("report", "report", ("x3",)),
    "python-1": Work("predict in Python, one row", "predict_call 1", ("300000", "5000", "table")),
    "python-100000": Work("predict in Python, 100,000 rows", "predict_call 100000", ("300000", "5000", "table")),
}
AFTER_TRAINING = [work for name, work in WORKS.items() if name.startswith("after")]  # which 0.1.0 lacks


@dataclass
class Version:
    source: Path
    home: Path
    trained: set[str] = field(default_factory=set)

    def python(self, *words: str) -> str:
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        done = subprocess.run([sys.executable, *words], cwd=self.home, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def seconds(self, work: Work) -> float:
        for run in (name for name in work.needs if name in RUNS and name not in self.trained):
            self.python("-m", "bnnrun", "train", f"name={run}", *RUNS[run].split())
            self.trained.add(run)
        if (call := work.words.split())[0] in CALLS:
            return float(self.python("-c", CALLS[call[0]], call[1]))
        for earlier in (
            self.home / "timed",
            *self.home.glob("experiments/*/ood"),
            *self.home.glob("experiments/*/explain"),
        ):
            shutil.rmtree(earlier, ignore_errors=True)
        words = work.words.split() + ["out=.", "name=timed"] * work.words.startswith("train")
        with busy_process() if work.beside_busy else nullcontext():
            started = time.perf_counter()
            self.python("-m", "bnnrun", *words)
            seconds = time.perf_counter() - started
        if work.steps_alone:
            result = json.loads((self.home / "timed/result.json").read_bytes())
            return result["train_seconds"] / result["steps"]
        return seconds


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def checkout(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "bnnrun_conf").symlink_to("conf")
    return folder


def write_table(path: Path, rows: int) -> None:
    """25 inputs, or 49 for the largest table; a tenth of them are categories."""
    import pyarrow.csv

    random, width = np.random.default_rng(rows), 49 if rows >= 1_000_000 else 25
    frame = pd.DataFrame(random.normal(size=(rows, width - width // 10))).add_prefix("x")
    frame["y"] = frame["x0"] * frame["x1"] + np.sin(frame["x2"]) + 0.3 * random.normal(size=rows)
    for index in range(width // 10):
        frame[f"c{index}"] = random.choice(["north", "south", "east", "west"], rows)
    pyarrow.csv.write_csv(pyarrow.table(frame), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def time_works(names: list[str], against: str | None, rounds: int, folder: Path, show: Callable[..., None]) -> None:
    sources = {"now": ROOT} | ({"then": checkout(against, folder / "source")} if against else {})
    versions = [Version(source, folder / name) for name, source in sources.items()]
    for version in versions:
        version.home.mkdir()
        version.python("-m", "compileall", "-q", str(version.source / "bnnrun"))
    show("work", "seconds", *[f"at {against}", "times as fast"] * bool(against))
    for work in map(WORKS.__getitem__, names):
        downloads = [name for name in work.needs if name not in RUNS and not name.isdecimal()]
        if absent := [name for name in downloads if not Path(os.environ.get("BNNRUN_DATA", ""), name).is_dir()]:
            show(work.title, f"needs $BNNRUN_DATA/{absent[0]}")
            continue
        for rows in filter(str.isdecimal, work.needs):
            if not (path := folder / f"{rows}.csv").exists():
                write_table(path, int(rows))
        able = versions[:1] if work in AFTER_TRAINING else versions
        timings = [[version.seconds(work) for version in able] for _ in range(rounds)]
        now, *then = map(statistics.median, zip(*timings, strict=True))
        show(work.title, f"{now:.3g}", *(part for own in then for part in (f"{own:.3g}", f"{own / now:.2f}")))
