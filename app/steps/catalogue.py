"""A static STAC catalogue of a study's cubes and maps, under `stac/`."""

import posixpath
from collections.abc import Collection
from typing import Any

import shapely

from embercube.runs.job import Job
from embercube.runs.recipe import Fire
from embercube.runs.statements import MEANING, RESEARCH_ONLY

ROOT = "stac/catalog.json"
PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"
ZARR = "application/vnd.zarr; version=3"
Documents = dict[str, dict[str, Any]]


def _href(target: str, origin: str) -> str:
    """Link from a document under `stac/` to a file of the output."""
    folder, up = posixpath.dirname(origin), ""
    while folder and not target.startswith(f"{folder}/"):
        folder, up = posixpath.dirname(folder), f"{up}../"
    return (up or "./") + target.removeprefix(f"{folder}/")


def _link(relation: str, target: str, origin: str) -> dict[str, str]:
    kind = "application/geo+json" if relation in ("item", "derived_from") else "application/json"
    return {"rel": relation, "href": _href(target, origin), "type": kind}


def _note(job: Job) -> str:
    return " Simulated data: no real fire or landscape." * job.study.simulated


def _item(job: Job, fire: Fire, kind: str, path: str, key: str, asset: dict[str, Any]) -> dict[str, Any]:
    # A stored cube starts at a tile's corner, and a map at the study area's.
    grid, found = fire.area.grid if kind == "cube" else fire.area.window, job.recipes[fire.slug].found
    footprint = shapely.orient_polygons(shapely.set_precision(fire.area.window.footprint(), 1e-6))
    place = {"proj:code": f"EPSG:{grid.epsg}", "proj:shape": grid.shape, "proj:transform": grid.transform[:6]}
    properties = {
        "title": fire.name,
        "datetime": f"{fire.date.isoformat()}T00:00:00Z",
        "gsd": grid.transform.a,
        "embercube:descriptor_year": fire.descriptor_year,
        "embercube:area_ha": round(fire.area_ha, 2),
        "embercube:descriptors": {name: answer.identity for name, answer in found.items()},
        "embercube:credits": sorted({answer.credit for answer in found.values()} - {""}),
        "embercube:simulated": job.study.simulated,
    }
    asset = asset | place | {"href": _href(asset["href"], path), "roles": ["data"]}
    asset["description"] += _note(job)
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": [PROJECTION],
        "id": f"{fire.slug}-{kind}",
        "geometry": shapely.geometry.mapping(footprint),
        "bbox": footprint.bounds,
        "properties": properties | place,
        "links": [_link("root", ROOT, path), _link("parent", f"stac/{kind}s/catalog.json", path)],
        "assets": {key: asset},
    }


def _catalog(path: str, name: str, description: str, relation: str, members: list[str]) -> dict[str, Any]:
    links = [_link("root", ROOT, path), *(_link(relation, member, path) for member in members)]
    links += [_link("parent", ROOT, path)] * (path != ROOT)
    return {
        "type": "Catalog",
        "stac_version": "1.1.0",
        "id": name,
        "description": description,
        "links": links,
    }


def _documents(job: Job, mapped: Collection[str]) -> Documents:
    cubes: Documents = {}
    maps: Documents = {}
    for fire in (fire for fire in job.fires if fire.slug in job.built):
        path = f"stac/cubes/{fire.slug}-cube.json"
        about = "The year before the fire, labels and blocks. `embercube.open_cube` decodes them."
        asset = {"href": f"cubes/{fire.slug}.zarr", "type": ZARR, "description": about}
        cubes[path] = _item(job, fire, "cube", path, "cube", asset)
        if f"maps/{fire.slug}" in mapped:
            asset = {
                "href": f"maps/{fire.slug}.tif",
                "type": COG,
                "description": f"{MEANING} {RESEARCH_ONLY}",
            }
            own = f"stac/maps/{fire.slug}-map.json"
            maps[own] = _item(
                job, fire, "map", own, "score", asset | {"data_type": "float32", "nodata": "nan"}
            )
            maps[own]["links"].append(_link("derived_from", path, own))
    # A fire that failed keeps its items.
    listed = job.records.stored["stac"].files if "stac" in job.records.stored else {}
    for slug in sorted(job.failed_slugs()):
        for items, path in ((cubes, f"stac/cubes/{slug}-cube.json"), (maps, f"stac/maps/{slug}-map.json")):
            if path in listed and path not in items and (job.output / path).exists():
                items[path] = job.output.read_json(path)
    groups = {
        f"stac/{name}/catalog.json": (name, about + _note(job), "item", list(items))
        for name, about, items in (
            ("cubes", "One cube per fire.", cubes),
            ("maps", "One map per fire.", maps),
        )
        if items
    }
    if groups:
        groups[ROOT] = (
            job.study.name,
            f"The cubes and maps of {job.study.name}.{_note(job)}",
            "child",
            list(groups),
        )
    return cubes | maps | {path: _catalog(path, *parts) for path, parts in groups.items()}


def write_catalogue(job: Job) -> None:
    """Bring the catalogue up to date. Its links are relative, so the output can be moved."""
    records = job.records
    mapped = [name for name in records.current() if name.startswith("maps/")]
    if not (documents := _documents(job, set(mapped))):
        records.release(["stac"])
        return
    target = records.target("catalogue", "stac", ["fires", *mapped], documents=documents)
    if not records.reuse(target):
        draft = records.draft(target)
        draft.root.each(lambda path: draft.write_json(path, documents[path], indent=None), documents)
        records.commit(target, documents)
