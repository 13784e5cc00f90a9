from pathlib import Path

import numpy as np
import pandas as pd
import pillow_heif
import pytest
import torch
from helpers import assert_identical, bnnrun, configure, refused, result_of, train
from PIL import Image

from bnnrun import load as load_run
from bnnrun.data.images import FULL_DEPTH, decode_all

COLOURS = {"blue": (20, 20, 220), "green": (20, 220, 20), "red": (220, 20, 20)}


def paint(folder, colour, count, seed=0):
    Path(folder).mkdir(parents=True)
    random = np.random.default_rng(seed)
    for index in range(count):
        pixels = (np.array(colour) + random.normal(0, 10, (12 + index % 3, 12, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(f"{folder}/{index}.{('png', 'JPG', 'bmp')[index % 3]}")


def load(kind, path, *extra):
    return configure(f"dataset={kind}", f"dataset.path={path}", *extra).dataset.load()


@pytest.fixture
def photos():
    for name, colour in COLOURS.items():
        paint(f"photos/Train/{name}", colour, 30)
    paint("photos/test/RED", COLOURS["red"], 5, seed=1)
    Path("photos/Train/red/._0.png").write_text("metadata")
    paint("photos/Train/.ipynb_checkpoints", (0, 0, 0), 1)
    return "photos"


def test_classes_are_matched_by_name_and_hidden_files_skipped(photos):
    data = load("images", photos)
    assert data.schema.target.classes == ["blue", "green", "red"]
    assert (len(data.train), len(data.held[0]), data.test.y[:, 0].tolist()) == (81, 9, [2] * 5)
    assert data.schema.inputs.shape == (3, 13, 12)


def test_the_disk_cache_holds_the_same_pixels(photos):
    in_memory = load("images", photos, "dataset.limit=20")
    for _ in range(2):
        assert_identical(
            load("images", photos, "dataset.limit=20", "dataset.memory_gb=0").train.examples(),
            in_memory.train.examples(),
        )
    assert len(list(Path("data/decoded-images").glob("*.bytes"))) == 1


def test_modes_and_rotation_decode_to_what_a_viewer_shows():
    grey = np.tile(np.arange(0, 240, 30, dtype=np.uint8), (8, 1))
    Image.fromarray(grey).save("plain.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(grey).convert("P").save("palette.gif")
    Image.fromarray(np.dstack([np.zeros_like(grey), 255 - grey])).save("transparent.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey).copy()).save("turned.png", exif=exif)
    for decoded in decode_all(sorted(Path().glob("*.*")), (3, 8, 8), FULL_DEPTH):
        assert (decoded == grey[..., None]).all()


def test_bad_folders_are_refused_with_the_cause(photos, capsys):
    def refusal(path):
        return refused(capsys, "train", "dataset=images", f"dataset.path={path}")

    assert "no class folders" in refusal("photos/Train/red")
    cut = Path("photos/Train/red/0.png")
    cut.write_bytes(cut.read_bytes()[:100])
    assert "red/0.png is damaged" in refusal(photos)
    paint("photos/test/pink", (255, 200, 200), 1)
    assert "'pink'" in refusal(photos)


@pytest.mark.renders
def test_a_folder_trains_predicts_and_detects_other_images(photos):
    run = train("method=ibnn", "model=cnn", "dataset=images", f"dataset.path={photos}", "trainer.epochs=10")
    paint("new/a", COLOURS["green"], 3, seed=2)
    paint("new/b", (255, 255, 255), 3)
    assert bnnrun("predict", run, "new", "-o", "out.csv") == 0
    out = pd.read_csv("out.csv")
    assert out["file"].tolist()[:2] == ["a/0.png", "a/1.JPG"]
    assert out["prediction"].tolist()[:3] == ["green"] * 3 and out["unfamiliar"][3:].all()
    np.savez("white.npz", np.ones((4, 20, 20), np.float32))
    assert bnnrun("ood", run, "--against", "new/b", "white.npz") == 0
    assert [found["distance"]["auroc"] for found in result_of(run / "ood")["detection"].values()] == [1, 1]


def test_array_layouts_and_scales_give_the_same_inputs():
    x, y = np.random.default_rng(0).integers(0, 256, (60, 8, 9, 3), np.uint8), np.arange(60) % 3
    np.savez("bytes.npz", x_train=x, y_train=y)
    np.savez("floats.npz", X_train=x.transpose(0, 3, 1, 2) / 255, y_train=y[:, None])
    first, second = (load("arrays", name) for name in ("bytes.npz", "floats.npz"))
    torch.testing.assert_close(*(data.schema.inputs.preprocessor()(data.train.examples()) for data in (first, second)))
    assert first.schema.target == second.schema.target


def test_a_cifar_recipe_runs_on_arrays():
    x, y = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8), np.arange(12) % 2
    np.savez("a.npz", x_train=x[:8], y_train=y[:8], x_test=x[8:], y_test=y[8:])
    run = train("recipe=ibnn_vgg16_cifar100", "dataset=arrays", "dataset.path=a.npz", "trainer.max_steps=1")
    assert torch.load(run / "checkpoint.pt")["schema"]["inputs"]["mean"] == [0.485, 0.456, 0.406]
    assert result_of(run)["test"]["n"] == 4 and "val" not in result_of(run)


def test_feature_rows_learn_a_number():
    x = np.random.default_rng(0).normal(size=(400, 3)) + 1e9
    np.savez("a.npz", x_train=x[:300], y_train=x[:300, 0] - 1e9, x_val=x[300:], y_val=x[300:, 0] - 1e9)
    result = result_of(train("method=sgd", "dataset=arrays", "dataset.path=a.npz", "trainer.epochs=20"))
    assert result["test"]["rmse"] < 0.15 and result["val"]["n"] == 100


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros((9, 2))}, "no array x_train"),
        ({"x_train": np.zeros((9, 2)), "y_train": np.eye(9)}, "looks one-hot"),
        ({"x_train": np.zeros((9, 2)), "y_train": np.zeros(8)}, "a label or numbers for each"),
        ({"x_train": np.full((9, 2), np.inf), "y_train": np.arange(9.0)}, "x_train[0]"),
        ({"x_train": np.array([{}] * 9), "y_train": np.arange(9.0)}, "not made of plain arrays"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arrays, cause, capsys):
    np.savez("a.npz", **arrays)
    assert cause in refused(capsys, "train", "dataset=arrays", "dataset.path=a.npz")


def test_phone_photos_are_read_and_other_files_are_named(capsys):
    pillow_heif.register_heif_opener()
    paint("own/red", COLOURS["red"], 9)
    Path("own/blue").mkdir()
    for index in range(9):
        Image.new("RGB", (16, 16), (0, index, 220)).save(f"own/blue/{index}.HEIC")
    for name in ("own/blue/shot.CR2", "own/red/Thumbs.db"):
        Path(name).touch()
    Image.new("RGB", (8, 8)).save("own/loose.png")
    run = train("model=mlp", "dataset=images", "dataset.path=own", "trainer.folds=1", "trainer.max_steps=40")
    log = (run / "train.log").read_text()
    assert "Skipped 1 file in own, as no known kind of image: blue/shot.CR2" in log and "folder: loose.png" in log
    capsys.readouterr()
    assert bnnrun("predict", run, "own/blue", "-o", "out.csv") == 0
    assert pd.read_csv("out.csv")["prediction"].tolist() == ["blue"] * 9 and "shot.CR2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("low", "high", "kind"), [(0, 4095, np.uint16), (29_000, 31_000, np.uint16), (-1, 1, np.float32)]
)
def test_deep_files_use_the_range_of_the_training_images(low, high, kind):
    random = np.random.default_rng(0)
    for index in range(20):
        Path(f"deep/{index % 2}").mkdir(parents=True, exist_ok=True)
        values = random.uniform(low, high, (32, 32))
        values[0, 0] = 65_535  # a hot pixel
        Image.fromarray(values.astype(kind)).save(f"deep/{index % 2}/{index}.tif")
    data = configure("dataset=images", "dataset.path=deep").load_data()
    assert data.schema.inputs.deep_range == pytest.approx([low, high], abs=0.01 * (high - low))
    assert len(data.test.examples().unique()) > 250


def test_class_folders_that_differ_in_case_alone_can_be_classes():
    for name, colour in zip(("AA", "Aa", "aa"), COLOURS.values(), strict=True):
        paint(f"genes/{name}", colour, 6)
    assert configure("dataset=images", "dataset.path=genes").load_data().schema.target.classes == ["AA", "Aa", "aa"]


@pytest.mark.parametrize("labels", [np.array([3, 7]), np.array(["3", "7"]), np.array([False, True])], ids=str)
def test_python_gives_labels_in_their_own_type(labels):
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("rows.npz", x_train=x, y_train=(y := labels[(x[:, 0] > 0).astype(int)]))
    model = load_run(train("dataset=arrays", "dataset.path=rows.npz", "trainer.folds=1", "trainer.max_steps=60"))
    assert (model.predict(x)["prediction"] == y).mean() > 0.8 and model.classes == labels.tolist()
