"""What every map shares: its main descriptor, and the statements that it carries."""

from collections.abc import Iterable

import embercube
from embercube.cube.errors import InputError, nearest
from embercube.job import Job
from embercube.study import Study

RESEARCH_ONLY = (
    "Research output. Not validated for operational fire-risk assessment, and not to be used for it."
)
MEANING = "A relative score (log-odds less the model's training log-odds), not a probability of burning."
SIMULATED = "Simulated data: this map shows no real fire or landscape."
PUBLISHERS = {
    "Copernicus EMS": "© European Union, Copernicus Emergency Management Service",
    "EFFIS": "© European Union, European Forest Fire Information System (EFFIS)",
    "MTBS": "Monitoring Trends in Burn Severity (MTBS), US Geological Survey and USDA Forest Service",
    "NIFC": "US National Interagency Fire Center (NIFC)",
    "NPS": "US National Park Service",
}
"""The wording for the agencies whose short names do not serve."""


def perimeter_credits(job: Job) -> list[str]:
    """Credit every known publisher in the study's files: fires that are not studied shape the labels too."""
    names = set(job.burns["credit"]) - {""}
    return sorted(f"Fire perimeters: {PUBLISHERS.get(name, name).rstrip('.')}." for name in names)


def statements(study: Study, credits: Iterable[str], simulated_model: bool = False) -> dict[str, str]:
    """Return the tags of a map, given the credits of its inputs."""
    credited = "; ".join(dict.fromkeys(credit.rstrip(".") for credit in credits if credit))
    tags = {
        "STATEMENT": RESEARCH_ONLY,
        "MEANING": MEANING,
        "DATA": SIMULATED if study.simulated or simulated_model else "as given",
    }
    tags["CREDITS"] = credited or "The study's own rasters and perimeters."
    return tags | {"TIFFTAG_SOFTWARE": f"embercube {embercube.__version__}"}


def parts_of(study: Study) -> dict[str, list[str]]:
    """Return the descriptors behind each name that can be evaluated or mapped.

    TESSERA and AlphaEarth make `both`, unless the study uses that name or has its own for the two.
    """
    parts = {name: [name] for name in study.descriptors} | study.combinations
    by_source = {source.source: name for name, source in reversed(study.descriptors.items())}
    both = [by_source[source] for source in ("tessera", "alphaearth") if source in by_source]
    if len(both) == 2 and set(both) not in map(set, parts.values()):
        parts.setdefault("both", both)
    return parts


def main_descriptor(study: Study, asked: str | None = None) -> str:
    """Return the descriptor or combination asked for, else `[map]`'s, the first embedding, or the first."""
    name, known = asked or study.map.descriptor, parts_of(study)
    if name is None:
        return max(study.descriptors, key=lambda name: study.descriptors[name].embedding)
    if name not in known:
        place = "descriptor" if asked else "map.descriptor"
        raise InputError(
            f"{place}: the study has no descriptor or combination {name!r}. {nearest(name, known)}"
        )
    return name
