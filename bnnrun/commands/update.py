"""`bnnrun update`: a new run that goes on from an old one's posterior."""

from argparse import Namespace
from pathlib import Path

from bnnrun.commands.job import print_outcome, run_job
from bnnrun.commands.new_data import new_data
from bnnrun.commands.overrides import plain_settings
from bnnrun.errors import UsageError
from bnnrun.files import file_digest
from bnnrun.runs.claim import Origin
from bnnrun.runs.folder import find_run
from bnnrun.runs.trained import open_run
from bnnrun.training.updating import plan_update

FIXED = ("dataset", "model", "likelihood", "recipe", "update", "planned")


def run(options: Namespace) -> None:
    settings = plain_settings(options.settings)
    reset, tested = settings.pop("reset", False), settings.pop("dataset.test_fraction", None)
    if not isinstance(reset, bool) or not (tested is None or (isinstance(tested, int | float) and 0 <= tested < 1)):
        raise UsageError("reset is true or false, and dataset.test_fraction a share from 0 to below 1.")
    for key in settings:
        if key.partition(".")[0] in FIXED or key in ("method", "method.name", "method.source", "trainer.folds"):
            raise UsageError(f"{key} cannot change in an update, since the weights rest on it. Train a new run.")
    trained = open_run(folder := find_run(options.run), options.device, options.trust_code)
    folder.require_finished()
    start = trained.located()
    config, notes = plan_update(start, trained.record(), new_data(options), folder.path.resolve().name, tested)
    config = config.overridden({"out": str(folder.path.absolute().parent), "device": options.device} | settings)
    if config.name is not None and Path(config.out, config.name).resolve() == folder.path.resolve():
        raise UsageError(f"name={config.name} is the run that is updated, which stays as it is. Choose another name.")
    print_outcome(run_job(config, reset, origin=Origin(start, file_digest(folder / "checkpoint.pt").hex(), notes)))
