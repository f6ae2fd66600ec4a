"""The layers of an area's map for the viewer, from its finished GeoTIFFs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.area import Area
from embercube.cube.grid import reproject
from embercube.cube.maps.geotiff import open_cog
from embercube.cube.maps.styles import HEAT, LAYERS
from embercube.reporting import map_layers
from embercube.reporting.lattice import Lattice
from embercube.reporting.map_layers import MOST_SHAPES, Json, class_layer, overlay, paths, score_layer
from embercube.runs.output import Output

SIDE = 2048
"""The most pixels shown along a side, so that even noise takes under 15 MB."""
OVERLAY_BYTES = 1_500_000
NAME_LETTERS = 60
NUMBERED_ZONES = 5
NON_BURNABLE = 6
"""The code that follows the five classes."""
APPLICABILITY = "Where land is unlike any that the model learned from, its score deserves less trust."


def area_map(
    folder: Output,
    record: Mapping[str, Any],
    area: Area,
    fires: gpd.GeoDataFrame,
    zones: gpd.GeoDataFrame | None,
) -> tuple[Json, np.ndarray]:
    """Return the viewer's map, and the classes that it shows. `zones` are ranked, and have a `zone` name."""
    lattice = Lattice.over(area.window, SIDE)

    def read(name: str) -> tuple[np.ndarray, tuple[float, float]]:
        with open_cog(folder / f"{name}.tif") as file:
            return map_layers.read_pixels(file, 1, area.window, lattice)

    with ThreadPoolExecutor(1) as pool:
        score = pool.submit(lambda: score_layer("Score", record["meaning"], *read("score"), HEAT))
        classes = np.where(read("non_burnable")[0] == 1, NON_BURNABLE, read("classes")[0])
        key = dict(reversed(list(LAYERS["classes"].codes.items())))
        key[NON_BURNABLE] = LAYERS["non_burnable"].codes[1]
        applicability = class_layer(
            "Applicability", APPLICABILITY, read("applicability")[0], LAYERS["applicability"].codes
        )
        overlays = _fires(lattice, fires, record["year"]) + (
            [] if zones is None else [_zones(lattice, zones)]
        )
        (outline,) = paths(lattice, [area.outline], OVERLAY_BYTES // 3)
    layers = [class_layer("Class", "", classes, key), score.result(), applicability]
    shown = {"name": record["name"], "ground": outline, "outline": outline, "overlays": overlays}
    return map_layers.frame(lattice) | shown | {"layers": list(filter(None, layers))}, classes


def _fires(lattice: Lattice, fires: gpd.GeoDataFrame, year: int) -> list[Json]:
    overlays, is_past = [], fires["date"].dt.year < year
    for title, style, own in (
        ("Past fires", "past", fires[is_past]),
        (f"Fires since {year}", "later", fires[~is_past]),
    ):
        if own.empty:
            continue
        shown = own.nlargest(MOST_SHAPES, "area_ha")
        names = [
            f"{fire.name[:NAME_LETTERS]} ({fire.date.year}, {fire.area_ha:,.0f} ha)"
            for fire in shown.itertuples()
        ]
        drawn = paths(lattice, shown.geometry.to_numpy(), OVERLAY_BYTES, in_degrees=True)
        title += f" (the {MOST_SHAPES:,} largest)" * (len(own) > MOST_SHAPES)
        overlays.append(overlay(title, style, drawn, names, on=False))
    return overlays


def _zones(lattice: Lattice, zones: gpd.GeoDataFrame) -> Json:
    window, shown = lattice.window, zones.head(MOST_SHAPES)
    # Only what is near the map is projected: a zone's metres mean nothing on the far side of the Earth.
    close = shown.geometry.clip_by_rect(*window.footprint().buffer(0.05).bounds)
    shapes = reproject(close.to_numpy(), 4326, window.epsg)
    names = [
        name[:NAME_LETTERS] + ("" if pd.isna(rank) else f" (rank {rank:,.0f})")
        for name, rank in zip(shown["zone"], shown["rank"], strict=True)
    ]
    ranks = shown["rank"].head(NUMBERED_ZONES).dropna()
    inside = shapely.point_on_surface(shapely.clip_by_rect(shapes[: len(ranks)], *window.bounds))
    places = map_layers.place(window, shapely.get_coordinates(inside)).round(1).tolist()
    title = "Zones" + f" (the first {MOST_SHAPES:,})" * (len(zones) > MOST_SHAPES)
    labels = [(f"{rank:.0f}", *xy) for rank, xy in zip(ranks, places, strict=True)]
    return overlay(title, "zones", paths(lattice, shapes, OVERLAY_BYTES), names) | {"labels": labels}
