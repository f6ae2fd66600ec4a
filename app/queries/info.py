"""What an output or a cube holds, from its metadata."""

from collections import Counter
from typing import Any

from embercube.cube.grid import Window, transformer
from embercube.cube.query.cubes import Cubes
from embercube.queries.inputs import open_target
from embercube.runs.manifest import entries
from embercube.runs.output import Output
from embercube.runs.records import Records
from embercube.zarr_store.cube import Cube, IncompleteCube


def lonlat_bounds(window: Window) -> list[float]:
    return [round(edge, 6) for edge in transformer(window.epsg, 4326).transform_bounds(*window.bounds)]


def _place(window: Window) -> dict[str, Any]:
    return {
        "crs": window.crs,
        "resolution_m": window.pixel,
        "height": window.shape[0],
        "width": window.shape[1],
        "bounds": list(window.bounds),
        "lonlat_bounds": lonlat_bounds(window),
    }


def _of_cube(cube: Cube) -> dict[str, Any]:
    cubes, sizes = Cubes.of(str(cube.location), [cube]), Counter[str]()
    reader = cubes.open(0)
    for path, (size, _) in (cube.shards or {}).items():
        sizes[path.partition("/")[0]] += size
    descriptors = {
        name: layer.to_json()
        | {"identity": cubes.identities[name], "embedding": name in cubes.embeddings}
        | ({"yearly": name in cubes.yearly} if cubes.kind == "area" else {})
        | {"bytes": sizes[name] + sum(sizes[f"{name}_{extra}"] for extra in layer.extras)}
        for name, layer in cube.descriptors.items()
    }
    facts = {"kind": "cube", "path": str(cube.location), "simulated": cubes.simulated}
    facts |= {
        key: cube.attrs[key] for key in ("fire", "date", "year", "area", "years") if key in cube.attrs
    } | _place(reader.window)
    facts |= {"tiles": len(reader.tiles), "pixels": sum(tile.size for tile in reader.tiles)}
    return facts | {
        "bytes": sizes.total(),
        "descriptors": descriptors,
        "provenance": cube.attrs["provenance"],
    }


def _of_output(output: Output, manifest: dict[str, Any]) -> dict[str, Any]:
    study, records = manifest.get("study", {}), Records(output).stored

    def of_fire(fire: dict[str, Any]) -> dict[str, Any]:
        slug, state, size = fire["slug"], "not stored", 0
        if fire["cube"]:
            try:
                state, size = (
                    "complete",
                    sum(n for n, _ in (Cube.open(output.cube(slug)).shards or {}).values()),
                )
            except IncompleteCube:
                state = "incomplete"
            except FileNotFoundError:
                state = "missing"
        sample = getattr(records.get(f"samples/{slug}"), "facts", None) or {}
        facts = {key: fire[key] for key in ("name", "slug", "date", "area_ha", "checked")}
        facts |= _place(Window.around(fire["epsg"], fire["bounds"])) | {"cube": state, "bytes": size}
        facts |= {key: sample.get(key) for key in ("burned", "controls")}
        return facts | {"map": (output / f"maps/{slug}.tif").exists()}

    def of_area(slug: str) -> dict[str, Any] | None:
        try:
            facts = _of_cube(Cube.open(output.area(slug)))
        except IncompleteCube:
            return {"area": slug, "path": str(output.area(slug)), "cube": "incomplete"}
        except FileNotFoundError:
            return None
        return {key: facts[key] for key in facts if key not in ("kind", "provenance")} | {"cube": "complete"}

    fires = output.root.each(of_fire, entries(manifest))
    facts = {"kind": "output", "path": str(output.root), "name": study.get("name")}
    facts |= {key: study.get(key, False) for key in ("simulated", "table_only")}
    facts |= {"embercube": manifest.get("embercube"), "fires": fires, "bytes": sum(f["bytes"] for f in fires)}
    facts["areas"] = areas = [own for own in map(of_area, sorted(manifest.get("areas", ()))) if own]
    facts["bytes"] += sum(area.get("bytes", 0) for area in areas)
    facts["simulated"] |= any(area.get("simulated") for area in areas)
    facts["outdated"] = manifest.get("outdated", [])
    return facts | {"descriptors": manifest.get("descriptors", {}), "problems": manifest.get("problems", [])}


def info(out: Any) -> dict[str, Any]:
    """Describe a run's output or one cube, as JSON values. Bounds leave out the padding of a cube's grid."""
    target = open_target(out)
    return _of_cube(target) if isinstance(target, Cube) else _of_output(*target)
