import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, refused, result_of
from scipy.stats import sem


@pytest.fixture
def variant(digits_run):
    """Copies of one real run, each with some of its stored values changed."""

    def make(name, config=(), result=()):
        folder = Path(shutil.copytree(digits_run, Path("experiments", name)))
        for file, changes in (("config.json", config), ("result.json", result)):
            values = json.loads((folder / file).read_text())
            for key, value in dict(changes).items():
                section, _, leaf = key.rpartition(".")
                (values[section] if section else values)[leaf] = value
            (folder / file).write_text(json.dumps(values))
        return folder

    return make


def report():
    assert bnnrun("report", "-o", "out") == 0
    return pd.read_csv("out/summary.csv")


def test_seeds_are_pooled_and_other_settings_are_not(variant, digits_run):
    nlls = [0.1, 0.2, 0.6]
    for seed, nll in enumerate(nlls):
        variant(f"a{seed}", {"seed": seed}, {"test.nll": nll})
    variant("b", {"method.components": 9})
    variant("source", {"fingerprints.source": "other"})
    variant("data", {"fingerprints.data": "other"})
    summary = report()
    assert sorted(summary["runs"]) == [1, 1, 1, 3]
    assert sorted(summary["method.components"]) == [4, 4, 4, 9]
    pooled = summary.set_index("runs").loc[3]
    assert [pooled["nll_mean"], pooled["nll_se"], pooled["nll_count"]] == pytest.approx([np.mean(nlls), sem(nlls), 3])
    assert pooled["nll_uncalibrated_mean"] == pytest.approx(result_of(digits_run)["test_uncalibrated"]["nll"])


def test_failed_unfinished_damaged_and_copied_runs_are_listed_and_not_averaged(variant, capsys):
    variant("a-good")
    variant("copy")
    variant("failed", {"seed": 1}, {"status": "failed", "error": "it diverged"})
    variant("stopped", {"seed": 2}, {"status": "interrupted"})
    (variant("torn", {"seed": 3}) / "result.json").write_text("{")
    assert report()["runs"].tolist() == [1]
    listed = capsys.readouterr().out.partition("Not averaged in")[2]
    assert all(word in listed for word in ("copy", "it diverged", "interrupted", "torn"))


def test_ood_results_appear_unless_they_are_stale(variant):
    folder = variant("run")
    assert bnnrun("ood", folder, "-n", 1) == 0
    noisy = pd.read_csv(folder / "ood/gaussian.csv")["nll"][1:].mean()
    assert report()["nll_gaussian_mean"][0] == pytest.approx(noisy)
    (folder / "ood/result.json").write_text(json.dumps(result_of(folder / "ood") | {"steps": 1}))
    assert "nll_gaussian_mean" not in report()


def test_names_stay_text(variant):
    variant("a", {"model.note": "plain"})
    variant("<b>", {"model.note": "=1+<script>$x_%&"})
    assert "'=1+<script>$x_%&" in report()["model.note"].tolist()
    page = Path("out/report.html").read_text()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 3
    assert r"\$x\_\%\&" in Path("out/summary.tex").read_text()


def test_nothing_to_report(capsys):
    assert "no run under" in refused(capsys, "report", ".")


def test_ood_figures_of_other_samples_get_columns_of_their_own(variant):
    np.save("noise.npy", np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8))
    for seed, limit in enumerate((20, 20, 40)):
        assert bnnrun("ood", variant(f"s{seed}", {"seed": seed}), "--limit", limit, "--against", "noise.npy") == 0
    row = report().iloc[0]
    assert (row["nll_gaussian_n20_count"], row["nll_gaussian_n40_count"]) == (2, 1) and "nll_gaussian_mean" not in row
    larger = result_of("experiments/s2/ood")["detection"]["noise.npy"]["total"]["auroc"]
    assert row["auroc_total_noise.npy_n40+40_mean"] == pytest.approx(larger)
