"""What a step returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from embercube.runs.job import Job, Problem

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Result(Mapping[str, "pd.DataFrame"]):
    """The result tables by name, and where the run put its files.

    Attributes
    ----------
    out
        The output folder or URL.
    cubes
        Each finished fire's cube by the fire's name; empty for a table-only run.
    problems
        The work that failed. If there is any, the results cover only the other fires, and
        those whose stored data could be used unchecked.
    set_aside
        The names of the outputs that no longer held, and were moved to `state/versions/`.
    too_small
        The fires that hold no pixel to sample. They count as burned land, and are no failures.
    meanings
        What each descriptor is, in plain words.
    """

    out: str
    fires: list[str]
    cubes: dict[str, str]
    problems: list[Problem]
    simulated: bool
    tables: Mapping[str, "pd.DataFrame"]
    set_aside: Sequence[str] = ()
    too_small: Sequence[str] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, tables: Mapping[str, "pd.DataFrame"], set_aside: Sequence[str]) -> "Result":
        from embercube.study.descriptors import meanings_of

        cubes = {fire.name: str(job.output.cube(fire.slug)) for fire in job.fires}
        fires, stored = list(cubes), {} if job.study.table_only else cubes
        out, small = str(job.output.root), list(job.too_small)
        meanings = meanings_of(job.study, job.layers)
        return cls(out, fires, stored, job.problems, job.study.simulated, tables, set_aside, small, meanings)

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self.tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)

    def __bool__(self) -> bool:
        return True

    @property
    def _heading(self) -> str:
        return f"{len(self.fires)} {'simulated ' * self.simulated}fire(s)" + f" in {self.out}" * bool(
            self.out
        )

    def __repr__(self) -> str:
        lines = [self._heading] + [f"Tables: {', '.join(self)}"] * bool(self.tables)
        return "\n".join([*lines, *(f"Failed: {problem}" for problem in self.problems)])

    def _repr_html_(self) -> str:
        """Show the scores in a notebook, with the reasons for those that are missing."""
        from embercube.reporting.markup import headline_scores, render

        summary = headline_scores(self["summary"]) if "summary" in self else None
        return render("result.html", result=self, heading=self._heading, summary=summary)
