"""Both pages on Catalonia's real fires and layers."""

from pathlib import Path

import embercube as ec
from embercube.cluster.runner import InlineRunner
from tests.support import pages


def test_the_regional_maps_page(shared_data, browse, tmp_path):
    data = shared_data / "catalonia"
    made = ec.map_area(
        data / "study.toml", data / "outline.geojson", 2013, tmp_path / "out", runner=InlineRunner()
    )
    with browse(Path(made.folder), name="index.html") as page:
        assert "Generalitat de Catalunya" in page.locator("#credits").inner_text()
        pages.check_map_page(page, Path(made.folder), tmp_path)
    with browse(Path(made.folder), width=390, name="index.html") as page:
        pages.check_phone(page)


def test_the_report_of_the_last_large_fires(shared_data, browse, tmp_path):
    data = shared_data / "catalonia"
    text = (data / "large-fires.toml").read_text().replace("2003-01-01", "2016-01-01")
    text += "[labels]\nmargin_m = 2000\nburned = 500\ncontrols = 1500\n"
    (tmp_path / "study.toml").write_text(text.replace('path = "', f'path = "{data.as_posix()}/'))
    out = tmp_path / "out"
    result = ec.run(tmp_path / "study.toml", out, only="transfer", runner=InlineRunner())
    assert result.problems == []
    maps = result["maps"].dropna(subset="band")
    with browse(out) as page:
        pages.check_fire_values(page, out, maps[maps["fire"] == maps["fire"].iloc[0]])
        pages.check_report(page, tmp_path)
    with browse(out, width=390) as page:
        pages.check_phone(page)
