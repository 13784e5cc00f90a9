"""timm's pretrained networks: finding their weights, and building them from the bytes that a run keeps."""

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from bnnrun.devices import CPU, private_randomness
from bnnrun.errors import UsageError, first_line, suggest

USUAL = "vit_small_patch14_dinov2.lvd142m"  # what a file is taken for, where nothing says what it holds
WEIGHTS = "model.safetensors"
DESCRIPTION = "bnnrun.description"
CONNECT_SECONDS = 8
RESUME = "A run that has begun has its own copy: go on with `bnnrun resume`."


class Description(NamedTuple):
    architecture: str
    arguments: dict[str, Any]
    outputs: int  # of the classifier that came with it, if any
    side: int
    has_fixed_side: bool  # once it is built
    mean: list[float]
    std: list[float]
    interpolation: str


def fetch(backbone: str) -> bytes:
    """The weights and their description, from a timm name or an absolute path."""
    import timm

    path = Path(backbone)
    if not path.is_absolute():
        settings, arguments = _registered(backbone), dict[str, Any]()
        path = _download(backbone, settings)
    else:
        path = path / WEIGHTS if path.is_dir() else path
        if not path.is_file():
            raise UsageError(f"model.backbone: there is no file {path}. {RESUME}")
        settings, arguments = _settings_of(path)
    try:
        state = timm.models.load_state_dict(str(path))
        if DESCRIPTION in state:  # a run's own copy
            return path.read_bytes()
        state = {name: own.contiguous().clone() for name, own in state.items()}
    except Exception:  # what a damaged file raises depends on where it is damaged
        raise UsageError(f"{path} is damaged, or holds no network's weights.") from None
    if settings["input_size"][0] != 3:
        raise UsageError(f"model.backbone={backbone} is not for colour images. Choose another.")
    heads = [head] if isinstance(head := settings["classifier"] or (), str) else head
    outputs = next((len(state[f"{name}.weight"]) for name in heads if f"{name}.weight" in state), 0)
    description = Description(
        architecture=settings["architecture"],
        arguments=arguments,
        outputs=outputs,
        side=settings["input_size"][-1],
        has_fixed_side=settings["fixed_input_size"],
        mean=settings["mean"],
        std=settings["std"],
        interpolation=settings["interpolation"],
    )
    text = json.dumps(description._asdict())
    return safetensors.torch.save(state | {DESCRIPTION: torch.tensor(list(text.encode()), dtype=torch.uint8)})


@lru_cache(2)
def describe(kept: bytes) -> Description:
    return Description(**json.loads(bytes(safetensors.torch.load(kept)[DESCRIPTION].tolist())))


def build(kept: bytes, side: int) -> tuple[nn.Module, int]:
    """The network without its classifier, and the width of its features. Nothing is downloaded."""
    import timm

    own, state = describe(kept), safetensors.torch.load(kept)
    del state[DESCRIPTION]
    # With the same classes on both sides, timm requires every weight to be there.
    source = {"state_dict": state, "num_classes": own.outputs, "label_offset": 0, "custom_load": False}
    arguments = own.arguments | {"num_classes": own.outputs} | ({"img_size": side} if own.has_fixed_side else {})
    try:
        with private_randomness(CPU), torch.no_grad():
            network = timm.model_entrypoint(own.architecture)(True, pretrained_cfg_overlay=source, **arguments)
            if own.outputs:
                network.reset_classifier(0)
            features: Tensor = network.eval()(torch.zeros(1, 3, side, side))
    except Exception as error:
        reason = " ".join(str(error).split())
        raise UsageError(
            f"model.backbone does not load as {own.architecture} at {side} pixels: {reason[:160]}\n"
            "Name its file after its timm model, as in resnet18.a1_in1k.safetensors, or put its config.json beside it."
        ) from None
    return network, features.shape[1]


def _registered(name: str) -> dict[str, Any]:
    import timm

    if not timm.is_model_pretrained(name):
        raise UsageError(
            f"model.backbone={name} is no file, and no pretrained model of timm's. "
            + suggest(name, timm.list_pretrained())
        )
    return vars(timm.models.get_pretrained_cfg(name)) | {"architecture": name.partition(".")[0]}


def _settings_of(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """timm's settings for these weights, and their architecture's arguments."""
    import timm

    is_named = timm.is_model_pretrained(path.stem)
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads(path.with_name("config.json").read_bytes())
        if not is_named or config["architecture"] == path.stem.partition(".")[0]:
            settings = vars(timm.models.PretrainedCfg()) | config["pretrained_cfg"]
            return settings | {"architecture": config["architecture"]}, config.get("model_args", {})
    return _registered(path.stem if is_named else USUAL), {}


def _download(name: str, settings: dict[str, Any]) -> Path:
    import huggingface_hub as hub

    repository, file = settings["hf_hub_id"], settings["hf_hub_filename"] or WEIGHTS
    if not repository:
        raise UsageError(f"{name} is not on the model hub. Give its weights as model.backbone={name}.pth.")
    if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        # A download that finds no network tries again for minutes.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "README.md"), timeout=CONNECT_SECONDS)
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # of the hub's HTTP library, which changes between its releases
        raise UsageError(
            f"the backbone could not be downloaded: {hub.hf_hub_url(repository, file)} ({first_line(error)[:80]})\n"
            f"Fetch it elsewhere and give that local file as model.backbone={name}{Path(file).suffix}, "
            "or train from scratch with model=quicknet. " + RESUME
        ) from None
