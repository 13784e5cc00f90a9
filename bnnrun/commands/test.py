"""`bnnrun test`: all metrics on the run's test set."""

from argparse import Namespace

import numpy as np

from bnnrun.console import evaluation_bar
from bnnrun.evaluation.prediction import Passes
from bnnrun.evaluation.scoring import examples_to_score, score_run
from bnnrun.files import replacing, write_json
from bnnrun.reporting.summary import full_summary
from bnnrun.runs.folder import find_run
from bnnrun.runs.result import describe_run
from bnnrun.runs.trained import open_run


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.trust_code)
    output = trained.folder.output("test")
    model, data = trained.model, trained.load_data()
    with evaluation_bar(examples_to_score(data, options.limit)) as bar:
        scored = score_run(model, data, Passes(options.n, options.batch_size, on_progress=bar.update), options.limit)
    result = describe_run(trained.status, model.config, data.schema, trained.progress, model.device) | scored.figures
    if "continual" in (trained_result := trained.folder.result()):
        result["continual"] = trained_result["continual"]  # the networks after earlier tasks are gone
    for name, values in (("predictions", model.likelihood.predictions(scored.summary)), ("rows", scored.split.rows)):
        with replacing(output / f"{name}.npy") as file:
            np.save(file, values.numpy())
    write_json(output / "result.json", result)
    print(f"{full_summary(result, model.likelihood.headline)}\n\nWritten to {output}")
