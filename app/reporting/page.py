"""Put the page together."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from embercube.cube.grid import PIXEL_M
from embercube.cube.reasons import too_small_note
from embercube.reporting import quality
from embercube.reporting.about import About
from embercube.reporting.answers import answers
from embercube.reporting.charts import Section
from embercube.reporting.markup import render
from embercube.reporting.results import StudyResults, count
from embercube.runs.job import Job
from embercube.runs.statements import RESEARCH_ONLY
from embercube.study.file import public


def page(
    job: Job,
    found: StudyResults,
    chapters: Mapping[str, list[Section]],
    figures: Mapping[str, bytes],
    drawn: Mapping[str, dict[str, Any]],
) -> str:
    """Return the page, given each figure's PNG by section and each saved map by fire's slug."""
    years = sorted({fire.date.year for fire in job.fires})
    span = f"{years[0]}" + f" to {years[-1]}" * (len(years) > 1)
    maps = [
        drawn[fire.slug] | {"name": fire.name, "about": f"{fire.when}, {fire.area_ha:,.0f} ha"}
        for fire in job.fires
        if fire.slug in drawn
    ]
    return render(
        "report.html",
        study=job.study,
        about=f"{count(len(job.fires), 'fire')}, {span}, {sum(fire.area_ha for fire in job.fires):,.0f} ha",
        too_small=too_small_note(list(job.too_small)) if job.too_small else "",
        statement=RESEARCH_ONLY,
        colours={name: colour for name, (colour, _) in found.styles.items()},
        answers=answers(found),
        chapters=chapters,
        sections=[section.name for own in chapters.values() for section in own],
        figures={name: base64.b64encode(image).decode() for name, image in figures.items()},
        maps=maps,
        fires=len(job.fires),
        pixel_m=PIXEL_M,
        problems=pd.DataFrame(map(asdict, job.problems), columns=["fire", "step", "cause"]),
        quality=quality.tables(job, found, drawn),
        provenance=quality.provenance(job),
        settings=json.dumps(public(job.study), indent=1, ensure_ascii=False),
        versions=About.of(job, found, drawn).versions,
        credits=About.of(job, found, drawn).credits,
    )
