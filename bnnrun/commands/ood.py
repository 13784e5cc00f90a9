"""`bnnrun ood`: uncertainty under noise and corruptions, and detection of foreign data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnnrun.commands.each_run import measure_each, request
from bnnrun.console import evaluation_bar
from bnnrun.data.foreign import load_foreign
from bnnrun.data.splits import Split
from bnnrun.evaluation.corruptions import corruptions
from bnnrun.evaluation.detection import detection_metrics
from bnnrun.evaluation.familiarity import distance
from bnnrun.evaluation.noise import Corruption, sweeps
from bnnrun.evaluation.prediction import Passes, novelty, score
from bnnrun.evaluation.scoring import metrics
from bnnrun.files import is_ours, read_json, require_replaceable, write_json, write_text
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import KINDS, Summary
from bnnrun.reporting.check_plots import SWEEP_NAMES, plot_corruptions, plot_detection, plot_sweep
from bnnrun.reporting.text import table
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.trained import TrainedRun
from bnnrun.runs.whole import detection_plot


def run(options: Namespace) -> None:
    measure_each(options, _measure)


def _measure(trained: TrainedRun, options: Namespace) -> None:
    model, test = trained.with_unseen_rows(options.limit)
    corrupting = corruptions(model.schema.inputs) if options.corruptions else {}
    dataset = model.config.dataset
    limit = options.limit or dataset.limit
    foreign = dataset.probes(model.schema)
    for given in dict.fromkeys(options.against):
        name, split = load_foreign(given, dataset, model.schema, limit)
        foreign[given if name in foreign else name] = split

    output = trained.folder.output("ood")
    require_replaceable(output / detection_plot(name) for name in foreign)
    measurement = {"draws": model.draw_count(options.n), "n": len(test)}
    earlier = read_json(output / "result.json") if (output / "result.json").exists() else {}
    if not trained.state.items() <= earlier.items():
        earlier = {}
        for stale in filter(is_ours, [*output.glob("detection_*.png"), *output.glob("corruptions.*")]):
            stale.unlink()
    result: dict[str, Any] = {"format": FORMAT, **trained.state, **measurement}
    result |= {key: earlier.get(key, {}) for key in ("detection", "against", "corruptions")}
    reusable = measurement.items() <= earlier.items()
    due = {k: v for k, v in sweeps(model.schema).items() if not (reusable and (output / f"{k}.csv").exists())}

    rounds = sum(len(levels) - 1 for levels in due.values()) + len(corrupting) + bool(due or corrupting) + bool(foreign)
    with evaluation_bar(len(test) * rounds + sum(map(len, foreign.values()))) as bar:
        passes = Passes(options.n, options.batch_size, on_progress=bar.update)
        clean = score(model, test, passes) if due or corrupting else {}
        for name, levels in due.items():
            _sweep(output / f"{name}.csv", model, test, clean, levels, passes)
        if corrupting:
            result["corruptions"] = measurement | _corrupt(output, model, test, clean, corrupting, passes)
        known = _scores(model, test, passes) if foreign else {}
        for name, split in foreign.items():
            scores = _scores(model, split, passes)
            result["detection"][name] = {kind: detection_metrics(known[kind], scores[kind]) for kind in known}
            result["against"][name] = {"n": len(split), "test_n": len(test), "draws": measurement["draws"]}
            plot_detection(output / detection_plot(name), name, known, scores, model.likelihood.uncertainty_unit)
    write_json(output / "result.json", result | {"request": request(options)})
    _print(output, list(sweeps(model.schema)), result, model.likelihood.main_metric)


def _sweep(
    path: Path, model: FittedModel, test: Split, clean: Summary, levels: dict[float, Corruption], passes: Passes
) -> None:
    rows = []
    for level, corruption in levels.items():
        summary = score(model, test, passes, corruption) if level else clean
        spreads = {f"{kind}_std": summary[kind].std(correction=0).item() for kind in KINDS}
        rows.append({"level": level} | metrics(model, summary, test) | spreads)
    frame = pd.DataFrame(rows)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
    plot_sweep(path.with_suffix(".png"), frame, model.likelihood.main_metric, model.likelihood.uncertainty_unit)


def _corrupt(
    output: Path,
    model: FittedModel,
    test: Split,
    clean: Summary,
    corrupting: dict[tuple[str, int], Corruption],
    passes: Passes,
) -> dict[str, Any]:
    """Writes every metric, and returns the means of the main ones."""
    rows = [{"corruption": "none", "severity": 0} | metrics(model, clean, test)]
    for (name, severity), corruption in corrupting.items():
        figures = metrics(model, score(model, test, passes, corruption), test)
        rows.append({"corruption": name, "severity": severity} | figures)
    frame, main = pd.DataFrame(rows), [model.likelihood.main_metric, "nll", model.likelihood.calibration_metric]
    write_text(output / "corruptions.csv", frame.to_csv(index=False, lineterminator="\n"))
    plot_corruptions(output / "corruptions.png", frame, main)
    corrupted = frame[1:]
    return {
        "mean": corrupted[main].mean().to_dict(),
        "by_corruption": corrupted.groupby("corruption", sort=False)[main].mean().to_dict("index"),
        "by_severity": frame.groupby(frame["severity"].astype(str))[main].mean().to_dict("index"),
    }


def _scores(model: FittedModel, split: Split, passes: Passes) -> dict[str, np.ndarray]:
    scores = {kind: values.numpy() for kind, values in novelty(model, split, passes).items()}
    if model.familiarity is not None:
        scores["distance"] = distance(model, split, passes).numpy()
    return scores


def _if_earlier(result: dict[str, Any], examples: int, draws: int) -> str:
    """Marks figures that an earlier command measured in another way."""
    is_alike = (examples, draws) == (result["n"], result["draws"])
    return "" if is_alike else f" (earlier: {examples:,} test examples, {draws} draws)"


def _print(output: Path, sweep_names: list[str], result: dict[str, Any], metric: str) -> None:
    for name in sweep_names:
        frame = pd.read_csv(output / f"{name}.csv")
        columns = [metric, "nll", *(f"{kind}_mean" for kind in KINDS)]
        rows = [[f"p = {level:.2f}", *values] for level, *values in frame[["level", *columns]].to_numpy().tolist()]
        print(table([SWEEP_NAMES[name], *(column.removesuffix("_mean") for column in columns)], rows), end="\n\n")
    if corrupted := result["corruptions"]:
        lines = corrupted["by_corruption"] | {f"severity {key}": own for key, own in corrupted["by_severity"].items()}
        rows = [[name, *figures.values()] for name, figures in (lines | {"mean": corrupted["mean"]}).items()]
        earlier = _if_earlier(result, corrupted["n"], corrupted["draws"])
        print(table([f"corrupted{earlier}", *corrupted["mean"]], rows), end="\n\n")
    for name, scores in result["detection"].items():
        rows = [[kind, *figures.values()] for kind, figures in scores.items()]
        own = result | result["against"].get(name, {})
        earlier = _if_earlier(result, own.get("test_n", result["n"]), own["draws"])
        print(table([f"against {name}{earlier}", "auroc", "aupr", "fpr95"], rows), end="\n\n")
    print(f"Written to {output}")
