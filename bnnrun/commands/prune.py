"""`bnnrun prune`: the test metrics against sparsity. The checkpoint is only read."""

from argparse import Namespace

import pandas as pd
from torch import nn

from bnnrun.commands.each_run import measure_each, request
from bnnrun.console import evaluation_bar
from bnnrun.errors import UsageError
from bnnrun.evaluation.prediction import Passes, score
from bnnrun.evaluation.pruning import SPARSITIES, Pruner
from bnnrun.evaluation.scoring import metrics
from bnnrun.files import write_json, write_text
from bnnrun.reporting.check_plots import plot_pruning
from bnnrun.reporting.text import table
from bnnrun.runs.migration import FORMAT
from bnnrun.runs.trained import TrainedRun


def run(options: Namespace) -> None:
    measure_each(options, _measure)


def _measure(trained: TrainedRun, options: Namespace) -> None:
    output = trained.folder.output("prune")
    model, test = trained.with_unseen_rows(options.limit)
    pruner = Pruner(nn.ModuleList(model.copies))
    if not pruner.weights:
        raise UsageError("this network has no weight matrix to prune.")
    with evaluation_bar(len(test) * len(SPARSITIES) * len(pruner.criteria)) as bar:
        passes = Passes(options.n, options.batch_size, on_progress=bar.update)
        frame = pd.DataFrame(
            {"sparsity": sparsity, "criterion": criterion} | metrics(model, score(model, test, passes), test)
            for criterion in pruner.criteria
            for sparsity in pruner.each(criterion)
        )
    shown = [model.likelihood.main_metric, "nll"]
    write_text(output / "result.csv", frame.to_csv(index=False, lineterminator="\n"))
    state = trained.state | {"draws": model.draw_count(options.n)}
    write_json(output / "result.json", {"format": FORMAT, **state, "n": len(test), "request": request(options)})
    plot_pruning(output / "sparsity.png", frame, shown)
    wide = frame.pivot(index="sparsity", columns="criterion", values=shown)
    header = ["sparsity", *(f"{metric} ({criterion})" for metric, criterion in wide.columns)]
    print(table(header, [[f"{sparsity:.0%}", *row] for sparsity, *row in wide.itertuples()]))
    print(f"\nWritten to {output}")
