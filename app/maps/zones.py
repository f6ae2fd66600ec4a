"""Sum a finished map over polygons, and rank them."""

import io

import geopandas as gpd
import pandas as pd

from embercube.cube.maps.zones import tally
from embercube.cube.polygons import Polygons
from embercube.maps.plan import AreaPlan

RESERVED = ("rank", "fid", "geom")
"""Besides the sums' own names. The last two are a GeoPackage's."""


def sum_zones(name: str, plan: AreaPlan, zones: gpd.GeoDataFrame) -> pd.DataFrame:
    """Bring `zones.csv`, `.parquet` and `.gpkg` up to date from the finished layers, and return the table."""
    output, records, grid = plan.job.output, plan.job.records, plan.area.window
    own = pd.DataFrame(zones.drop(columns=zones.geometry.name))
    zoning = own.to_csv(), zones.geometry.to_wkb(hex=True).tolist()
    target = records.target("zones", f"zones/{name}", map=records.stored[f"areas/{name}"].key, zones=zoning)
    parquet, csv, package = files = [f"maps/{name}/zones.{kind}" for kind in ("parquet", "csv", "gpkg")]
    if not records.reuse(target):
        sums = tally(output / f"maps/{name}", grid, Polygons(zones.geometry.to_numpy(), zones.crs, "zones"))
        sums.insert(0, "rank", sums["mean_score"].rank(method="min", ascending=False).astype("Int64"))
        table = _own_columns(own, {*sums, *RESERVED}).join(sums)
        draft = records.draft(target)
        draft.write_parquet(parquet, table)
        draft.write_csv(csv, table)
        ranked, buffer = gpd.GeoDataFrame(table, geometry=zones.geometry.array), io.BytesIO()
        ranked = ranked.sort_values("rank", kind="stable")
        # The QGIS of long-term releases warns of later versions of the format.
        ranked.to_file(buffer, driver="GPKG", layer="zones", index=False, VERSION="1.2")
        (draft / package).write(buffer.getbuffer())
        records.commit(target, files)
    return output.read_parquet(parquet)


def _own_columns(own: pd.DataFrame, taken: set[str]) -> pd.DataFrame:
    """Return the zones' columns under names that are free in any letter case, or else their numbers."""
    names = []
    for name in map(str, own):
        while name.lower() in taken:
            name = f"zone_{name}"
        names.append(name)
        taken = taken | {name.lower()}
    own = own.set_axis(names, axis=1)
    own = own.astype(dict.fromkeys(own.columns[own.dtypes == "O"], "string"))
    return own if names else pd.DataFrame({"zone": own.index + 1})
