"""A command-line experiment runner for Bayesian neural networks."""

import importlib
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `bnnrun --help` does not wait for torch.
_HOMES = {
    "load": "api",
    **dict.fromkeys(["BNNRegressor", "BNNClassifier"], "estimators"),
    "UsageError": "errors",
    **dict.fromkeys(["Method", "GradientMethod", "Loss"], "methods.base"),
    "of_draw": "nn.noise",
    "BGD": "nn.bgd",
    "MeanField": "nn.mean_field",
    **dict.fromkeys(["StoLinear", "StoConv1d", "StoConv2d", "StoConv3d"], "nn.implicit_layers"),
    **dict.fromkeys(["to_implicit", "implicit_kl", "parameter_groups"], "nn.implicit"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bnnrun' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bnnrun.{_HOMES[name]}"), name)
