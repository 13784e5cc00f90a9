"""A run's result in the terminal: briefly after training, and in full for `bnnrun test`."""

import math
import textwrap
from typing import Any

from bnnrun.reporting.text import table

MOST_CLASS_LINES, MOST_COLUMN_LINES, MOST_SHORTFALLS = 10, 15, 5
WIDTH = 100
STAND_INS = {
    "out-of-fold": "There are no test rows, so these figures are out-of-fold.",
    "validation": "There are no test rows, so these figures are those of the validation rows.",
}
CHOSE_TOO = "The same rows chose the epochs and set the calibration, so the coverage here is no independent check."


def headline_rows(result: dict[str, Any], headline: dict[str, str]) -> list[list[Any]]:
    """Each figure's title, its value with its standard error, and the baseline's."""
    errors, baseline = result.get("standard_error", {}), result.get("baseline", {})
    rows = []
    for name, title in headline.items():
        if (value := result["test"].get(name)) is not None:
            digits = _decimals(value, errors.get(name))
            own = _fixed(value, digits) + (f" ± {_fixed(errors[name], digits)}" if _is_known(errors.get(name)) else "")
            rows.append([title, own, _fixed(baseline[name], digits) if _is_known(baseline.get(name)) else None])
    return rows


def closing_summary(result: dict[str, Any], headline: dict[str, str]) -> str:
    rows = headline_rows(result, headline)
    rows += [[key.replace("_", " "), f"{value:.3f}", None] for key, value in _continual(result).items()]
    scored_on = result.get("scored_on", "test")
    groups = f" of {result['groups']:,} groups" if "groups" in result else ""
    parts = [table([f"{result['test']['n']:,} {scored_on} examples{groups}", "model", "baseline"], rows)]
    if compared := result.get("update"):
        rows = [[title, *(own.get(name) for own in compared.values())] for name, title in headline.items()]
        parts.append(table([f"the update, on {compared['after']['n']:,} of them", *compared], rows))
    if 0 < len(result.get("classes", ())) <= MOST_CLASS_LINES:
        parts.append(_class_table(result, ["count", "recall", "precision"]))
    if notes := caveats(result):
        parts.append(_flagged(notes))
    return "\n\n".join(parts)


def caveats(result: dict[str, Any]) -> list[str]:
    stand_in = STAND_INS.get(result.get("scored_on", "test"))
    return [*([f"{stand_in} {CHOSE_TOO}"] if stand_in else []), *result.get("warnings", [])]


def full_summary(result: dict[str, Any], headline: dict[str, str]) -> str:
    titles = {"test": result["scored_on"], "standard_error": "±", "baseline": "baseline"}
    titles |= {"test_uncalibrated": "uncalibrated", "val": "validation", "own_test": "own test"}
    present = [key for key in titles if result.get(key)]
    rows = [[metric, *(result[key].get(metric) for key in present)] for metric in result["test"]]
    parts = [table([f"{result['draws']} draw{'s' * (result['draws'] != 1)}", *(titles[key] for key in present)], rows)]
    if "classes" in result:
        parts.append(_class_table(result, list(next(iter(result["classes"].values())))))
    return "\n\n".join([*parts, closing_summary(result | {"classes": {}}, headline)])


def drift_statement(result: dict[str, Any]) -> str:
    """Of new labelled data."""
    lines = [f"{result['unfamiliar']:.1%} of these inputs are unfamiliar."] if "unfamiliar" in result else []
    if not result["drift"]:
        lines.append("No drift beyond chance in the errors, the coverage or the inputs, as far as these rows can show.")
    return "\n".join(textwrap.fill(line, WIDTH) for line in [*lines, *(f"Drift! {own}" for own in result["drift"])])


def explanation_summary(found: dict[str, Any]) -> str:
    parts = [f"On {found['n']:,} {found['rows']} examples."]
    if ranked := found.get("importance"):
        rows = [
            [row["column"][:40], f"{row['importance']:.3f}", f"{row['std']:.3f}"] for row in ranked[:MOST_COLUMN_LINES]
        ]
        rest = f"\n  and {len(ranked) - len(rows):,} more" * (len(ranked) > len(rows))
        lead = f"Importance is the fall in {found['explained']} when a column is shuffled."
        parts.append(f"{lead}\n{table(['column', 'importance', '±'], rows)}{rest}")
    if referrals := [row for row in found.get("risk_coverage", ()) if row["referred"] in (0, 0.05, 0.1, 0.2, 0.5)]:
        rows = [[f"{row['referred']:.0%}", row["least_confidence"], row["error"]] for row in referrals]
        parts.append(table(["sent to a person", "least confidence kept", "errors in the rest"], rows, 0))
    if choices := found.get("thresholds"):
        rows = [
            [str(row["threshold"]), *(None if own is None else f"{own:.3f}" for own in list(row.values())[1:])]
            for row in choices
        ]
        lead = f"`predict --threshold P` predicts {found['positive_class']} where its probability is P or more."
        parts.append(f"{lead}\n{table([name.replace('_', ' ') for name in choices[0]], rows, 0)}")
    if not (short := short_of_coverage(found)):
        parts.append("In no category and no range of the prediction does the coverage fall clearly short of 95%.")
    return "\n\n".join([*parts, *[_flagged(notes := short + found["warnings"])] * bool(notes)])


def short_of_coverage(found: dict[str, Any]) -> list[str]:
    short = sorted((row for row in found["coverage"] if row["short"]), key=lambda row: row["coverage95"])
    return [
        f"Where {row['by']} is {row['value']}, {row['target']} is covered in only {row['coverage95']:.0%} "
        f"of {row['n']:,} examples."
        for row in short[:MOST_SHORTFALLS]
    ]


def _flagged(notes: list[str]) -> str:
    return "\n".join(textwrap.fill(note, WIDTH, initial_indent="! ", subsequent_indent="  ") for note in notes)


def _class_table(result: dict[str, Any], columns: list[str]) -> str:
    def cell(value: Any) -> Any:
        return f"{value:.3f}" if isinstance(value, float) else value

    rows = [[name[:40], *(cell(own[column]) for column in columns)] for name, own in result["classes"].items()]
    return table(["class", *columns], rows)


def _continual(result: dict[str, Any]) -> dict[str, float]:
    return {key: value for key, value in result.get("continual", {}).items() if key != "accuracy"}


def _is_known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _decimals(value: float, error: float | None) -> int:
    """Two digits of the standard error, and no more than four of the value."""
    by_value = 3 - math.floor(math.log10(abs(value))) if _is_known(value) and value else 3
    return max(min(by_value, 1 - math.floor(math.log10(error))) if error and _is_known(error) else by_value, 0)


def _fixed(value: float, decimals: int) -> str:
    return f"{value:,.{decimals}f}" if decimals <= 8 and abs(value) < 1e15 else f"{value:.3g}"
