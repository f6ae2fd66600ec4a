"""Bring an output of format 1 up to date, keeping all that cost a download."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from embercube.cube.cube_grid import cube_window
from embercube.cube.errors import InputError
from embercube.cube.missing import FILL_CODES, LARGEST_VALUE
from embercube.cube.query.cubes import Reader
from embercube.cube.sources.registry import source_class
from embercube.runs.freshness import RULES, settings_key
from embercube.runs.manifest import former_names
from embercube.runs.recipe import WATER, from_recorded, layer_key, request_key
from embercube.runs.records import Records
from embercube.study.file import Study, public
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer


def upgrade(records: Records, study: Study) -> None:
    """Give cubes' layers the keys of today's rules, and say which records are of downloads and area maps."""
    output = records.output
    for location in output.cubes().values():
        with suppress(OSError):  # A cube that cannot be read is built again.
            _rekey(Cube.open(location), study)
    for name in records.names("samples"):
        record = records.stored[name]
        provenance = (record.facts or {}).get("provenance", {})
        records.write(name, replace(record, downloaded=any("inputs" in own for own in provenance.values())))
    for name in records.names("areas"):
        record = records.stored[name]
        kind = "area map" if record.facts else "area map of a saved model"
        settings = "" if record.facts else settings_key(RULES[kind], study)
        records.write(name, replace(record, kind=kind, settings=settings, facts=None))
    for name in records.names("zones"):
        records.write(
            name, replace(records.stored[name], kind="zones", settings=settings_key(RULES["zones"], study))
        )
    output.write_manifest(former_names=former_names(output.manifest()))


def _rekey(cube: Cube, study: Study) -> None:
    """Derive each layer's key from the settings and inputs that the cube records."""
    tiles, provenance, keys = Reader(cube, {}).tiles, dict(cube.attrs["provenance"]), {}
    for name, record in provenance.items():
        if "settings" not in record or "key" in record:
            continue
        try:
            source = source_class(record["settings"]["source"]).model_validate(record["settings"])
        except (InputError, ValidationError):
            continue  # Its package is not installed.
        if source.source == "raster" and name != WATER and _may_hold_fills(cube, name):
            continue
        request = request_key(study, name, source, tiles, cube.attrs["year"])
        layer, inputs = Layer.from_json(record["layer"]), from_recorded(cube.inputs(name))
        key = layer_key(study, name, request, 1, record["identity"], layer, inputs)
        provenance[name] = record | {"settings": public(source), "request": request, "key": key}
        if name != WATER:
            keys[name] = key
    lifecycle.rekey(replace(cube, attrs=cube.attrs | {"provenance": provenance}), keys)


def _may_hold_fills(cube: Cube, name: str) -> bool:
    """Tell whether a raster's undeclared fills, which format 1 took for values, may have reached a layer."""
    grid = cube_window(cube)
    for tile in Reader(cube, {}).tiles:
        if like_fills(cube.layers[name].decode(cube.read(name, *tile.within(grid)))).any():
            return True
    return False


def like_fills(values: np.ndarray) -> np.ndarray:
    """Mark the values that are fills, or that resampling may have blended from one."""
    return (values < max(FILL_CODES) / 10) | (abs(values) > LARGEST_VALUE)
