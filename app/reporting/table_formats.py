"""A table of AUCs with intervals, as CSV, Markdown and LaTeX. Users' names stay text in each."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from embercube.runs.output import spreadsheet_safe

LONGEST_FLOAT = 40
"""With more lines, a LaTeX table runs over pages."""
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # Braces keep these from being read as an option of the line break before them.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
}
Score = tuple[float, float, float]
"""An AUC and the ends of its interval, each NaN if there is none."""


@dataclass(frozen=True)
class ScoreRow:
    """A fire, or the mean over a `group` of rows, with a score for each descriptor."""

    group: str
    label: str
    scores: Sequence[Score]
    is_mean: bool = False


@dataclass(frozen=True)
class ScoreTable:
    name: str
    caption: str
    descriptors: Sequence[str]
    rows: Sequence[ScoreRow]
    simulated: bool


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _auc(score: Score) -> str:
    return "" if math.isnan(score[0]) else f"{score[0]:.3f}"


def _interval(score: Score) -> str:
    return "" if math.isnan(score[1]) else f"({score[1]:.2f}, {score[2]:.2f})"


def _caption(table: ScoreTable) -> str:
    return "Simulated data. " * table.simulated + table.caption


def as_csv(table: ScoreTable) -> str:
    columns = [f"{name} {part}" for name in table.descriptors for part in ("AUC", "low", "high")]
    rows = [[row.group, row.label, *(end for score in row.scores for end in score)] for row in table.rows]
    frame = pd.DataFrame(rows, columns=["trained on", "fire", *columns])
    if table.simulated:
        frame["data"] = "simulated"
    return spreadsheet_safe(frame).to_csv(index=False, float_format="%.4f")


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$:@^]", r"\\\g<0>", _one_line(text))


def as_markdown(table: ScoreTable) -> str:
    lines = [["Trained on", "Fire", *map(markdown_text, table.descriptors)]]
    lines.append(["---", "---", *["--:"] * len(table.descriptors)])
    for row in table.rows:
        label = f"**{row.label}**" if row.is_mean else markdown_text(row.label)
        lines.append([row.group, label, *(f"{_auc(own)} {_interval(own)}".strip() for own in row.scores)])
    return f"{_caption(table)}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in _one_line(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Doubled, these would be set as one other sign.


def _latex_line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_rows(table: ScoreTable) -> Iterator[str]:
    """Yield the lines of the body. Intervals go under their scores, so that many descriptors fit a page."""
    group = None
    for row in table.rows:
        if row.group != group:
            yield from [r"\midrule"] * (group is not None)
            group, columns = row.group, len(table.descriptors) + 1
            yield rf"\multicolumn{{{columns}}}{{l}}{{\emph{{Trained on {latex_text(group)}}}}} \\*"
        label = rf"\textbf{{{row.label}}}" if row.is_mean else latex_text(row.label)
        intervals = [own and rf"{{\scriptsize {own}}}" for own in map(_interval, row.scores)]
        yield _latex_line([label, *(_auc(own) or "--" for own in row.scores)]) + "*[-2pt]" * any(intervals)
        if any(intervals):
            yield _latex_line(["", *intervals])


def as_latex(table: ScoreTable) -> str:
    columns, body = "l" + "c" * len(table.descriptors), list(_latex_rows(table))
    caption = rf"\caption{{{latex_text(_caption(table))}}}\label{{tab:{table.name}}}"
    head = [r"\toprule", _latex_line(["Fire", *map(latex_text, table.descriptors)]), r"\midrule"]
    if len(body) <= LONGEST_FLOAT:
        start = [r"\begin{table}", r"\centering\small", caption, rf"\begin{{tabular}}{{{columns}}}", *head]
        end = [r"\end{tabular}", r"\end{table}"]
    else:
        start = [rf"{{\small\begin{{longtable}}{{{columns}}}", rf"{caption} \\", *head, r"\endfirsthead"]
        start += [*head, r"\endhead"]
        end = [r"\end{longtable}}"]
    note = r"% Needs \usepackage{booktabs,longtable}, and LuaLaTeX or XeLaTeX for names in other scripts."
    return "\n".join([note, *start, *body, r"\bottomrule", *end, ""])


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
