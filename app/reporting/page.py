"""Put the report's page together."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import pandas as pd

from embercube.reporting.about import About
from embercube.reporting.answers import WORDS, answers
from embercube.reporting.charts import Section
from embercube.reporting.map_layers import Json
from embercube.reporting.markup import render
from embercube.reporting.results import StudyResults
from embercube.runs.statements import RESEARCH_ONLY


def page(
    about: About,
    found: StudyResults,
    chapters: Mapping[str, list[Section]],
    figures: Mapping[str, bytes],
    maps: Sequence[Json] = (),
    maps_note: str = "",
) -> str:
    """Return the page, given each figure's PNG by section, and the fires' maps for the viewer."""
    return render(
        "report.html",
        about=about,
        simulated=about.simulated,
        statement=RESEARCH_ONLY,
        colours={name: colour for name, (colour, _) in found.styles.items()},
        meanings=found.meanings,
        answers=answers(found),
        words=WORDS,
        chapters=chapters,
        sections=[section.name for own in chapters.values() for section in own],
        figures={name: base64.b64encode(image).decode() for name, image in figures.items()},
        maps=maps,
        maps_note=maps_note,
        problems=pd.DataFrame(map(asdict, about.problems), columns=["fire", "step", "cause"]),
    )
