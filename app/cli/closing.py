"""The last lines of a command that computes."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import typer

from embercube.cli.options import print_table

if TYPE_CHECKING:
    import pandas as pd

    from embercube.result import Result

MOST_ROWS = 48
SHOWN_GROUPS = ("samples", "results", "maps", "areas", "report")
ALWAYS = {"within_auc": "within", "held_out_auc": "held out"}
IF_ANY = {
    "neighbour_auc": "neighbours",
    "forecast_auc": "forecast",
    "placebo_real_auc": "real scar",
    "placebo_auc": "placebo",
    "p_value": "p",
}


def _number(value: Any) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.3f}"


def print_summary(summary: "pd.DataFrame", simulated: bool) -> None:
    """Print each within-fire AUC beside its held-out and placebo values; for many fires, their means."""
    shown = ALWAYS | {
        key: name for key, name in IF_ANY.items() if key in summary and summary[key].notna().any()
    }
    title = "\nROC AUC" + " (SIMULATED data)" * simulated
    if len(summary) <= MOST_ROWS:
        rows = [
            [row["fire"], row["descriptor"], *(_number(row[key]) for key in shown)]
            for _, row in summary.iterrows()
        ]
        print_table(["fire", "descriptor", *shown.values()], rows, title)
    else:
        shown.pop("p_value", None)
        rows = [
            [name, len(own), *(f"{_number(own[key].mean())} ({own[key].count()})" for key in shown)]
            for name, own in summary.groupby("descriptor", sort=False)
        ]
        title += ": means over the (number of) fires that have the score; results/summary.csv has each"
        print_table(["descriptor", "fires", *shown.values()], rows, title)
    notes = summary.assign(note=summary["notes"].str.split("; ")).explode("note")
    reasons = list(notes[notes["note"] != ""].groupby("note", sort=False)["fire"].unique().items())
    for note, fires in reasons[:6]:
        who = ", ".join(fires) if len(fires) <= 3 else f"{len(fires)} fires"
        print("".join(filter(str.isprintable, f"{who}: {note}")))
    if reasons[6:]:
        print("More notes are in results/summary.csv.")
    if "p_value" in shown:
        print(
            "placebo: the mean AUC of made-up scars, which is the chance level here; real scar: the fire\n"
            "scored as they were. A large p is inconclusive."
        )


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
        print_summary(result["summary"], result.simulated)
    if len(skipped := result.get("skipped", ())):
        names = ", ".join(dict.fromkeys(skipped["experiment"]))
        print(f"Skipped in whole or part, with reasons in results/skipped.csv: {names}")
    if result.out:
        print(f"\n{len(result.fires)} {'simulated ' * result.simulated}fire(s) in {result.out}")
        print_outdated(result.out, result.set_aside)
    if report:
        print(f"Report: {result.out}/report.html")
    if result.problems:
        names = ", ".join(dict.fromkeys(problem.fire for problem in result.problems[:10]))
        print(f"{len(result.problems)} failure(s): {names}")
        raise typer.Exit(1)
