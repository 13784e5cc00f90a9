import re
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import METHODS, bnnrun, houses, prepare, refused, table_settings, train

from bnnrun import load
from bnnrun.nn.noise import supplying

DOC = Path(__file__).parents[2] / "docs/after-training.md"


def assert_agree(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-5)
        else:
            assert list(map(str, found[name])) == list(map(str, values))


def test_the_documented_lines_give_predicts_columns_for_categories_gaps_and_a_date():
    frame = houses(200).assign(district=lambda own: own["district"].replace("Nord", "McNord"))
    run = train(
        *table_settings(frame, "price"), "trainer.folds=2", "trainer.epochs=3", "trainer.draws=4", "likelihood=zeros"
    )
    assert bnnrun("export", run, "-o", "houses.onnx") == 0
    new = houses(40, 1).assign(district=["McNord", "SÜD", "Ost", None, " Île Verte"] * 8)
    new.loc[0, "area"], new.loc[5, "area"], new.loc[6, "sold"] = 5000, np.nan, None
    new.to_csv("new_houses.csv", index=False)
    exec(re.search(r"```python\n(.*?)```", DOC.read_text(encoding="utf-8"), re.DOTALL)[1], namespace := {})
    assert_agree(namespace["predictions"], expected := load(run).predict(new))
    assert (
        expected["unfamiliar_reason"].nunique() >= 4
        and str(Path(__file__).parents[2]).encode() not in Path("houses.onnx").read_bytes()
    )


def test_images_with_sets_a_threshold_and_a_mirror(capsys):
    x = np.random.default_rng(0).integers(0, 256, (60, 16, 18, 3), np.uint8)
    np.savez("images.npz", x_train=x, y_train=np.arange(60) % 2)
    settings = "model=quicknet", "model.widths=[8]", "trainer.mirror=true", "trainer.folds=1", "trainer.epochs=1"
    run = train("dataset=arrays", "dataset.path=images.npz", "method=bgd", *settings)
    assert bnnrun("export", run, "-o", "model.onnx", "--level", "0.5", "0.9", "--threshold", "0.4", "-n", "2") == 0
    session, new = onnxruntime.InferenceSession("model.onnx"), np.concatenate([x[:4], x[:2] // 8])
    found = pd.DataFrame(
        dict(zip((own.name for own in session.get_outputs()), session.run(None, {"image": new}), strict=True))
    )
    assert_agree(found, load(run).predict(new, 2, [0.5, 0.9], threshold=0.4))
    assert session.run(["p_1"], {"image": new[:1]})[0] == pytest.approx(found["p_1"][0])
    assert ".onnx" in refused(capsys, "export", run, "-o", run / "checkpoint.pt")


def test_a_file_that_disagrees_with_predict_is_not_written(digits_run, capsys):
    Path("model.onnx").write_text("earlier")
    with patch("bnnrun.exporting.numbers._linked", lambda model, outputs: 1.1 * outputs):
        assert bnnrun("export", digits_run, "-o", "model.onnx", "-n", "1") == 1
    assert "differs from predict" in capsys.readouterr().err and Path("model.onnx").read_text() == "earlier"


@pytest.mark.parametrize("method", METHODS)
def test_all_of_a_draws_noise_can_be_put_in_a_graph(method):
    """Tracing takes seconds, so here each method only shows what export relies on."""
    model, x, noted = prepare(f"method={method}").model, torch.randn(5, 1), []
    copy = model.copies[0]

    def note(make):
        noted.append(make())
        return noted[-1]

    with model.evaluating():
        with supplying(note):
            first = copy.draws(x, range(1))
        with supplying(partial(next, iter(noted))):
            again = copy.draws(x, range(copy.components, copy.components + 1))
    assert again.equal(first)
