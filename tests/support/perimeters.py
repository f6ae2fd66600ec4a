"""Simulated perimeters for the tests of the readers."""

import geopandas as gpd
import shapely


def square(lon=23.5, lat=38.0, side=0.01):
    return shapely.box(lon, lat, lon + side, lat + side)


def write(path, shapes=None, crs=4326, **columns):
    """Write a vector file; without shapes, each row is a square far from the others."""
    count = len(next(iter(columns.values()), [0]))
    shapes = [square(20 + row) for row in range(count)] if shapes is None else shapes
    frame = gpd.GeoDataFrame(columns, geometry=shapes, crs=4326).to_crs(crs)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_file(path, **({"driver": "LIBKML"} if path.suffix in (".kml", ".kmz") else {}))
    return path


def days(fires):
    return fires["date"].dt.strftime("%Y-%m-%d").tolist()
