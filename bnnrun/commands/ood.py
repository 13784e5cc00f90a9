"""`bnnrun ood`: uncertainty under noise, and detection of foreign data."""

import re
import zlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnnrun.console import evaluation_bar
from bnnrun.data.foreign import load_foreign
from bnnrun.data.splits import Split
from bnnrun.evaluation.detection import detection_metrics
from bnnrun.evaluation.familiarity import distance
from bnnrun.evaluation.noise import Corruption, sweeps
from bnnrun.evaluation.prediction import Passes, score, summarize
from bnnrun.evaluation.scoring import metrics
from bnnrun.files import is_ours, read_json, require_replaceable, write_json, write_text
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import KINDS, Summary
from bnnrun.reporting.check_plots import SWEEP_NAMES, plot_detection, plot_sweep
from bnnrun.reporting.text import table
from bnnrun.runs.folder import find_run
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.trained import open_run


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.trust_code)
    model, test = trained.with_unseen_rows(options.limit)
    dataset = model.config.dataset
    limit = options.limit or dataset.limit
    foreign = dataset.probes(model.schema)
    for given in dict.fromkeys(options.against):
        name, split = load_foreign(given, dataset, model.schema, limit)
        foreign[given if name in foreign else name] = split

    output = trained.folder.output("ood")
    require_replaceable(output / _plot_name(name) for name in foreign)
    state = {"status": trained.status, "steps": trained.progress.step}
    measurement = {"draws": model.draw_count(options.n), "n": len(test)}
    earlier = read_json(output / "result.json") if (output / "result.json").exists() else {}
    if not state.items() <= earlier.items():
        earlier = {}
        for stale in filter(is_ours, output.glob("detection_*.png")):
            stale.unlink()
    result: dict[str, Any] = {"format": FORMAT, **state, **measurement}
    result |= {key: earlier.get(key, {}) for key in ("detection", "against")}
    reusable = measurement.items() <= earlier.items()
    due = {k: v for k, v in sweeps(model.schema).items() if not (reusable and (output / f"{k}.csv").exists())}

    examples = len(test) * (sum(len(levels) - 1 for levels in due.values()) + 1) + sum(map(len, foreign.values()))
    with evaluation_bar(examples) as bar:
        passes = Passes(options.n, options.batch_size, on_progress=bar.update)
        clean = score(model, test, passes) if due or foreign else {}
        for name, levels in due.items():
            _sweep(output / f"{name}.csv", model, test, clean, levels, passes)
        known = _scores(model, test, clean, passes) if foreign else {}
        for name, split in foreign.items():
            scores = _scores(model, split, summarize(model, split, passes), passes)
            result["detection"][name] = {kind: detection_metrics(known[kind], scores[kind]) for kind in known}
            result["against"][name] = {"n": len(split), "test_n": len(test), "draws": measurement["draws"]}
            plot_detection(output / _plot_name(name), name, known, scores, model.likelihood.uncertainty_unit)
    write_json(output / "result.json", result)
    _print(output, list(sweeps(model.schema)), result["detection"], model.likelihood.main_metric)


def _plot_name(name: str) -> str:
    """No two names share a file."""
    safe = re.sub(r"[^\w.-]", "_", name)[:60]
    return f"detection_{safe}{'' if safe == name else f'_{zlib.crc32(ascii(name).encode()):08x}'}.png"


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


def _scores(model: FittedModel, split: Split, summary: Summary, passes: Passes) -> dict[str, np.ndarray]:
    scores = {kind: summary[kind].numpy() for kind in KINDS}
    if model.familiarity is not None:
        scores["distance"] = distance(model, split, passes).numpy()
    return scores


def _print(
    output: Path, sweep_names: list[str], detection: dict[str, dict[str, dict[str, float]]], metric: str
) -> None:
    for name in sweep_names:
        frame = pd.read_csv(output / f"{name}.csv")
        columns = [metric, "nll", *(f"{kind}_mean" for kind in KINDS)]
        rows = [[f"p = {level:.2f}", *values] for level, *values in frame[["level", *columns]].to_numpy().tolist()]
        print(table([SWEEP_NAMES[name], *(column.removesuffix("_mean") for column in columns)], rows), end="\n\n")
    for name, scores in detection.items():
        rows = [[kind, *figures.values()] for kind, figures in scores.items()]
        print(table([f"against {name}", "auroc", "aupr", "fpr95"], rows), end="\n\n")
    print(f"Written to {output}")
