"""One run, told for someone who did not train it."""

import io
from dataclasses import dataclass
from typing import Any

from bnnrun.data.schema import ImageInputs, Schema
from bnnrun.data.tables.columns import describe
from bnnrun.errors import some
from bnnrun.evaluation.importance import features_of
from bnnrun.files import is_ours, read_json
from bnnrun.likelihoods.base import USUAL_LEVEL, Likelihood
from bnnrun.reporting.collect import Run
from bnnrun.reporting.explain_plots import explain_plots
from bnnrun.reporting.figures import panels
from bnnrun.reporting.summary import caveats, headline_rows, short_of_coverage

MOST_LISTED = 100
CLEAR = 2  # standard errors


@dataclass(frozen=True)
class Story:
    run: Run
    schema: Schema
    likelihood: Likelihood
    explained: dict[str, Any]  # what `explain` finds; empty where that could not be run
    why_unexplained: str = ""

    @property
    def result(self) -> dict[str, Any]:
        return self.run.result

    @property
    def title(self) -> str:
        name = self.schema.target.name
        return f"Predicting {self.likelihood.subject if name == 'y' and not self.columns else name}"

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [(own.name, describe(own, 0)) for own in getattr(self.schema.inputs, "columns", ())]

    def introduction(self) -> list[str]:
        inputs, settings, result = self.schema.inputs, self.run.settings, self.result
        if isinstance(inputs, ImageInputs):
            source = (
                f"{'grey' if len(inputs.mean) == 1 else 'colour'} images of {inputs.width} × {inputs.height} pixels"
            )
        else:
            names = list(features_of(inputs))
            source = f"{len(names):,} column{'s' * (len(names) > 1)} ({some(names, 8)})"
        data, rows = self.run.data_file or settings["dataset.name"], result.get("scored_on", "test")
        learned = f"{result['train_n']:,} examples of " if "train_n" in result else ""
        if "update.relearns" in settings:
            data += " and the data before it" if settings["update.relearns"] else ", on top of an earlier run"
        unlearned = (
            ", each by a part of it that had not learned them" if rows == "out-of-fold" else " that it had not learned"
        )
        ways = [f"the latest by {time}" for time in [settings.get("dataset.time", "none")] if time != "none"]
        ways = ways if rows == "test" and not self.run.has_test_file else []
        ways += [f"from {result['groups']:,} groups"] if "groups" in result else []
        return [
            f"From {source}, this model predicts {self.likelihood.purpose_in_words()}.",
            f"It learned from {learned}{data}, with the method {result['method']} and the network {result['model']}. "
            f"It was then measured on {result['test']['n']:,} {rows} examples{unlearned}"
            f"{': ' * bool(ways)}{', '.join(ways)}.",
        ]

    def quality(self) -> str:
        name, title = next(iter(self.likelihood.headline.items()))
        shown = {row[0]: row for row in self.figures()}
        if title not in shown or shown[title][2] is None:
            return ""
        return (
            f"Its {title} ({self.likelihood.meanings[name]}) is {shown[title][1]}. A baseline that looks at no input, "
            f"and always predicts {self.likelihood.baseline_name}, has {shown[title][2]}."
        )

    def figures(self) -> list[list[Any]]:
        """The title, the model's figure, the baseline's, and what it means."""
        meanings = {
            title: next(text for ending, text in self.likelihood.meanings.items() if name.endswith(ending))
            for name, title in self.likelihood.headline.items()
        }
        return [[*row, meanings[row[0]]] for row in headline_rows(self.result, self.likelihood.headline)]

    def warnings(self) -> list[str]:
        return [warning.replace("`", "") for warning in caveats(self.result)]

    def coverage(self) -> list[str]:
        found, test = [], self.result["test"]
        for name, title in self.likelihood.headline.items():
            if name.endswith("coverage95") and test.get(name) is not None:
                by_chance = (USUAL_LEVEL * (1 - USUAL_LEVEL) / test["n"]) ** 0.5
                error = max(self.result.get("standard_error", {}).get(name) or 0, by_chance)
                verdict = "as promised, within chance"
                if abs(gap := test[name] - USUAL_LEVEL) > CLEAR * error:
                    verdict = "more than promised" if gap > 0 else "fewer than promised, so it is too narrow"
                found.append(f"{title} the truth in {test[name]:.1%} of {test['n']:,} examples: {verdict}.")
        return [line if ":" in line.partition(" covers")[0] else f"The {line}" for line in found]

    def shortfalls(self) -> list[str]:
        return short_of_coverage(self.explained) if self.explained else []

    def leading_columns(self) -> str:
        table = self.explained["importance"]
        clear = [row["column"] for row in table if row["importance"] > max(CLEAR * (row["std"] or 0), 0.002)]
        if not clear:
            return "No column clearly helps the predictions."
        rest = len(table) - len(clear)
        others = f" {f'Each of the other {rest:,}' if rest > 1 else 'The other'} adds little or nothing by itself."
        return f"It leans on {some(clear, 6)}{', in that order' * (len(clear) > 1)}.{others * bool(rest)}"

    def plots(self, kind: str) -> list[tuple[str, bytes]]:
        found = []
        for title, plot in explain_plots(self.explained).get(kind, {}).items() if self.explained else ():
            with panels(png := io.BytesIO(), size=(4.4, 3.3)) as (axis,):
                plot(axis)
            found.append((title, png.getvalue()))
        return found

    def own_plots(self) -> list[tuple[str, bytes]]:
        titles = {
            "predictions": "Predictions against the truth",
            "confusion": "What was taken for what",
            "fit": "The fit",
        }
        paths = {title: self.run.folder / f"plots/{name}.png" for name, title in titles.items()}
        return [(title, path.read_bytes()) for title, path in paths.items() if is_ours(path)]

    def later_tests(self) -> list[dict[str, Any]]:
        paths = sorted(
            filter(is_ours, (self.run.folder / "scored").glob("*.json")), key=lambda own: own.stat().st_mtime
        )
        return [
            own | {"rows": headline_rows(own, self.likelihood.headline)}
            for own in map(read_json, paths[-MOST_LISTED:])
            if own["steps"] == self.result["steps"]
        ]
