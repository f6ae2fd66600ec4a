"""Polygon statistics and a map's zones against exactextract, and `clip` against rioxarray.

    python -m benchmarks.polygons [prepare] [statistics] [zones] [clip]

Catalonia's real layers and fires are used if EMBERCUBE_TEST_DATA names the shared data. The rest is
simulated. Both sides have their libraries loaded. exactextract weighs a pixel by its covered share, so it
agrees only closely; rasterio's pixel centres check our answers exactly.
"""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import rasterio
import rasterio.features
import rioxarray  # noqa: F401
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource, RasterioRasterSource
from scipy.ndimage import uniform_filter

import embercube as ec
from benchmarks.harness import report, scratch, timed
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.cube.io.vectors import read_areas
from embercube.cube.maps.geotiff import Sheet, write_cog
from embercube.cube.maps.styles import LAYERS
from embercube.cube.maps.zones import NEEDED, tally
from embercube.cube.polygons import Polygons
from embercube.zarr_store.location import Location
from tests.support.raster_study import write_raster

FOLDER = scratch("polygons")
GROUND = Window(32634, -420_100, 51_300, -417_100, 54_300)
STATISTICS = ["count", "mean", "stdev", "min", "max"]


class Site(NamedTuple):
    """An area's cube with one descriptor, `land`; its values as a plain GeoTIFF; a map; sets of polygons."""

    folder: Path
    polygons: dict[str, gpd.GeoDataFrame]

    @property
    def cube(self):
        return self.folder / "out/areas/site.zarr"


def write_site(folder, raster, area, **grid):
    if (folder / "done").exists():
        return
    study = {"descriptors": {"land": {"source": "raster", "path": str(raster)}}}
    cube = ec.build_area(study, area, 2020, folder / "out", name="site", runner=InlineRunner(), **grid)
    land = ec.open_cube(cube)["land"].compute()
    window = Window.around(land.rio.crs.to_epsg(), land.rio.bounds(), pixel=land.rio.resolution()[0])
    write_raster(folder / "plain.tif", land.to_numpy(), list(land["land_band"].to_numpy()), window)
    # Stand-ins for a map's layers, which save fitting a model.
    score = land[0].to_numpy()
    ranks = np.searchsorted(np.nanquantile(score, np.arange(1, 20) / 20), score).astype(np.uint8)
    masks = {"non_burnable": ranks < 2, "applicability": ranks < 17, "recently_burned": ranks == 9}
    planes = {name: np.where(np.isnan(score), 255, mask).astype(np.uint8) for name, mask in masks.items()}
    planes |= {"score": score, "classes": (ranks // 4 + 1) * (planes["non_burnable"] == 0)}
    for name, plane in planes.items():
        sheet = Sheet(window, {name: {}}, {}, LAYERS[name].dtype, LAYERS[name].nodata)
        write_cog(Location.of(folder / f"{name}.tif"), sheet, [(window, plane[None])])
    (folder / "done").touch()


def simulated():
    folder, random = scratch("polygons/simulated"), np.random.default_rng(0)
    if not (folder / "done").exists():
        values = uniform_filter(random.standard_normal((6, *GROUND.shape), np.float32), (1, 9, 9)) + 2
        write_raster(folder / "source.tif", values, list("abcdef"), GROUND)
    box = shapely.box(*GROUND.bounds)
    write_site(folder, folder / "source.tif", gpd.GeoSeries([box], crs=GROUND.epsg))

    def cells(count, step_m):
        seeds = np.random.default_rng(count).uniform(GROUND.bounds[:2], GROUND.bounds[2:], (count, 2))
        shapes = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=box))
        shapes = shapely.segmentize(shapely.intersection(shapes, box.buffer(-33)), step_m)
        return gpd.GeoDataFrame(geometry=shapes[~shapely.is_empty(shapes)], crs=GROUND.epsg)

    return Site(
        folder, {"8 simulated districts": cells(8, 20), "10,000 simulated parcels": cells(10_000, 100)}
    )


