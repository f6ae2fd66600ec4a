"""Simulated regions at 100 m whose fires follow a planted driver, for the skill of area maps."""

import geopandas as gpd
import numpy as np
import shapely

from embercube.cube.grid import Window
from embercube.demo.province import simulate_fires, smooth_field, write_layer

GRID = Window.around(32634, (500_000, 4_185_000, 530_000, 4_209_000), pixel=100)
"""It reaches into four tiles."""
AREA = gpd.GeoSeries([shapely.box(*GRID.bounds)], crs=GRID.crs)
LAKE = 4
STUDY = f"""
simulated = true
[[fires]]
path = "fires.gpkg"
[map]
non_burnable = {{ cover = [{LAKE}] }}
[descriptors.cover]
source = "raster"
path = "cover.tif"
categorical = true
[descriptors.dryness]
source = "raster"
path = "dryness.tif"
[descriptors.decoy]
source = "raster"
path = "decoy.tif"
"""
EMBEDDING = """
[descriptors.embedding]
source = "raster"
path = "embedding_{year}.tif"
embedding = true
"""
KINDS = {
    "ordinary": (12, 15),
    "few fires": (2, 60),
    "many small fires": (80, 0.3),
    "archive ends at a border": (12, 15),
    "signal only in the embedding": (16, 15),
    "noise": (30, 10),
}
"""Fires a year, and their median hectares."""


def write_region(folder, kind="ordinary", years=range(2015, 2021), seed=0, embedded_from=2017):
    """Write a study whose fires follow `dryness`, but for the last two kinds."""
    folder.mkdir(exist_ok=True)
    rng, (count, hectares) = np.random.default_rng(seed), KINDS[kind]
    dryness, decoy, kinds = (smooth_field(rng, GRID, 1200, 300) for _ in range(3))
    cover = 1 + np.digitize(kinds, [-0.5, 0.5, 1.8]).astype(np.uint8)
    for name, values in {"dryness": dryness, "decoy": decoy, "cover": cover}.items():
        write_layer(folder / f"{name}.tif", GRID, values[None], [name])
    fires, is_embedded = [], "embedding" in kind
    for year in years:
        rng, log_rate = np.random.default_rng([seed, year]), 1.5 * dryness * (kind != "noise")
        if is_embedded:
            hidden = np.stack([smooth_field(rng, GRID, 500) for _ in range(3)])
            log_rate = 1.5 * hidden[0]
            if year >= embedded_from:
                values = np.tensordot(np.random.default_rng(0).standard_normal((12, 3)), hidden, 1)
                values += 0.5 * rng.standard_normal(values.shape)
                write_layer(
                    folder / f"embedding_{year - 1}.tif", GRID, values.astype("f4"), list("abcdefghijkl")
                )
        if "border" in kind:
            log_rate = np.where(GRID.x < GRID.x.mean(), log_rate, -30)
        fires.append(simulate_fires(rng, GRID, log_rate - 30 * (cover == LAKE), [year] * count, hectares))
    write_fires(folder, gpd.pd.concat(fires, ignore_index=True))
    AREA.to_file(folder / "region.gpkg")
    (folder / "study.toml").write_text(STUDY + EMBEDDING * is_embedded)
    return folder / "study.toml"


def write_fires(folder, fires):
    (folder / "fires.gpkg").unlink(missing_ok=True)
    fires.to_file(folder / "fires.gpkg")
