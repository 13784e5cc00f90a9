"""The whole file: the traced numbers, with text on both sides and the names that users know."""

import onnx
from onnx import TensorProto, helper

from bnnrun import __version__
from bnnrun.evaluation.columns import Asked, input_name
from bnnrun.exporting.numbers import example_inputs, trace_model
from bnnrun.exporting.text import ML_DOMAIN, ML_VERSION, TextNodes, spellings
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import Named

INNER = "bnnrun/"  # begins every other name, so that none is a column's
IR_VERSION = 9  # that of the operators, so that an older runtime opens the file


def export(model: FittedModel, asked: Asked, n: int | None) -> onnx.ModelProto:
    file, columns = trace_model(model, asked, n)
    graph, text = file.graph, TextNodes()
    categories = {own.name: own for own in getattr(model.schema.inputs, "columns", ()) if own.categories}
    missing, public = getattr(model.config.dataset, "missing", []), dict[str, str]()
    names = list(example_inputs(model))
    for name, value in zip(names, graph.input, strict=True):
        inner, value.name = value.name, f"given_{len(public)}"
        public[value.name] = input_name(name, names, columns)
        source = text.codes(value.name, spellings(categories[name], missing)) if name in categories else value.name
        text.nodes.append(helper.make_node("Identity", [source], [inner]))
        _describe(value, is_text=name in categories)
    leading, text.nodes = text.nodes, []
    for (name, column), value in zip(columns.items(), graph.output, strict=True):
        source = value.name
        if isinstance(column, Named):
            source = (text.named if column.chosen.dim() == 1 else text.joined)(source, column.names)
        value.name = text.add("Identity", source)
        public[value.name] = name
        _describe(value, is_text=isinstance(column, Named))
    nodes = [*leading, *graph.node, *text.nodes]
    for field in ("node", "value_info", "metadata_props"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    _rename(file, public)
    file.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_VERSION))
    file.producer_name, file.producer_version, file.ir_version = "bnnrun", __version__, IR_VERSION
    return file


def _describe(value: onnx.ValueInfoProto, is_text: bool) -> None:
    kind = value.type.tensor_type
    kind.shape.dim[0].dim_param = "rows"
    if is_text:
        kind.elem_type = TensorProto.STRING
        del kind.shape.dim[1:]


def _rename(file: onnx.ModelProto, public: dict[str, str]) -> None:
    """Also drops torch's notes, which hold the paths of this machine's source files."""

    def renamed(name: str) -> str:
        return name and public.get(name, INNER + name)

    graph = file.graph
    for node in graph.node:
        node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = renamed(value.name)
    inner = (node for function in file.functions for node in function.node)
    for part in (*graph.node, *inner, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
