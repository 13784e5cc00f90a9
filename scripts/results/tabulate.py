"""Test figures by data and method, over different files and as medians, neither of which `bnnrun report` does."""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd

METRICS = ("accuracy", "rmse", "nll", "coverage95")


def figures_of(folder: Path) -> dict[str, Any]:
    result, config = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("result", "config"))
    row = {"data": Path(config["dataset"].get("path", result["dataset"])).stem, "method": result["method"]}
    row["seed"] = result["seed"]
    row |= {name: result["test"].get(name) for name in METRICS} | {"seconds": result["train_seconds"]}
    if "epistemic_std_outside" in result:
        row["outside/inside"] = result["epistemic_std_outside"] / result["epistemic_std_inside"]
    history = pd.read_csv(folder / "history.csv")
    if "guard_rate" in history:
        row["late guard rate"] = history["guard_rate"][len(history) // 2 :].mean()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--median", action="store_true", help="instead of mean ± standard error")
    parser.add_argument("--seeds", type=int, default=2**32, help="take only the first so many")
    options = parser.parse_args()
    runs = pd.DataFrame(figures_of(path.parent) for path in options.folder.glob("*/result.json"))
    groups = runs[runs.pop("seed") < options.seeds].dropna(axis=1, how="all").groupby(["data", "method"])
    table = (groups.median() if options.median else groups.mean()).map("{:.3f}".format)
    if not options.median:
        table += groups.sem().map(" ± {:.3f}".format)
    print(table.replace(r"^nan.*", "-", regex=True).assign(runs=groups.size()).to_string())


if __name__ == "__main__":
    main()
