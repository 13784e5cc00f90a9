"""A run folder of each released format must open whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, refused, result_of

from bnnrun.runs.migration import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_run_opens_and_gives_its_old_answers(version):
    old = FIXTURES / f"format-{version}"
    run = Path(shutil.copytree(old, "experiments/old"))
    shutil.copy(old / "houses.csv", ".")
    assert bnnrun("report") == 0
    assert pd.read_csv("experiments/report/summary.csv")["nll_mean"][0] == pytest.approx(result_of(old)["test"]["nll"])
    assert bnnrun("predict", run, "houses.csv", "-o", "out.csv", "--device", "cpu") == 0
    predicted = pd.read_csv("out.csv").loc[np.load(old / "table/rows.npy"), "prediction":"epistemic_std"]
    np.testing.assert_allclose(predicted, np.load(old / "table/predictions.npy"), rtol=1e-3)
    assert (run / "checkpoint.pt").read_bytes() == (old / "checkpoint.pt").read_bytes()

    (run / "result.json").unlink()  # as if it had been killed at the very end
    assert [bnnrun(command, run, "--device", "cpu") for command in ("resume", "test", "ood", "prune")] == [0] * 4
    for result in (result_of(run), result_of(run / "table")):
        assert {key: result["test"][key] for key in result_of(old)["test"]} == pytest.approx(
            result_of(old)["test"], rel=1e-3
        )


def test_a_later_format_asks_for_an_upgrade(capsys):
    config = Path(shutil.copytree(FIXTURES / "format-1", "run"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format": FORMAT + 1}))
    assert "Upgrade bnnrun" in refused(capsys, "test", "run")
