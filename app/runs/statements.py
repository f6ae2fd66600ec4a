"""The statements and credits that maps and pages carry."""

from collections.abc import Iterable

from embercube.runs.job import Job
from embercube.study.file import Study
from embercube.version import VERSION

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
    return tags | {"TIFFTAG_SOFTWARE": f"embercube {VERSION}"}
