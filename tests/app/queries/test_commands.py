import io
import json
import subprocess
import sys

import geopandas as gpd
import pandas as pd
import pytest
import rasterio
import shapely
from typer.testing import CliRunner

from embercube import InputError
from embercube.cli import application
from embercube.cube.grid import transformer
from embercube.queries.info import info
from tests.support.query_cubes import EPSG, X, Y

LON, LAT = transformer(EPSG, 4326).transform(X - 1295, Y + 1305)
BOX = ["--box", f"{X - 1400},{Y + 1200},{X - 1200},{Y + 1400}", "--crs", f"EPSG:{EPSG}"]


def run(*arguments):
    done = CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def rows(*arguments, **options):
    return pd.read_csv(io.StringIO(run("query", *arguments)), **options)


def test_one_point_loads_no_heavy_library(out):
    script = "import atexit, sys, embercube.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    command = [sys.executable, "-c", script, "query", out, "--point", f"{LON},{LAT}", "--point", "-120.5,39"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    *table, modules = done.stdout.splitlines()
    assert list(pd.read_csv(io.StringIO("\n".join(table)))["covered"]) == [True, False]
    assert not set(modules.split()) & {"geopandas", "xarray", "numba", "dask", "rasterio", "zarr", "scipy"}
    assert "simulated" in done.stderr


def test_a_spreadsheets_csv_keeps_its_text_as_text(out, tmp_path):
    lon, lat = (str(number).replace(".", ",") for number in (LON, LAT))
    (tmp_path / "sites.csv").write_text(
        f"Field sites\n\nid;=note;lon;lat\n007;=1+1;{lon};{lat}\n008;@x;1,5;2,5\n"
    )
    found = rows(out, "--points", tmp_path / "sites.csv", "--descriptor", "plain", dtype={"id": str})
    assert found[["id", "'=note", "covered"]].to_numpy().tolist() == [
        ["007", "'=1+1", True],
        ["008", "'@x", False],
    ]
    assert list(found["lon"]) == [pytest.approx(LON), 1.5] and found["cube_lon"].isna()[1]


def test_boxes_statistics_and_similarity(out, tmp_path):
    pixels = rows(out, *BOX, "--land-cover", "shrubland", "--where", "plain_a > 0")
    [stats] = rows(out, *BOX, "--stats", "--land-cover", "20", "--where", "plain_a>0").itertuples()
    assert stats.pixels == len(pixels) and stats.plain_a_mean == pytest.approx(pixels["plain_a"].mean())
    gpd.GeoSeries([shapely.Point(LON, LAT)], crs=4326).to_file(tmp_path / "site.geojson")
    best = rows(out, "--like", tmp_path / "site.geojson", "--space", "scaled", "-k", 3)
    assert len(best) == 3 and (best["x"][0], best["similarity"][0]) == (X - 1295, pytest.approx(1))
    run("query", out, "--like", f"{X - 1295},{Y + 1305}", "--space", "scaled", *BOX, "-o", tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.shape == (20, 20) and file.read(1)[9, 10] == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say what to read"),
        (["--point", "1,2", *BOX], "not both"),
        (["--stats"], "--stats needs"),
        (["--point", "1,2", "-o", "a.tif"], "give rows"),
        (["--point", "1,2", "-k", "3"], "go with --like"),
        (["--point", "north"], "is not a point"),
    ],
)
def test_options_that_make_no_question_are_refused(out, arguments, message):
    with pytest.raises(InputError, match=message):
        run("query", out, *arguments)


def test_info_agrees_with_the_files(built, out, truth):
    facts, cube = json.loads(run("info", out, "--json")), info(built.cubes["corner"])
    assert [fire["name"] for fire in facts["fires"]] == built.fires and facts["simulated"]
    fire, pixels = facts["fires"][built.fires.index("corner")], truth[truth["fire"] == "corner"]
    bounds = [pixels["x"].min() - 5, pixels["y"].min() - 5, pixels["x"].max() + 5, pixels["y"].max() + 5]
    assert fire["bounds"] == cube["bounds"] == bounds
    assert (cube["pixels"], cube["tiles"], fire["burned"], fire["cube"]) == (len(pixels), 3, 200, "complete")
    shards = (out / "cubes/corner.zarr").glob("square/c/*/*/*")
    assert cube["descriptors"]["square"]["bytes"] == sum(path.stat().st_size for path in shards)
    for text in (run("info", out), run("info", built.cubes["corner"])):
        assert all(
            word in text for word in ("simulated", "corner", f"EPSG:{EPSG}", "scaled_b0, ..., scaled_b5")
        )
