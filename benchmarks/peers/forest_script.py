"""The usual forest (Tonini and others, 2020) on the Catalonia files, as a plain script: our map's peer.

python benchmarks/peers/forest_script.py FOLDER YEAR forest.tif
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from rasterio.enums import Resampling
from rasterio.features import rasterize
from sklearn.ensemble import RandomForestClassifier

NON_BURNABLE = [18, 19, 20]
JOBS = 2


class Catalonia:
    """The burnable pixels' features: the class, the layers, and each class's share of a 5 × 5 window."""

    def __init__(self, folder: Path) -> None:
        with rasterio.open(folder / "cover2010_100m.tif") as file:
            cover, self.profile = file.read(1), file.profile
        with rasterio.open(folder / "slope_100m.tif") as file:
            slope = file.read(1)
        with rasterio.open(folder / "static_1km.tif") as file:  # It has the others' bounds.
            place = file.read(out_shape=(file.count, *cover.shape), resampling=Resampling.bilinear)
        self.land = (cover > 0) & ~np.isin(cover, NON_BURNABLE)
        self.fires = gpd.read_parquet(folder / "fires.parquet")
        self.dates = pd.to_datetime(self.fires["date"])
        layers, classes = [cover, slope, *place], np.unique(cover[cover > 0])
        self.table = np.empty((self.land.sum(), len(layers) + len(classes)), np.float32)
        for column, layer in enumerate(layers):
            values = layer[self.land]
            self.table[:, column] = np.where(np.isnan(values), np.nanmean(values), values)
        for column, code in enumerate(classes, len(layers)):
            count = (cover == code).view(np.uint8)
            count = sum(np.roll(count, shift, 0) for shift in range(-2, 3))  # The rasters' rims are empty.
            self.table[:, column] = sum(np.roll(count, shift, 1) for shift in range(-2, 3))[self.land] / 25

    def burned(self, shapes: gpd.GeoSeries) -> np.ndarray:
        return (
            rasterize(shapes, self.land.shape, transform=self.profile["transform"], dtype="uint8")[self.land]
            > 0
        )

    def forest(self, year: int, trees: int = 200) -> RandomForestClassifier:
        burned = self.burned(
            self.fires.geometry[self.dates < pd.Timestamp(year, 1, 1) - pd.Timedelta(days=60)]
        )
        rng = np.random.default_rng(0)
        rows = np.concatenate([rng.choice(np.flatnonzero(own), 15_000, False) for own in (burned, ~burned)])
        forest = RandomForestClassifier(trees, min_samples_leaf=5, n_jobs=JOBS, random_state=0)
        return forest.fit(self.table[rows], burned[rows]).set_params(n_jobs=1)


def draw_map(folder: str, year: str, target: str) -> None:
    region = Catalonia(Path(folder))
    forest, scores = region.forest(int(year)), np.full(region.land.shape, np.nan, np.float32)
    with ThreadPoolExecutor(JOBS) as pool:  # Chunks that stay in the cache are faster than n_jobs.
        chunks = np.array_split(region.table, len(region.table) // 30_000 + 1)
        scores[region.land] = np.concatenate(list(pool.map(lambda x: forest.predict_proba(x)[:, 1], chunks)))
    with rasterio.open(target, "w", **region.profile | {"dtype": "float32", "nodata": np.nan}) as file:
        file.write(scores, 1)


if __name__ == "__main__":
    draw_map(*sys.argv[1:])
