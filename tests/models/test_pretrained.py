import json
import pickle
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import (
    assert_same_run,
    bnnrun,
    configure,
    each_method,
    interrupt_at,
    prepare,
    refused,
    result_of,
    tiny_backbone,
    train,
    weights_of,
)
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from bnnrun import load
from bnnrun.models.frozen import FrozenNetwork

FOLDER = ["dataset=images", "dataset.path=photos"]
QUICK = ["trainer.folds=2", "trainer.epochs=12", "trainer.draws=8"]


@pytest.fixture(autouse=True)
def photos():
    random = np.random.default_rng(0)
    for name, colour in {"blue": (20, 20, 200), "green": (20, 200, 20), "red": (200, 20, 20)}.items():
        Path(f"photos/{name}").mkdir(parents=True)
        for index in range(20):
            pixels = (colour + random.normal(0, 20, (32, 32, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{index}.png")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the hub's client at a port of this machine, with an empty cache."""

    def point_at(port):
        monkeypatch.setattr(constants, "ENDPOINT", endpoint := f"http://127.0.0.1:{port}")
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    return point_at


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_features_are_timms_own_at_its_size_and_normalisation(name, mode):
    for path in Path("photos").glob("*/*"):
        Image.open(path).convert(mode).resize((160, 160)).save(path)
    setting, _ = tiny_backbone(name)
    setup = prepare(*FOLDER, setting, "trainer.precision=fp32")
    network = timm.create_model(name).eval()
    network.load_state_dict(load_file(f"{name}.safetensors"))
    network.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network) | {"crop_pct": 1.0})
    test = setup.data.test
    images = [Image.fromarray(own.squeeze().numpy()).convert("RGB") for own in test.examples()]
    expected = network(torch.stack([transform(image) for image in images]))
    found = setup.model.prepared(test)[0].examples()
    torch.testing.assert_close(found, F.layer_norm(expected, expected.shape[1:]), atol=1e-3, rtol=1e-3)


def test_a_run_computes_each_images_features_once_and_needs_only_its_folder(capsys):
    call, seen = FrozenNetwork.__call__, []
    with patch.object(FrozenNetwork, "__call__", lambda self, x: seen.append(len(x)) or call(self, x)):
        run = train(*FOLDER, *tiny_backbone(), *QUICK)
        assert sum(seen) == 60
        assert bnnrun("predict", run, "photos", "-o", "first.csv") == 0 and sum(seen) == 120
    assert result_of(run)["model"] == "pretrained" and result_of(run)["test"]["accuracy"] == 1
    next(Path().glob("*.safetensors")).unlink()
    assert bnnrun("test", run) == bnnrun("ood", run, "--limit", 3) == bnnrun("prune", run) == 0
    assert result_of(run / "images")["test"] == pytest.approx(result_of(run)["test"])
    model = pickle.loads(pickle.dumps(load(run)))
    np.testing.assert_allclose(model.predict("photos")["p_red"], pd.read_csv("first.csv")["p_red"], atol=1e-5)
    stripes = np.zeros((2, 32, 32, 3), np.uint8)
    stripes[:, ::2] = 255
    assert model.predict(stripes)["unfamiliar"].all()

    train(*FOLDER, f"model.backbone={run}/backbone.safetensors", "model.side=32", *QUICK, name="second")
    assert result_of("experiments/second")["test"] == result_of(run)["test"]
    (run / "backbone.safetensors").write_bytes(b"other")
    assert "backbone.safetensors is missing, or has changed" in refused(capsys, "predict", run, "photos")


@pytest.mark.parametrize("method", each_method())
@pytest.mark.parametrize("finetune", [False, True])
def test_every_method_learns_and_only_finetuning_moves_the_backbone(method, finetune):
    settings = [f"method={method}", f"model.finetune={finetune}", *tiny_backbone("test_vit.r160_in1k")]
    setup = prepare(*FOLDER, *settings, "trainer.precision=fp32")
    before = {name: weight.clone() for name, weight in setup.method.named_parameters()}
    batch = next(setup.plan.batches(0))
    losses = [setup.stepper(batch, step, step / 100).item() for step in range(12)]
    moved = [name for name, weight in setup.method.named_parameters() if not torch.equal(weight, before[name])]
    assert losses[-1] < 0.85 * losses[0]
    assert any("patch_embed" in name for name in moved) == finetune
    assert any("qkv.z_mean" in name for name in moved) == (finetune and method == "ibnn")


@pytest.mark.parametrize("finetune", [False, True])
def test_it_resumes_exactly_without_the_backbones_file(finetune):
    settings = [*FOLDER, *tiny_backbone(), f"model.finetune={finetune}", *QUICK, "trainer.epochs=2"]
    whole, stopped = train(*settings), interrupt_at(1, *settings)
    next(Path().glob("*.safetensors")).unlink()
    assert bnnrun("resume", stopped) == 0
    assert_same_run(whole, stopped)
    assert len(weights_of(whole)) == 2


def test_a_name_is_downloaded_once(hub):
    tiny_backbone(name := "test_resnet.r160_in1k")
    weights, asked = Path(f"{name}.safetensors").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(200)
            for key, value in {"ETag": '"e"', "X-Repo-Commit": "0" * 40, "Content-Length": len(weights)}.items():
                self.send_header(key, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(weights)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        hub(server.server_port)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        downloaded = configure(*FOLDER, f"model.backbone={name}").model.kept()
        server.shutdown()
    assert f"/timm/{name}/resolve/main/model.safetensors" in asked
    assert downloaded == configure(*FOLDER, f"model.backbone=timm/{name}").model.kept()
    assert downloaded == configure(*FOLDER, f"model.backbone={name}.safetensors").model.kept()


def test_with_no_network_the_error_names_the_ways_on(hub, capsys):
    with socket.socket() as unanswered, patch("time.sleep", side_effect=pytest.fail):
        unanswered.bind(("127.0.0.1", 0))
        hub(unanswered.getsockname()[1])
        message = refused(capsys, "train", *FOLDER)
    assert "local file as model.backbone=" in message and "model=quicknet" in message
    assert not Path("experiments").exists()


def test_a_folder_from_the_hub_is_known_by_its_config():
    tiny_backbone(name := "test_resnet.r160_in1k")
    Path("from hub").mkdir()
    shutil.copy(f"{name}.safetensors", "from hub/model.safetensors")
    own = {"input_size": [3, 48, 48], "classifier": "fc"}
    Path("from hub/config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": own}))
    assert configure(*FOLDER, "model.backbone=from hub").model.own_side() == 48
    shutil.move(f"{name}.safetensors", "from hub")
    assert configure(*FOLDER, f"model.backbone=from hub/{name}.safetensors").model.own_side() == 48