def catalonia(data):
    folder, outline = scratch("polygons/catalonia"), gpd.read_file(data / "outline.geojson").to_crs(25831)
    write_site(folder, data / "static_1km.tif", outline, resolution_m=100, crs=25831)
    fires = gpd.read_parquet(data / "fires.parquet").to_crs(25831)[["geometry"]]
    sets = {"Catalonia's outline": outline[["geometry"]], "700 Catalan fires": fires}
    return Site(folder, sets | {"700 Catalan fires in degrees": fires.to_crs(4326)})


def exactextract(paths, polygons, operations, setting):
    """Return a row per polygon. `setting` is one of its two strategies, or to read the rasters beforehand."""
    with ExitStack() as stack:
        files = [stack.enter_context(rasterio.open(path, num_threads=2)) for path in paths]
        polygons = polygons.to_crs(files[0].crs)
        if setting == "in memory":
            files = [
                NumPyRasterSource(
                    band, *file.bounds, nodata=int(file.nodata) if band.dtype.kind == "u" else None, name=name
                )
                for file in files
                for name, band in zip(file.descriptions, file.read(), strict=True)
            ]
        elif files[1:]:
            files = [RasterioRasterSource(file, name=file.descriptions[0]) for file in files]
        strategy = "feature-sequential" if setting == "in memory" else setting
        return exact_extract(files, polygons, operations, strategy=strategy, output="pandas")


def compare(what, ours, peers, agree):
    ours()
    seconds, answer = timed(ours, 3)
    times = {}
    for name, peer in peers.items():
        times[name], theirs = timed(peer)
        agree(answer, theirs)
    best = min(times, key=times.get)
    theirs = times[best] if times[best] > 2 else min(times[best], timed(peers[best])[0])
    report(what, theirs / seconds, "×", detail=f"{seconds:.2f} s against {theirs:.2f} s")
    return answer


def at_each_setting(*arguments):
    return {name: partial(exactextract, *arguments, name) for name in ("raster-sequential", "in memory")}


