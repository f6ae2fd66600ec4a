"""What `embercube.json` says of a study's fires, for the commands that read an output without the study."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from embercube.runs.recipe import Fire

Entry = dict[str, Any]


def entry_of(fire: Fire, has_cube: bool, checked: bool) -> Entry:
    window = fire.area.window
    facts = {"name": fire.name, "slug": fire.slug, "date": fire.when, "area_ha": round(fire.area_ha, 2)}
    return facts | {"epsg": window.epsg, "bounds": window.bounds, "cube": has_cube, "checked": checked}


def entries(manifest: Mapping[str, Any]) -> list[Entry]:
    """Return a manifest's fires. Those of format 1 were all checked, and have cubes unless none has."""
    has_cubes = not manifest.get("study", {}).get("table_only")
    return [{"cube": has_cubes, "checked": True} | entry for entry in manifest.get("fires", [])]


def with_unchecked(finished: list[Entry], earlier: Iterable[Entry], waiting: Collection[str]) -> list[Entry]:
    """Add the earlier entries of the fires, named in `waiting`, that this run has not finished.

    If it has finished none, all the earlier entries stay.
    """
    slugs = {entry["slug"] for entry in finished}
    kept = [e for e in earlier if not finished or (e["slug"] not in slugs and e["name"] in waiting)]
    return finished + [entry | {"checked": False} for entry in kept]


def former_names(manifest: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the names and dates of the fires that an output had in format 1, which keep those names."""
    if manifest.get("format") == 1:
        return [(entry["name"], entry["date"]) for entry in manifest.get("fires", [])]
    return [(name, date) for name, date in manifest.get("former_names", [])]
