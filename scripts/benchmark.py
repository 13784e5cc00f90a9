"""Times whole commands beside an earlier commit, and steps beside the baselines in textbook.py.

python scripts/benchmark.py [GROUP ...] [--against COMMIT] [--device DEVICE] [--rounds N] [--set KEY=VALUE ...]

The commands on CIFAR-10 and Fashion-MNIST need those under $BNNRUN_DATA. Everything else makes its own data.
"""

import argparse
import importlib.util
import io
import multiprocessing
import platform
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import textbook
import torch
from textbook import Step
from whole_commands import WORKS, time_works

from bnnrun import cli
from bnnrun.commands.compose import compose_config
from bnnrun.data.splits import Split
from bnnrun.devices import choose_device, keep_freed_memory
from bnnrun.evaluation.prediction import Passes, summarize
from bnnrun.fitted import FittedModel, new_copy
from bnnrun.ranks import ALONE
from bnnrun.training.batches import Batch, BatchPlan
from bnnrun.training.fit import stepping
from bnnrun.training.plan import settled
from bnnrun.training.step import Stepper

SHAPES = {"mnist": (28, 28), "cifar": (32, 32, 3)}
MLP = ["model=mlp", "model.hidden=200", "model.layers=2"]
SHORTEST_TIMING = 0.25  # seconds


@dataclass(frozen=True)
class Setup:
    model: FittedModel  # untrained
    train: Split


@dataclass(frozen=True)
class Bench:
    device: torch.device
    folder: Path
    extra: list[str]

    def settings(self, data: str, *settings: str) -> list[str]:
        source = ["dataset=arrays", f"dataset.path={self.folder / data}.npz", "dataset.val_fraction=0"]
        return [
            *source,
            "trainer.batch_size=128",
            "trainer.epochs=100000",
            f"device={self.device}",
            *settings,
            *self.extra,
        ]

    def setup(self, data: str, *settings: str) -> Setup:
        config = compose_config(self.settings(data, *settings))
        loaded = config.load_data()
        config = settled(config, loaded)
        method = new_copy(config, loaded.schema, len(loaded.train), self.device)
        return Setup(FittedModel(config, loaded.schema, (method,), self.device), loaded.train)

    def trainer(self, data: str, *settings: str) -> Step:
        """A step of the real trainer, with the making of its batch."""
        setup = self.setup(data, *settings)
        stepper = Stepper(setup.model.config, setup.model.copies[0], self.device, ALONE, seed=0)
        batches, steps = endless_batches(setup), count()

        def step() -> None:
            with stepping(setup.model):
                stepper(next(batches), next(steps), 0.0)

        return step

    def plain(self, data: str, *settings: str) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
        """A network and one ready batch, for a baseline."""
        setup = self.setup(data, "method=sgd", "model.dropout=0", *settings)
        batch = next(endless_batches(setup))
        return setup.model.copies[0].network, batch.x, batch.y[:, 0]

    def per_image_batches(self, batch_size: int) -> textbook.Batches:
        arrays, workers = np.load(self.folder / "cifar.npz"), 0 if self.device.type == "cpu" else 4
        return textbook.per_image_batches(arrays["x_train"], arrays["y_train"], batch_size, workers)


def endless_batches(setup: Setup) -> Iterator[Batch]:
    plan, step = BatchPlan(setup.model, setup.train, stages=1, seed=0), 0
    while True:
        yield from plan.batches(step)
        step += plan.epoch_at(step).steps


def bgd(bench: Bench, data: str, model: list[str]) -> dict[str, Step]:
    return {
        "textbook BGD, K = 10": textbook.bgd_step(*bench.plain(data, *model)),
        "bgd local": bench.trainer(data, *model, "method=bgd"),
        "bgd weights, K = 10": bench.trainer(data, *model, "method=bgd", "method.estimator=weights"),
        "plain network": bench.trainer(data, *model, "method=sgd", "method.clip=null"),
    }


def ibnn(bench: Bench, model: str, batch_on_cpu: int) -> dict[str, Step]:
    batch = batch_on_cpu if bench.device.type == "cpu" else 128
    plain = [f"recipe=sgd_{model}_cifar10", "model.dropout=0", "method.clip=null", "method.lr=1e-3"]
    ours = [f"recipe=ibnn_{model}_cifar10", "method.lr=1e-3", f"trainer.batch_size={batch}"]
    return {
        f"plain network, {2 * batch} rows": bench.trainer("cifar", *plain, f"trainer.batch_size={2 * batch}"),
        f"ibnn, {batch} × 2 rows": bench.trainer("cifar", *ours),
        "textbook iBNN": textbook.ibnn_step(
            bench.plain("cifar", *plain)[0], bench.per_image_batches(batch), bench.device
        ),
    }


def large_recipe(bench: Bench) -> dict[str, Step]:
    """The published run with 48 components: 256 images × 6 rows a step."""
    recipe = [
        "recipe=ibnn_vgg16_cifar100_k48",
        "method.lr=1e-3",
        f"trainer.batch_size={(batch := 256 if bench.device.type == 'cuda' else 8)}",
    ]
    plain = bench.plain("cifar", "model=vgg16", "model.batch_norm=false")[0]
    return {
        "textbook iBNN": textbook.ibnn_step(plain, bench.per_image_batches(batch), bench.device, 6, 48),
        "float32": bench.trainer("cifar", *recipe, "trainer.precision=fp32"),
        "bf16": bench.trainer("cifar", *recipe, "trainer.precision=bf16"),
        "bf16, compiled": bench.trainer("cifar", *recipe, "trainer.precision=bf16", "trainer.compile=true"),
    }


