"""Read large simulated perimeter files and tables, beside geopandas, pandas and the bare decoder.

Run with `--prepare` to write the inputs without timing anything.
"""

import sys
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import requests
import shapely

from benchmarks.harness import report, scratch, timed
from embercube.cube.fires.load import load_fires
from embercube.cube.fires.read import make_entry
from embercube.tables.read import read_table
from tests.support.servers.feeds import FeedService


def perimeters(count: int, vertices: int, suffix: str) -> Path:
    """Write ragged discs. In a file of many, a tenth are a second piece of the fire before them."""
    path = scratch("fires") / f"simulated-{count}-{vertices}.{suffix}"
    if not path.exists():
        rng = np.random.default_rng(count)
        angle = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
        radius = (1 + 0.3 * np.sin(7 * angle) + rng.uniform(0, 10 / vertices, (count, vertices))) * 0.004
        fire = np.arange(count) - (np.arange(count) % 10 == 9)
        centre = rng.uniform([-124, 33], [-104, 48], (count, 2))[fire] + rng.uniform(0, 0.02, (count, 2))
        rings = centre[:, None] + radius[..., None] * np.column_stack([np.cos(angle), np.sin(angle)])
        dates = np.datetime64("1990-01-01") + rng.integers(0, 12_000, count)[fire].astype("timedelta64[D]")
        columns = {"FIRE_NAME": [f"FIRE {n // 2}" for n in fire], "ALARM_DATE": dates.astype(str)}
        gpd.GeoDataFrame(columns, geometry=shapely.polygons(rings), crs=4326).to_file(path)
    return path


def table(rows: int) -> Path:
    path = scratch("fires") / f"simulated-{rows}.csv"
    if not path.exists():
        values = np.random.default_rng(rows).normal(size=(rows, 64)).round(6)
        pd.DataFrame(values).add_prefix("f").to_csv(path, index=False)
    return path


def with_geopandas(path: Path) -> gpd.GeoDataFrame:
    frame = gpd.read_file(path, use_arrow=True)
    frame["ALARM_DATE"] = pd.to_datetime(frame["ALARM_DATE"])
    invalid = ~frame.is_valid
    frame.loc[invalid, "geometry"] = frame.geometry[invalid].make_valid()
    fires = frame.dissolve(["FIRE_NAME", "ALARM_DATE"], sort=False)
    return fires.assign(area_ha=fires.to_crs(6933).area / 1e4)


def with_requests(layer: str) -> gpd.GeoDataFrame:
    """Page through an ArcGIS layer as a plain script does."""
    query = {"where": "1=1", "outFields": "*", "f": "geojson", "orderByFields": "OBJECTID"}
    features: list[dict] = []
    with requests.Session() as session:
        while True:
            paging = {"resultOffset": len(features), "resultRecordCount": 2000}
            reply = session.get(f"{layer}/query", params=query | paging).json()
            features += reply["features"]
            if not reply.get("exceededTransferLimit"):
                break
    fires = gpd.GeoDataFrame.from_features(features, 4326)
    return fires.assign(area_ha=fires.make_valid().to_crs(6933).area / 1e4)


def feed(count: int = 25_000, latency: float = 1.0) -> None:
    rows = [
        ({"FIRE_NAME": f"F{n}", "ALARM_DATE": 1597622400000}, -121 + n % 200 / 40, 37 + n // 200 / 40)
        for n in range(count)
    ]
    with FeedService(scratch("fires"), rows) as service:
        service.latency = latency
        ours, fires = timed(partial(load_fires, [make_entry(service.layer)]), 1)
        peer, expected = timed(partial(with_requests, service.layer), 1)
    np.testing.assert_allclose(fires["area_ha"], expected["area_ha"], rtol=1e-6)
    what = f"{count:,} squares from an ArcGIS layer, {latency:g} s a request, against a script"
    report(what, peer / ours, "×", detail=f"{ours:.1f} s against {peer:.1f} s")


def main() -> None:
    files = {
        "One perimeter of 200,000 vertices, GeoJSON": perimeters(1, 200_000, "geojson"),
        "5,000 perimeters, GeoPackage": perimeters(5_000, 60, "gpkg"),
        "50,000 perimeters, GeoPackage": perimeters(50_000, 60, "gpkg"),
    }
    csv = table(50_000)
    if "--prepare" in sys.argv:
        return
    for what, path in files.items():
        ours, fires = timed(partial(load_fires, [make_entry(path)]), 2)
        peer, expected = timed(partial(with_geopandas, path), 2)
        floor, _ = timed(partial(pyogrio.read_dataframe, path, use_arrow=True), 2)
        np.testing.assert_allclose(fires["area_ha"], expected["area_ha"], rtol=1e-6)
        detail = f"{ours:.2f} s against {peer:.2f} s; decoding alone {floor:.2f} s"
        report(f"{what}, against geopandas", peer / ours, "×", detail=detail)
    ours, values = timed(partial(read_table, csv), 2)
    peer, expected = timed(partial(pd.read_csv, csv, engine="pyarrow"), 2)
    np.testing.assert_allclose(values, expected)
    report(
        "CSV of 50,000 × 64, against pandas", peer / ours, "×", detail=f"{ours:.2f} s against {peer:.2f} s"
    )
    feed()


if __name__ == "__main__":
    main()
