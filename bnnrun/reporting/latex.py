"""The comparison as LaTeX, for a paper: one plain tabular a section, which needs no package."""

from bnnrun.reporting.comparison import Line, Section

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"²": "$^2$", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
)
# By a word of a figure's name. The others, such as a coverage or an uncertainty, have no best value.
HIGHER = {"accuracy", "auroc", "aupr", "r2", "precision", "top2", "top3"}
LOWER = {"nll", "rmse", "mse", "mae", "crps", "ece", "brier", "aurc", "fpr95", "forgetting"}


def as_latex(sections: list[Section]) -> str:
    return "\n".join(map(_tabular, sections))


def _tabular(section: Section) -> str:
    metrics, lines = section.headlines(for_paper=True), section.lines
    texts = {
        "method": [line.method for line in lines],
        "model": [line.names[1] for line in lines],
        "settings": [line.settings for line in lines],
    }
    texts = {title: own for title, own in texts.items() if title == "method" or len(set(own)) > 1}
    models = "" if "model" in texts else f", {lines[0].names[1]}"
    rows = [
        [own[index].translate(ESCAPES) for own in texts.values()] + [str(len(line.group.runs))]
        for index, line in enumerate(lines)
    ]
    for row, line in zip(rows, lines, strict=True):
        row[0] += r"$^\ast$" * bool(line.is_picked)
        row += [_cell(line, name, lines) for name in metrics]
    header = [title.translate(ESCAPES) for title in (*texts, "runs", *metrics.values())]

    def across(text: str) -> str:
        return rf"\multicolumn{{{len(header)}}}{{l}}{{{text}}} \\"

    head, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    note = [across(r"$^\ast$ picked by validation NLL")] * any(line.is_picked for line in lines)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{'l' * len(texts)}{'r' * (len(header) - len(texts))}}}",
            across((section.title + models).translate(ESCAPES)),
            *(r"\hline", head, r"\hline", *body, r"\hline", *note, r"\end{tabular}", ""),
        ]
    )


def _cell(line: Line, name: str, lines: list[Line]) -> str:
    """A setting that validation passed over is never the best: that would be choosing on test figures."""
    mean, sign, rest = line.cell(name).partition(" ")
    words, rivals = set(name.split("_")), [own for own in lines if own.is_picked is not False and name in own.estimates]
    best_of = min if name.split("_")[0] in LOWER else max if words & HIGHER else min if words & LOWER else None
    if best_of and len(rivals) > 1 and line in rivals and not name.endswith(("_baseline", "_test_se")):
        best = best_of(rivals, key=lambda own: own.estimates[name].mean)
        is_best = best.cell(name).partition(" ")[0] == mean
    else:
        is_best = False
    mean = mean.replace("-", "--" if mean == "-" else "$-$")
    return (rf"\textbf{{{mean}}}" if is_best else mean) + (sign + rest).translate(ESCAPES)
