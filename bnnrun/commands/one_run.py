"""What `report` tells of a single run. Unlike a comparison, it needs torch."""

import logging
from dataclasses import replace

from bnnrun.commands.explain import explanation
from bnnrun.data.schema import ImageInputs
from bnnrun.errors import UsageError, first_line
from bnnrun.evaluation.prediction import Passes
from bnnrun.files import read_json
from bnnrun.reporting.collect import Run
from bnnrun.reporting.story import Story
from bnnrun.runs.store import load_checkpoint
from bnnrun.runs.trained import open_run, stored_settings

log = logging.getLogger(__name__)


def story_of(run: Run) -> Story:
    """With what `explain` has written, or else finds now. Images are left to it, since they may take minutes."""
    folder, path = run.folder, run.folder / "explain/result.json"
    schema = (checkpoint := load_checkpoint(folder)).schema
    story = Story(run, schema, stored_settings(folder).new_likelihood(schema.target), {})
    if path.exists() and (found := read_json(path)).get("steps") == run.result["steps"]:
        return replace(story, explained=found)
    if isinstance(schema.inputs, ImageInputs):
        return story
    try:
        return replace(story, explained=explanation(open_run(folder, checkpoint=checkpoint), Passes()))
    except UsageError as error:
        log.warning("The page lacks the columns' importance: %s Type `bnnrun explain` first.", first_line(error))
        return replace(story, why_unexplained="Which columns matter has not been measured: `bnnrun explain` does that.")
