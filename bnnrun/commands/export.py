"""`bnnrun export`: one ONNX file, written once it agrees with `predict`."""

import importlib.util
import logging
from argparse import Namespace
from pathlib import Path

from bnnrun.commands.predict import asked_columns
from bnnrun.errors import UsageError, some
from bnnrun.files import replacing
from bnnrun.runs.folder import find_run
from bnnrun.runs.trained import open_run

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    output = Path(options.output).expanduser()
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise UsageError(f"-o {output}: name a file that ends in .onnx.")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError("export needs bnnrun's onnx extra: pip install onnx onnxscript onnxruntime")
    trained = open_run(folder := find_run(options.run), "cpu", options.trust_code)
    folder.require_finished()
    from bnnrun.exporting.check import largest_difference
    from bnnrun.exporting.graph import export

    model = trained.model.in_float32()
    asked = asked_columns(model, options)
    log.info("Exporting %d draws.", model.draw_count(options.n))
    file = export(model, asked, options.n)
    inputs, outputs = (some((own.name for own in side), 12) for side in (file.graph.input, file.graph.output))
    contents = file.SerializeToString()
    del file
    difference = largest_difference(contents, model, asked, options.n)
    with replacing(output, claimed=True) as written:
        written.write(contents)
    print(f"Inputs:  {inputs}\nOutputs: {outputs}")
    print(f"Written to {output} ({len(contents) / 1e6:,.1f} MB). It agrees with predict to {difference:.0e}.")
