"""`bnnrun resume`: go on with a run from its own config, even under changed source."""

from argparse import Namespace

from bnnrun.commands.job import print_outcome, run_job
from bnnrun.runs.folder import find_run
from bnnrun.runs.trained import read_config
from bnnrun.runs.whereabouts import located


def run(options: Namespace) -> None:
    folder = find_run(options.run)
    config = located(folder, read_config(folder, options.trust_code)).model_copy(update={"device": options.device})
    if options.processes is not None:
        config = config.with_trainer(processes=options.processes)
    print_outcome(run_job(config, resume=folder))