def test_a_classifier_with_its_own_batch_norm_is_taken_off():
    setup = prepare(*FOLDER, *tiny_backbone("repvit_m0_9"))
    assert setup.model.prepared(setup.data.test)[0].examples().shape == (12, 384)


def test_bad_backbones_and_inputs_are_refused(capsys):
    def refusal(*settings):
        return refused(capsys, "train", *settings)

    setting, side = tiny_backbone(name := "test_resnet.r160_in1k")
    assert "Did you mean resnet18" in refusal(*FOLDER, "model.backbone=resnet18.a1_in1")
    assert "no file" in refusal(*FOLDER, "model.backbone=gone.safetensors")
    assert "damaged" in refusal(*FOLDER, "model.backbone=photos/red/0.png")
    assert "needs images" in refusal("model=pretrained", "dataset=x3-regression", setting)
    assert "permuted" in refusal(*FOLDER, setting, side, "dataset.stream=permuted")
    assert "frozen backbone" in refusal(*FOLDER, setting, side, "trainer.mirror=true")
    state = load_file(f"{name}.safetensors")
    del state["bn1.weight"]
    save_file(state, f"{name}.safetensors")
    assert "does not load as test_resnet" in refusal(*FOLDER, setting)


def test_settings_of_mlp_still_choose_it():
    assert configure(*FOLDER, "model.hidden=8").model.name == "mlp"
