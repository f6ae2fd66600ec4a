"""Take over the table-only samples of output format 1, without reading their descriptors again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sampling.labelling import Labelling
from embercube.cube.sampling.labels import LAYERS
from embercube.cube.sampling.sample import feature_columns
from embercube.runs.freshness import fingerprint, source_settings
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import WATER, Recipe, table_of
from embercube.runs.records import Record
from embercube.runs.upgrade import like_fills
from embercube.steps.inputs import burn_digests, scar_of
from embercube.study.file import public


def still_holds(job: Job, recipe: Recipe, record: Record) -> bool:
    """Tell whether a sample has the key that format 1 would give today's inputs, and holds no fills."""
    study, fire, labels = job.study, recipe.fire, job.study.labels
    provenance: Mapping[str, Any] = record.facts["provenance"]
    tiles, keys = [tile[:5] for tile in fire.area.tiles], {}
    sources = {name: (study.descriptors[name], found) for name, found in recipe.found.items()}
    if recipe.labelling.water:
        sources[WATER] = recipe.labelling.water
    for name, (source, found) in sources.items():
        stored, table = provenance.get(name, {}), table_of(name)
        if stored.get("settings", {}).get("source") != source.source:
            return False
        earlier = type(source).model_validate(stored["settings"])
        if source_settings(study, table, earlier) != source_settings(study, table, source):
            return False
        digests = sorted(fingerprint(item.id, item.version, public(item.detail)) for item in found.inputs)
        asked = fingerprint(stored["settings"], tiles, fire.descriptor_year)
        keys[name] = fingerprint(asked, found.identity, stored["layer"], digests)
    rasters = [name for name in recipe.found if study.descriptors[name].source == "raster"]
    distances = labels.model_dump(include={"interior_m", "exclusion_m", "margin_m", "block_m"})
    burns = burn_digests(scar_of(job, fire, season_days=0))
    keys |= dict.fromkeys(LAYERS, fingerprint(tiles, burns, distances, keys.get(WATER)))
    layers = [
        (name, provenance.get(name, {}).get("layer") or layer.to_json()) for name, layer in job.layers.items()
    ]
    if record.key != fingerprint(fire.name, keys, layers, (study.seed, labels.burned, labels.controls)):
        return False
    columns = [column for name in rasters for column in feature_columns(name, recipe.found[name].layer)]
    return not like_fills(
        job.output.read_parquet(f"pixels.parquet/{fire.slug}.parquet", columns).to_numpy(float)
    ).any()


def relabel(
    output: Output, draft: Output, paths: tuple[str, ...], labelling: Labelling, tiles: list[Window]
) -> Any:
    """Copy a sample without the rows that today's labels leave out, and return what remains of its pixels.

    The rest is still a random sample of each class, but a smaller one than a new draw would be.
    """
    tables = [output.read_parquet(path) for path in paths]
    kept = [np.ones(len(table), bool) for table in tables]
    for tile, water in labelling.masks(tiles):
        labels = labelling.scar.labels(tile, labelling.settings, water)
        for table, keep in zip(tables, kept, strict=True):
            rows = np.floor(-table["y"].to_numpy() / PIXEL_M).astype(int) - tile.top
            columns = np.floor(table["x"].to_numpy() / PIXEL_M).astype(int) - tile.left
            inside = (rows >= 0) & (rows < tile.shape[0]) & (columns >= 0) & (columns < tile.shape[1])
            keep[inside] = labels[rows[inside], columns[inside]] == table["burned"].to_numpy()[inside]
    for path, table, keep in zip(paths, tables, kept, strict=True):
        draft.write_parquet(path, table[keep])
    return tables[0].loc[kept[0], ["burned", "block"]]
