"""Reading the files of an earlier format as those of the present one. Nothing on disk is changed."""

from typing import Any

FORMAT = 2
# Format 1 kept every row and split at random, whatever tied the rows together. Its test rows must stay the same.
AS_READ_THEN = {"repeats": "none", "case": "ignore"}
DATASETS = {
    "table": AS_READ_THEN
    | {"val_path": None, "group": ["none"], "time": "none"}
    | {"sheet": None, "totals": "keep", "wild": "keep"},
    "images": AS_READ_THEN | {"val_path": None},
    "arrays": AS_READ_THEN | {"standardize": True, "wild": "keep"},
}


def migrate_config(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format"] == FORMAT:
        return stored
    method = stored["method"]
    added = {
        "dataset": DATASETS.get(stored["dataset"]["kind"], {}),
        "likelihood": {"name": "auto", "mean_weight": 0.0, "damping": 0.0, "smoothing": 0.0},
        "trainer": {"folds": 1, "patience": None, "threads": "auto", "budget": None, "checks": None, "average": None}
        | {"mirror": False, "replay": 0}
        | ({"precision": "bf16-training"} if stored["trainer"]["precision"] == "bf16" else {}),
        "method": ({"paired": None} if method.get("estimator") == "local" and "paired" in method else {})
        | ({"momentum": 0.0, "schedule": "constant", "memory": None} if method["name"] == "bgd" else {})
        | ({"layers": ["Linear", "Conv2d"], "entropy": 0.0} if method["name"] == "ibnn" else {}),
    }
    sections = {section: stored[section] | keys for section, keys in added.items()}
    return (
        stored
        | sections
        | {"format": FORMAT, "files": {}, "planned": ["trainer.epochs", "trainer.batch_size"], "update": None}
    )


def migrate_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format"] == FORMAT:
        return stored
    progress, factor, finished = dict(stored["progress"]), stored["calibration"], stored["familiarity"] is not None
    best_score, epoch, state = (progress.pop(f"best_{key}") for key in ("score", "epoch", "state"))
    selection = {"best_score": best_score, "kept_epoch": epoch, "kept_state": state}
    if finished:
        progress |= {"fold": 1, "fold_start": progress["step"], "kept_epochs": [epoch]}
    for column in stored["schema"]["inputs"].get("columns", ()):
        column["zones"] = ["UTC"] * (column["kind"] == "date")
    return {
        "schema": stored["schema"],
        "posterior": [{"train_size": stored["train_size"], "state": stored["method"]}],
        "calibration": factor and {"factor": factor, "evidence": None, "slack": 1.0, "scores": None, "drift": None},
        "familiarity": _familiarity(stored["familiarity"], stored["schema"]["inputs"]["kind"]) if finished else None,
        "progress": progress,
        "training": None
        if finished
        else {key: stored[key] for key in ("method", "optimizer")} | {"selection": selection},
    }


def _familiarity(old: dict[str, Any], kind: str) -> dict[str, Any]:
    """One threshold served all distances, each divided by its cloud's `edge`."""
    views = dict(zip(["row"] if kind == "rows" else ["pixels", "drawn features"], old["clouds"], strict=False))
    one, threshold = old["clouds"][0]["edge"].new_ones(()), max(old["threshold"], 1e-12)
    plain = {"used": one > 0, "clip": one / 0, "heavy": one < 0, "time_input": 0 * one, "latest": one, "pace": 0 * one}
    limits = {view: cloud["edge"].item() * threshold for view, cloud in views.items()}
    return {
        "clouds": [{view: cloud | plain for view, cloud in views.items()}],
        "limits": limits | ({"range": threshold, "tail": threshold} if kind == "rows" else {}),
    }
