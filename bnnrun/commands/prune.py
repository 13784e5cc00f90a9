"""`bnnrun prune`: the test metrics against sparsity. The checkpoint is only read."""

from argparse import Namespace

import pandas as pd

from bnnrun.console import evaluation_bar
from bnnrun.errors import UsageError
from bnnrun.evaluation.pruning import SPARSITIES, Pruner
from bnnrun.reporting.check_plots import plot_pruning
from bnnrun.reporting.text import table
from bnnrun.runs.files import write_json, write_text
from bnnrun.runs.folder import FORMAT, find_run
from bnnrun.runs.trained import open_run


def run(options: Namespace) -> None:
    trained = open_run(find_run(options.run), options.device, options.batch_size, options.trust_code)
    predictor, test = trained.predictor, trained.load_data().test.sample(options.limit)
    pruner = Pruner(predictor.method)
    if not pruner.weights:
        raise UsageError("this network has no weight matrix to prune.")
    with evaluation_bar(predictor, len(test) * len(SPARSITIES) * len(pruner.criteria)):
        frame = pd.DataFrame(
            {"sparsity": sparsity, "criterion": criterion} | predictor.metrics(predictor.score(test, options.n), test)
            for criterion in pruner.criteria
            for sparsity in pruner.each(criterion)
        )
    output, metrics = trained.folder / "prune", ["accuracy" if "accuracy" in frame else "rmse", "nll"]
    write_text(output / "result.csv", frame.to_csv(index=False, lineterminator="\n"))
    state = {"status": trained.status, "steps": trained.progress.step, "draws": predictor.draw_count(options.n)}
    write_json(output / "result.json", {"format": FORMAT, **state, "n": len(test)})
    plot_pruning(output / "sparsity.png", frame, metrics)
    wide = frame.pivot(index="sparsity", columns="criterion", values=metrics)
    header = ["sparsity", *(f"{metric} ({criterion})" for metric, criterion in wide.columns)]
    print(table(header, [[f"{sparsity:.0%}", *row] for sparsity, *row in wide.itertuples()]))
    print(f"\nWritten to {output}")
