"""`bnnrun test`: all metrics on the run's test set."""

from argparse import Namespace

import numpy as np

from bnnrun.console import evaluation_bar
from bnnrun.evaluation.scoring import score_splits
from bnnrun.reporting.text import metrics_table
from bnnrun.runs.files import replacing, write_json
from bnnrun.runs.folder import find_run
from bnnrun.runs.result import describe_run
from bnnrun.runs.trained import open_run


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.batch_size, options.trust_code)
    predictor, data = trained.predictor, trained.load_data()
    test, val = data.test.sample(options.limit), data.val and data.val.sample(options.limit)
    with evaluation_bar(predictor, len(test) + len(val or ())):
        figures, summary = score_splits(predictor, test, val, options.n)
    result = describe_run(trained.status, trained.config, data.schema, trained.progress, predictor.device) | figures
    if "continual" in (trained_result := trained.folder.result()):
        result["continual"] = trained_result["continual"]  # the networks after earlier tasks are gone
    output = trained.folder / trained.config.dataset.name
    for name, values in (("predictions", predictor.likelihood.predictions(summary)), ("rows", test.rows)):
        with replacing(output / f"{name}.npy") as file:
            np.save(file, values.numpy())
    write_json(output / "result.json", result)
    print(f"{metrics_table(result)}\n\nWritten to {output}")
