"""`bnnrun ood`: uncertainty under noise, and detection of foreign data."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnnrun.console import evaluation_bar
from bnnrun.data.foreign import load_foreign
from bnnrun.data.splits import Split
from bnnrun.evaluation.detection import detection_metrics
from bnnrun.evaluation.noise import Corruption, sweeps
from bnnrun.evaluation.predictor import Predictor
from bnnrun.reporting.check_plots import SWEEP_NAMES, plot_detection, plot_sweep
from bnnrun.reporting.text import table
from bnnrun.runs.files import read_json, write_json, write_text
from bnnrun.runs.folder import FORMAT, find_run
from bnnrun.runs.trained import TrainedRun, open_run

KINDS = ("total", "aleatoric", "epistemic")


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.batch_size, options.trust_code)
    predictor, dataset, n = trained.predictor, trained.config.dataset, options.n
    test = trained.load_data().test.sample(options.limit)
    limit = options.limit or dataset.limit
    foreign = dataset.probes(predictor.schema)
    for given in dict.fromkeys(options.against):
        name, split = load_foreign(given, dataset, predictor.schema, limit)
        foreign[given if name in foreign else name] = split

    output = trained.folder / "ood"
    state = {"status": trained.status, "steps": trained.progress.step}
    measurement = {"draws": predictor.draw_count(n), "n": len(test)}
    earlier = read_json(output / "result.json") if (output / "result.json").exists() else {}
    if not state.items() <= earlier.items():
        earlier = {}
        for stale in output.glob("detection_*.png"):
            stale.unlink()
    result: dict[str, Any] = {"format": FORMAT, **state, **measurement}
    result |= {key: earlier.get(key, {}) for key in ("detection", "against")}
    reusable = measurement.items() <= earlier.items()
    due = {k: v for k, v in sweeps(predictor.schema).items() if not (reusable and (output / f"{k}.csv").exists())}

    examples = len(test) * (sum(map(len, due.values())) + bool(foreign)) + sum(map(len, foreign.values()))
    with evaluation_bar(predictor, examples):
        for name, levels in due.items():
            _sweep(output / f"{name}.csv", predictor, test, levels, n)
        known = _scores(trained, test, n) if foreign else {}
        for name, split in foreign.items():
            scores = _scores(trained, split, n)
            result["detection"][name] = {kind: detection_metrics(known[kind], scores[kind]) for kind in known}
            result["against"][name] = {"n": len(split), "test_n": len(test), "draws": measurement["draws"]}
            plot = output / f"detection_{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}.png"
            plot_detection(plot, name, known, scores, predictor.likelihood.uncertainty_unit)
    write_json(output / "result.json", result)
    _print(output, list(sweeps(predictor.schema)), result["detection"])


def _sweep(path: Path, predictor: Predictor, test: Split, levels: dict[float, Corruption], n: int | None) -> None:
    rows = []
    for level, corruption in levels.items():
        summary = predictor.score(test, n, corruption)
        spreads = {f"{kind}_std": summary[kind].std(correction=0).item() for kind in KINDS}
        rows.append({"level": level} | predictor.metrics(summary, test) | spreads)
    frame = pd.DataFrame(rows)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
    plot_sweep(path.with_suffix(".png"), frame, predictor.likelihood.uncertainty_unit)


def _scores(trained: TrainedRun, split: Split, n: int | None) -> dict[str, np.ndarray]:
    summary = trained.predictor.summarize(split, n)
    scores = {kind: summary[kind].numpy() for kind in KINDS}
    if trained.familiarity is not None:
        scores["distance"] = trained.familiarity.distance(trained.predictor, split).numpy()
    return scores


def _print(output: Path, sweep_names: list[str], detection: dict[str, dict[str, dict[str, float]]]) -> None:
    for name in sweep_names:
        frame = pd.read_csv(output / f"{name}.csv")
        columns = ["accuracy" if "accuracy" in frame else "rmse", "nll", *(f"{kind}_mean" for kind in KINDS)]
        rows = [[f"p = {level:.2f}", *values] for level, *values in frame[["level", *columns]].to_numpy().tolist()]
        print(table([SWEEP_NAMES[name], *(column.removesuffix("_mean") for column in columns)], rows), end="\n\n")
    for name, scores in detection.items():
        rows = [[score, *figures.values()] for score, figures in scores.items()]
        print(table([f"against {name}", "auroc", "aupr", "fpr95"], rows), end="\n\n")
    print(f"Written to {output}")
