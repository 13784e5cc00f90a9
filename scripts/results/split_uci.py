"""Writes each standard split of a UCI table as OUT/SPLIT/NAME.csv and NAME-test.csv, and prints the target's name."""

import json
import sys
from pathlib import Path

import pandas as pd


def main(path: Path, out: Path) -> None:
    table = pd.read_csv(path, dtype=str)
    for split, test_rows in enumerate(json.loads(path.with_suffix(".test-rows.json").read_bytes())):
        folder = out / str(split)
        folder.mkdir(parents=True, exist_ok=True)
        table.drop(index=test_rows).to_csv(folder / path.name, index=False)
        table.loc[test_rows].to_csv(folder / f"{path.stem}-test.csv", index=False)
    print(table.columns[-1])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
