"""Map Catalonia from its real archive, against the usual forest as a plain script.

It needs the folder of real test files that EMBERCUBE_TEST_DATA names.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import rasterio

from benchmarks.harness import real_data, report, scratch, timed
from benchmarks.watch import embercube


def main() -> None:
    data, folder = real_data(), scratch("catalonia")

    def ours(*options: str) -> float:
        shutil.rmtree(folder / "out", ignore_errors=True)
        place = "--area", data / "outline.geojson", "--year", 2019, "--out", folder / "out"
        return embercube("map", data / "study.toml", *place, *options).seconds

    script = [
        sys.executable,
        Path(__file__).parent / "peers/forest_script.py",
        data,
        "2019",
        folder / "forest.tif",
    ]
    peer, _ = timed(lambda: subprocess.run(script, check=True))
    seconds, made = min(ours("--no-backtest") for _ in range(2)), folder / "out/maps/outline-2019"
    with rasterio.open(made / "score.tif") as score, rasterio.open(folder / "forest.tif") as forest:
        theirs = forest.read(1, window=forest.window(*score.bounds).round_offsets().round_lengths())
        likeness = pd.Series(score.read(1).ravel()[::50]).corr(pd.Series(theirs.ravel()[::50]), "spearman")
    detail = f"{seconds:.1f} s against {peer:.1f} s; rank correlation {likeness:.2f}"
    report("The map, against the forest as a script", peer / seconds, "×", detail=detail)
    seconds = ours()
    size = sum(file.stat().st_size for file in (folder / "out").rglob("*") if file.is_file())
    report("With the backtest", seconds, "s", detail=f"{size / 1e6:.0f} MB of output")

    rows = pd.read_csv(made / "backtest_summary.csv", index_col="model")
    for column, label in (("fire_auc", "Fire AUC"), ("auc", "Area AUC")):
        own, lead = rows[column], rows.loc["forest"].filter(like=f"{column}_lead").filter(regex=f"^{column}")
        detail = f"map {own['map']:.3f}, forest {own['forest']:.3f}, density {own['history']:.3f}"
        detail += f"; interval {lead.iloc[1]:+.3f} to {lead.iloc[2]:+.3f}"
        report(
            f"{label} on {rows['fires']['map']} later fires, less the forest's",
            lead.iloc[0],
            "",
            detail=detail,
        )


if __name__ == "__main__":
    main()