def prediction(bench: Bench) -> dict[str, Step]:
    plain, ours = (bench.setup("cifar", f"recipe={method}_vgg16_cifar10") for method in ("sgd", "ibnn"))
    images = Passes().rows(plain.model)
    return {
        f"plain network, {8 * images} images": partial(summarize, plain.model, plain.train.sample(8 * images)),
        f"ibnn, {images} images × 8 draws": partial(summarize, ours.model, ours.train.sample(images), Passes(n=1)),
    }


def batches(bench: Bench) -> dict[str, Step]:
    ours = endless_batches(bench.setup("cifar", "method=sgd", "dataset.augment=true"))
    return {"per-image loader": partial(next, bench.per_image_batches(128)), "bnnrun": partial(next, ours)}


def vi(bench: Bench, data: str, model: list[str], estimator: str) -> dict[str, Step]:
    """Like against like: one draw of the weights for the batch, or noise of its own for each example."""
    kind = {"weights": "Reparameterization", "local": "Flipout"}[estimator]
    return {
        f"bayesian-torch {kind}": textbook.bayesian_torch_step(*bench.plain(data, *model), kind),
        f"vi {estimator}": bench.trainer(data, *model, "method=vi", f"method.estimator={estimator}"),
    }


GROUPS: dict[str, Callable[[Bench], dict[str, Step]]] = {
    "bgd-mlp": partial(bgd, data="mnist", model=MLP),
    "bgd-cnn": partial(bgd, data="cifar", model=["model=cnn"]),
    "ibnn-vgg16": partial(ibnn, model="vgg16", batch_on_cpu=128),
    "ibnn-wrn": partial(ibnn, model="wrn28x10", batch_on_cpu=16),
    "k48": large_recipe,
    "draws-vgg16": prediction,
    "batches": batches,
    **{f"vi-mlp-{e}": partial(vi, data="mnist", model=MLP, estimator=e) for e in ("weights", "local")},
    **{f"vi-cnn-{e}": partial(vi, data="cifar", model=["model=cnn"], estimator=e) for e in ("weights", "local")},
}


def time_group(name: str, bench: Bench, rounds: int) -> list[list[Any]]:
    """The candidates take turns, so that a slow spell of the machine falls on all of them."""

    def seconds(step: Step, repeats: int) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            step()
        if bench.device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / repeats

    keep_freed_memory()  # as the trainer does; the baselines get it too
    steps, repeats = GROUPS[name](bench), {}
    for label, step in steps.items():
        seconds(step, 1)
        repeats[label] = max(round(SHORTEST_TIMING / seconds(step, 1)), 1)
    timings = [[seconds(step, repeats[label]) for label, step in steps.items()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*timings, strict=True)]
    peak = f"{peak_megabytes(bench.device):.0f}"
    return [
        [f"{name}: {label}", f"{1000 * own:.2f}", f"{medians[0] / own:.2f}", peak]
        for label, own in zip(steps, medians, strict=True)
    ]


def peak_megabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def command_peak(words: list[str], device: torch.device) -> float:
    with redirect_stdout(io.StringIO()):
        assert cli.main(words) == 0
    return peak_megabytes(device)


def memory_of_test(bench: Bench) -> list[list[Any]]:
    settings = bench.settings("cifar", "method=ibnn", "model=cnn", "trainer.max_steps=2", "dataset.limit=256")
    in_new_process(command_peak, ["train", *settings, f"out={bench.folder}", "name=run"], bench.device)
    test = ["test", str(bench.folder / "run"), "--device", str(bench.device), "-n"]
    peaks = {n: in_new_process(command_peak, [*test, n], bench.device) for n in ("1", "50")}
    return [[f"memory: test -n {n}", "", "", f"{peak:.0f}"] for n, peak in peaks.items()]


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Peak memory belongs to a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def show(title: str, *figures: str) -> None:
    print(f"{title:<50}", *(f"{figure:>14}" for figure in figures), flush=True)


def time_steps(names: list[str], device: torch.device, options: argparse.Namespace, folder: Path) -> None:
    if importlib.util.find_spec("bayesian_torch") is None and any(name.startswith("vi") for name in names):
        print("The vi groups are left out. They need: pip install --no-deps bayesian-torch")
        names = [name for name in names if not name.startswith("vi")]
    for name, shape in SHAPES.items():
        x, y = np.random.default_rng(0).integers(0, 256, (12_800, *shape), np.uint8), np.arange(12_800) % 10
        np.savez(folder / name, x_train=x, y_train=y, x_test=x[:256], y_test=y[:256])
    bench = Bench(device, folder, options.set)
    show("step", "median ms", "first / this", "peak MB")
    for name in names:
        rounds = options.rounds or 9
        for row in memory_of_test(bench) if name == "memory" else in_new_process(time_group, name, bench, rounds):
            show(*row)


def main() -> None:
    known = [*WORKS, *GROUPS, "memory"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"the start of any of: {', '.join(known)}")
    parser.add_argument("--against", metavar="COMMIT", help="time the commands under this commit too")
    parser.add_argument("--device", default="auto", help="for the steps")
    parser.add_argument("--rounds", type=int, help="default: 3 for commands, 9 for steps")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for the steps")
    options = parser.parse_args()
    device = choose_device(options.device)
    usual = [name for name in known if name != "k48" or device.type == "cuda"]
    names = [name for name in known if name.startswith(tuple(options.groups))] if options.groups else usual
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}", *options.set, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if works := [name for name in names if name in WORKS]:
            time_works(works, options.against, options.rounds or 3, Path(folder), show)
        if steps := [name for name in names if name not in WORKS]:
            time_steps(steps, device, options, Path(folder))


if __name__ == "__main__":
    main()
