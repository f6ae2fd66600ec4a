import zipfile

import numpy as np
import pytest
import rasterio.shutil

from embercube.cube.sources.raster import Raster
from tests.support.servers.files import FileServer
from tests.support.stand_ins import GREECE, read


def write(path, value, driver="GTiff"):
    height, width = GREECE.shape
    with rasterio.open(path, "w", driver, width, height, 1, 32634, GREECE.transform, "float32") as file:
        file.write(np.full((1, height, width), value, "float32"))


def vrt(path, source):
    height, width = GREECE.shape
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:32634</SRS>'
        f"<GeoTransform>{', '.join(map(str, GREECE.transform.to_gdal()))}</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="{int(not source.startswith("/"))}">{source}</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def nested(folder, value):
    write(folder / "a.tif", value)
    if not (folder / "outer.vrt").exists():
        vrt(folder / "outer.vrt", vrt(folder / "inner.vrt", "a.tif").name)
    return folder / "outer.vrt"


def zipped(folder, value):
    write(folder / "a.tif", value)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "a.tif", "a.tif")
        archive.comment = b" " * value
    path = folder / "a.vrt"
    return path if path.exists() else vrt(path, f"/vsizip/{folder}/a.zip/a.tif")


def chunks(folder, value):
    import zarr

    if not (folder / "a.zarr").exists():
        write(folder / "a.zarr", 5, "Zarr")
    zarr.open_array(folder / "a.zarr/a", mode="r+")[:] = value
    return folder / "a.zarr"


def state(path):
    found, arrays, _ = read(Raster(source="raster", path=str(path)), GREECE)
    return found.inputs[0].version, arrays["values"].mean()


@pytest.mark.parametrize("make", [nested, zipped, chunks])
def test_rewriting_the_data_behind_a_raster_changes_its_version(tmp_path, make):
    (old, before), (new, after) = (state(make(tmp_path, value)) for value in (1, 2))
    assert old != new and (before, after) == (1, 2)


@pytest.mark.parametrize("make", [nested, chunks])
def test_moving_the_folder_keeps_the_version(tmp_path, make):
    (tmp_path / "old").mkdir()
    path = make(tmp_path / "old", 1)
    before = state(path)
    assert state((tmp_path / "old").rename(tmp_path / "new") / path.name) == before


def test_a_served_virtual_raster_reads_and_watches_its_sources_with_its_token(tmp_path):
    nested(tmp_path, 1)
    states = []
    for value in (1, 2):
        write(tmp_path / "a.tif", value)
        with FileServer(tmp_path, token_seconds=600) as server:
            states.append(state(f"{server.url}/outer.vrt?{server.issue_token()['token']}"))
    assert [value for _, value in states] == [1, 2] and states[0][0] != states[1][0]


@pytest.mark.parametrize("source", ["tiles/a.tif", "../a.tif"])
def test_a_served_virtual_raster_reaches_other_folders(tmp_path, source):
    (tmp_path / "index/tiles").mkdir(parents=True)
    write(tmp_path / "index" / source, 3)
    vrt(tmp_path / "index/a.vrt", source)
    with FileServer(tmp_path) as server:
        assert state(f"{server.url}/index/a.vrt")[1] == 3
