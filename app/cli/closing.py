"""The last lines of a command that computes."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from embercube.cli.options import print_table

if TYPE_CHECKING:
    import pandas as pd

    from embercube.result import Result

SHOWN_GROUPS = ("samples", "results", "maps", "areas", "report")
SCORES = {
    "within_auc": ("within", "trained on some blocks of a fire, scored on its others"),
    "neighbour_auc": ("neighbours", "trained on neighbouring fires"),
    "held_out_auc": ("held out", "trained on other regions only"),
    "forecast_auc": ("forecast", "trained on fires of earlier years"),
}
"""The heading and meaning of each score in `summary`."""


def _say(text: str, indent: int = 0) -> None:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    print(textwrap.fill(printable, 100, subsequent_indent=" " * indent, break_long_words=False))


def print_summary(result: "Result") -> None:
    """Print each descriptor's mean scores, in the order of their margins over the placebo, and a key."""
    from embercube.reporting.comparisons import margins, ranked
    from embercube.reporting.results import StudyResults, count

    summary = result["summary"]
    found = StudyResults(result.tables, list(summary["descriptor"].unique()))
    names, columns, key = ranked(found), {}, {}
    for column, (heading, meaning) in SCORES.items():
        if fires := summary.dropna(subset=column)["fire"].nunique():
            columns[heading] = summary.groupby("descriptor")[column].mean().dropna().map("{:.2f}".format)
            key[heading] = f"{meaning} ({count(fires, 'fire')})"
    if len(margin := margins(found)):
        tests = found.rows("placebo_combined", reference="").set_index("descriptor")["p_value"]
        columns |= {
            "over placebo": margin.map("{:+.2f}".format),
            "p": tests.map(lambda p: f"{p:.3f}" if p >= 0.001 else "<0.001"),
        }
        fires = result["placebo"]["fire"].nunique()
        key["over placebo"] = (
            f"the real scar's AUC less that of made-up scars nearby ({count(fires, 'fire')})"
        )
        key["p"] = "how often made-up scars would do as well: up to 0.05 passes, more is inconclusive"
    if columns:
        title = "Mean AUC: the chance that a burned pixel outscores an unburned one. 0.5 is a coin toss."
        rows = [[name, *(own.get(name, "-") for own in columns.values())] for name in names]
        print_table(["descriptor", *columns], rows, "\n" + "SIMULATED data. " * result.simulated + title)
        print()
        meanings = [(name, result.meanings[name]) for name in names if name in result.meanings]
        for word, meaning in [*key.items(), *meanings]:
            _say(f"{word}: {meaning}", indent=2)
    _print_missing(summary)


def _print_missing(summary: "pd.DataFrame") -> None:
    """Give the commonest reason why fires lack each of the two main scores."""
    from embercube.reporting.reasons import merged
    from embercube.reporting.results import count

    notes = summary.assign(note=summary["notes"].str.split("; ")).explode("note")
    for start in ("no within-fire score", "no held-out score", "a fit did not converge"):
        own = notes[notes["note"].str.startswith(start)].drop_duplicates("fire")["note"]
        for note, fires in own.map(merged(own)).value_counts().head(1).items():
            _say(f"For {count(fires, 'fire')}, {note}.")


def _kinds(names: Iterable[str]) -> str:
    """Word the names of outputs, such as `maps/rhodes`, for a reader."""
    words = {"samples": "pixel tables", "maps": "fires' maps", "areas": "area maps"}
    groups = {name.partition("/")[0] for name in names}
    return ", ".join(words.get(group, group) for group in SHOWN_GROUPS if group in groups)


def print_outdated(out: str, set_aside: Iterable[str] = ()) -> None:
    """Say which outputs no longer hold, and where they are."""
    from embercube.runs.output import VERSIONS, Output

    if moved := _kinds(set_aside):
        print(
            f"Out of date or no longer asked for, and moved to {VERSIONS}/: {moved}. They return if the "
            "study asks for them again; `embercube clean` deletes them."
        )
    if staying := _kinds(Output.of(out).manifest().get("outdated", ())):
        print(f"Out of date, and still in place: {staying}. `embercube info` lists them.")


def close(result: "Result", report: bool = False) -> None:
    """Print the scores and where the files are, and exit with 1 if anything failed."""
    if len(result.get("summary", ())):
        print_summary(result)
    if result.out:
        print(f"\n{len(result.fires)} {'simulated ' * result.simulated}fire(s) in {result.out}")
        if len(result.get("summary", ())):
            print(
                "Each fire's scores are in results/summary.csv, and what was left out in results/skipped.csv."
            )
        print_outdated(result.out, result.set_aside)
    if report:
        print(f"Report: {result.out}/report.html")
    if result.problems:
        names = ", ".join(dict.fromkeys(problem.fire for problem in result.problems[:10]))
        print(f"{len(result.problems)} failure(s): {names}")
        raise typer.Exit(1)
