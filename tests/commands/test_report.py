import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, refused, result_of
from PIL import Image
from scipy.stats import sem

from bnnrun.reporting.collect import collect
from bnnrun.reporting.comparison import sections_of
from bnnrun.reporting.reliability import pooled_bins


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


@pytest.mark.renders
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


@pytest.mark.renders
def test_validation_picks_and_a_setting_that_is_better_on_test_alone_is_not_bold(variant, capsys):
    for seed in (1, 2):
        variant(f"a{seed}", {"seed": seed, "name": f"small-{seed}"}, {"val.nll": 0.2, "test.nll": 0.5})
        variant(f"b{seed}", {"seed": seed, "method.components": 9}, {"val.nll": 0.3, "test.nll": 0.1})
        changes = {"seed": seed, "method.name": "sgd", "trainer.draws": 1, "name": None}
        variant(f"c{seed}", changes, {"val.nll": 0.1, "test.nll": 0.7})
    assert bnnrun("report", "-o", "out", "--columns", "val_nll,nll") == 0
    assert re.search(r"1\* +ibnn +mlp +components=4 +2 +0.200 ± 0.000 +0.500", capsys.readouterr().out)
    rows = [line.split(" & ") for line in Path("out/summary.tex").read_text().splitlines() if " & " in line]
    assert rows[0] == ["method", "settings", "runs", "val. NLL", r"NLL \\"]
    assert [row[:2] for row in rows[1:]] == [[r"ibnn$^\ast$", "components=4"], ["ibnn", "components=9"], ["sgd", ""]]
    assert [["textbf" in cell for cell in row[3:]] for row in rows[1:]] == [
        [False, True],
        [False, False],
        [True, False],
    ]
    assert [line.label for line in sections_of(collect([Path("experiments")])[0], [])[0].lines] == [
        "small",
        "run",
        "sgd",
    ]
    assert Path("out/figures/training_loss.pdf").read_bytes().startswith(b"%PDF")
    assert Image.open("out/figures/training_loss.png").width > 1000
    assert "Did you mean accuracy?" in refused(capsys, "report", "--columns", "acuracy")


def test_nearly_empty_reliability_bins_are_joined():
    bins = {"count": [1, 2, 30, 5, 900], "confidence": [0.3, 0.5, 0.7, 0.8, 0.99], "accuracy": [1, 0, 0.7, 1, 0.99]}
    confidence, accuracy, errors = pooled_bins([bins])
    assert accuracy == pytest.approx([27 / 38, 0.99]) and confidence == pytest.approx([26.3 / 38, 0.99])
    assert errors[1] == pytest.approx((0.99 * 0.01 / 900) ** 0.5)


def test_runs_on_other_splits_are_not_picked_between(variant, capsys):
    variant("a", {"name": "lr0.01"})
    variant("b", {"name": "lr0.01-seed1", "seed": 1})
    variant("c", {"dataset.seed": 1, "method.lr": 0.5, "name": "s0-slow"})
    variant("d", {"dataset.seed": 1, "method.lr": 0.5, "name": "s1-slow", "seed": 1})
    assert report()["picked"].isna().all() and "measured on other examples" in capsys.readouterr().out
    assert [line.label for line in sections_of(collect([Path("experiments")])[0], [])[0].lines] == ["lr0.01", "slow"]


def test_the_pick_is_by_the_validation_nll_that_is_shown(variant):
    flattered = variant("a", {}, {"val.nll": 0.0})
    variant("b", {"method.components": 9}, {"val.nll": 0.01})
    assert bnnrun("test", flattered) == 0
    summary = report()
    assert summary["picked"].tolist() == [False, True] and summary["val_nll_mean"].idxmin() == 1