def centre_values(path, polygons):
    """Yield the number of some polygons, and the first band's values at the pixel centres in each."""
    with rasterio.open(path) as file:
        band, shapes = file.read(1), polygons.to_crs(file.crs).geometry
        for number in range(0, len(shapes), -(-len(shapes) // 6)):
            inside = rasterio.features.geometry_mask(
                [shapes.iloc[number]], band.shape, file.transform, invert=True
            )
            yield number, band[inside & ~np.isnan(band)].astype(float)


def statistics(site):
    def agree(ours, theirs):
        counts, means = (ours.filter(regex=f"^land_.*_{name}$").to_numpy() for name in ("count", "mean"))
        np.testing.assert_allclose(counts.sum(), theirs.filter(like="count").to_numpy().sum(), rtol=0.01)
        large = counts[:, 0] > 1000
        np.testing.assert_allclose(means[large], theirs.filter(like="mean")[large], rtol=0.05)

    for name, polygons in site.polygons.items():
        ours = partial(ec.polygon_stats, site.cube, polygons)
        peers = at_each_setting([site.folder / "plain.tif"], polygons, STATISTICS)
        table = compare(f"`polygon_stats`, {name}", ours, peers, agree)
        for number, values in centre_values(site.folder / "plain.tif", polygons):
            expected = (
                [len(values), values.mean(), values.std(), values.min(), values.max()] if len(values) else [0]
            )
            found = table.filter(like="land_").iloc[number, : len(expected)].to_numpy(float)
            np.testing.assert_allclose(found, expected, rtol=1e-6)


def zones(site):
    with rasterio.open(site.folder / "score.tif") as file:
        grid = Window.around(file.crs.to_epsg(), file.bounds, pixel=file.res[0])
    paths = [site.folder / f"{name}.tif" for name in NEEDED]

    def theirs(polygons, setting):
        """Count the classes and average the rest. Leaving out barren land would take longer still."""
        shares = exactextract(paths[1:2], polygons, ["unique", "frac", "count"], setting)
        return shares.join(exactextract([paths[0], *paths[2:]], polygons, ["mean"], setting))

    def agree(ours, theirs):
        hectares = theirs["count"] * grid.pixel**2 / 1e4
        np.testing.assert_allclose(ours["burnable_ha"].sum(), hectares.sum(), rtol=0.01)
        large = (theirs["count"] > 1000).to_numpy()
        barren = (ours["non_burnable_ha"] / ours["mapped_ha"])[large]
        np.testing.assert_allclose(barren, theirs["non_burnable_mean"][large], atol=0.02)

    for name, polygons in site.polygons.items():
        if "degrees" in name:
            continue
        lonlat = polygons.to_crs(4326)

        def ours(lonlat=lonlat):
            lonlat = read_areas(lonlat)  # as `map_area` does
            return tally(
                Location.of(site.folder), grid, Polygons(lonlat.geometry.to_numpy(), lonlat.crs, "zones")
            )

        peers = {setting: partial(theirs, lonlat, setting) for setting in ("raster-sequential", "in memory")}
        table = compare(f"Zones, {name}", ours, peers, agree)
        for number, codes in centre_values(site.folder / "classes.tif", polygons):
            expected = np.mean(codes[codes > 0] == 5) if codes.any() else np.nan
            np.testing.assert_allclose(table["very_high_share"][number], expected, atol=1e-3)


def clip(site):
    """Ours is a cloud-optimised GeoTIFF. A plain one has no overviews, and Zstandard not every reader."""

    def theirs(areas, **options):
        land = ec.open_cube(site.cube, chunks=None)["land"]
        for polygons in areas:
            box = land.rio.clip_box(*polygons.total_bounds).load().rio.write_nodata(np.nan, inplace=True)
            box.rio.clip(polygons.geometry, drop=False).rio.to_raster(
                FOLDER / "theirs.tif", num_threads=2, **options
            )
        return FOLDER / "theirs.tif"

    def ours(areas):
        return [ec.clip(site.cube, polygons, to=FOLDER / "ours.tif")[0] for polygons in areas][-1]

    def agree(ours, theirs, polygons):
        """A pixel whose centre is on an edge may fall to either side."""
        with rasterio.open(ours) as own, rasterio.open(theirs) as other:
            assert own.transform == other.transform
            first, second = own.read(other.count), other.read(other.count)
            differing = np.nonzero((first != second) & ~(np.isnan(first) & np.isnan(second)))
            centres = shapely.points(*own.xy(*differing))
        assert shapely.dwithin(shapely.geometrycollections(polygons.boundary.array), centres, 1e-3).all()

    formats = {
        "the same format": {
            "driver": "COG",
            "compress": "deflate",
            "level": 1,
            "overview_resampling": "average",
        },
        "a plain Zstandard GeoTIFF": {
            "tiled": True,
            "interleave": "band",
            "compress": "zstd",
            "zstd_level": 1,
        },
    }
    (few, large), (many, small), *_ = site.polygons.items()
    largest = small.area.nlargest(20).index
    cases = {
        f"one of {few}" if len(large) > 1 else few: [large[:1]],
        f"half of {many}": [small[::2]],
        f"the 20 largest of {many}, a file each": [small.loc[[row]] for row in largest],
    }
    for name, areas in cases.items():
        ours(areas)
        seconds, written = timed(partial(ours, areas), 2)
        times = []
        for options in formats.values():
            taken, answer = timed(partial(theirs, areas, **options))
            agree(written, answer, areas[-1])
            times.append(taken)
        same, plain = times
        detail = f"{seconds:.2f} s against {same:.2f} s; {plain / seconds:.2g}× if plain"
        report(f"`clip`, {name}", same / seconds, "×", detail=detail)


def main(arguments=()):
    data = Path(os.environ.get("EMBERCUBE_TEST_DATA") or "absent", "catalonia")
    sites = [simulated(), *([catalonia(data)] if data.is_dir() else [])]
    cases = {"prepare": lambda site: None, "statistics": statistics, "zones": zones, "clip": clip}
    for name in arguments or cases:
        for site in sites:
            cases[name](site)


if __name__ == "__main__":
    main(sys.argv[1:])
