"""From a file's inputs to `predict`'s columns, by the code that `predict` runs. Text is still codes here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor

from bnnrun.data.schema import ImageInputs, RowInputs, conform_images
from bnnrun.data.tables.columns import waves
from bnnrun.data.tables.notation import as_numbers
from bnnrun.evaluation.columns import Asked
from bnnrun.evaluation.familiarity import reasons_from
from bnnrun.evaluation.prediction import correction
from bnnrun.evaluation.views import last_features, views
from bnnrun.exporting.networks import Networks
from bnnrun.exporting.tracing import traced
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import Columns, Named
from bnnrun.methods.base import Method

EXAMPLE_ROWS = 3


def example_inputs(model: FittedModel) -> dict[str, Tensor]:
    """Under their names. A category is given by its code."""
    inputs = model.schema.inputs
    if isinstance(inputs, ImageInputs):
        kind = torch.uint8 if (inputs.black, inputs.white) in ((0, 1), (0, 255)) else torch.float32
        return {"image": torch.zeros(EXAMPLE_ROWS, inputs.height, inputs.width, len(inputs.mean), dtype=kind)}
    if not inputs.columns:
        return {"x": torch.zeros(EXAMPLE_ROWS, len(inputs.mean), dtype=torch.float64)}
    kinds = {own.name: torch.long if own.categories else torch.float64 for own in inputs.columns}
    return {name: torch.zeros(EXAMPLE_ROWS, dtype=kind) for name, kind in kinds.items()}


def trace_model(model: FittedModel, asked: Asked, n: int | None) -> tuple[onnx.ModelProto, Columns]:
    """The graph has an output for each of the columns, which tell only their names and shapes."""
    examples, columns = list(example_inputs(model).values()), Columns()
    with model.evaluating():
        networks = Networks(_network_inputs(model, _stored(model, examples)).contiguous())
        are_apart = model.config.method.is_users_code  # whose components may be networks of their own
        draws = [
            [
                networks.prepare(f"draw{index % copy.components * are_apart}", copy, partial(_draw, index))
                for index in indices
            ]
            for copy, indices in zip(model.copies, model.draw_indices(n), strict=True)
        ]
        has_features = isinstance(model.schema.inputs, ImageInputs) and model.frozen is None
        features = [
            networks.prepare("features", own, partial(last_features, model)) for own in model.copies * has_features
        ]

        def compute(given: list[Tensor], nothing: list[Tensor]) -> list[Tensor]:
            x = _network_inputs(model, raw := _stored(model, given))
            outputs = torch.stack([_outputs(model, own, x) for own in draws])
            predictive = model.likelihood.predictive(_linked(model, outputs), correction(model, lambda: raw))
            why = reasons_from(model, views(model, x, lambda copy, x: features[copy](x)), lambda: raw)
            columns.update(asked.columns(model, predictive.summary(asked.levels)))
            columns.update(unfamiliar=why.chosen > 0, unfamiliar_reason=why)
            return [own.chosen if isinstance(own, Named) else own for own in columns.values()]

        graph = traced(compute, examples)
    networks.complete(graph)
    return graph, columns


def _draw(index: int, method: Method[Any], x: Tensor) -> Tensor:
    return method.draws(x, range(index, index + 1))[0]


def _outputs(model: FittedModel, draws: list[Callable[[Tensor], Any]], x: Tensor) -> Tensor:
    sides = [x, x.flip(3)] if model.config.trainer.mirror else [x]
    outputs = [torch.stack([draw(side) for draw in draws]) for side in sides]
    return outputs[0] if len(outputs) == 1 else (outputs[0] + outputs[1]) / 2


def _linked(model: FittedModel, outputs: Tensor) -> Tensor:
    """In one go where the link has no state of its own, since tracing takes time for every operation."""
    if not model.likelihood.state_dict():
        return model.likelihood.link(outputs)
    return torch.stack([copy.likelihood.link(own) for copy, own in zip(model.copies, outputs.unbind(), strict=True)])


def _stored(model: FittedModel, given: list[Tensor]) -> Tensor:
    inputs = model.schema.inputs
    if not isinstance(inputs, RowInputs):
        return conform_images(given[0], (0, 255), inputs) if given[0].dtype == torch.uint8 else given[0]
    features = []
    for column, values in zip(inputs.columns, given, strict=False):
        for mark in as_numbers(getattr(model.config.dataset, "missing", ())) if column.kind == "number" else ():
            values = values.masked_fill(values == values.new_tensor(mark), torch.nan)
        features += [values.double(), *waves(values, column.cycles)]
    return inputs.standardized(torch.stack(features, dim=1) if features else given[0])


def _network_inputs(model: FittedModel, raw: Tensor) -> Tensor:
    x = model.preprocess(raw)
    return x if model.frozen is None else model.frozen.network(x)
