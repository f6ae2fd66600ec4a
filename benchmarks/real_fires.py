"""The whole of `embercube run` on Catalonia's 80 large fires, against release 0.2.0 taken from git.

It needs the folder of real test files that EMBERCUBE_TEST_DATA names. The release's run takes about ten
minutes, and its output and time are kept for the next call.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from scipy.stats import rankdata

from benchmarks.agreement import auc_gaps
from benchmarks.harness import real_data, report, scratch, timed

RELEASE = "dc9f917"
FOLDER = scratch("real-fires")


def release_source() -> Path:
    """Return a folder from which `embercube` imports as the release."""
    folder = FOLDER / "release"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE], capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        package = (folder / "app").rename(folder / "embercube")
        for name in ("analysis", "cluster", "cube", "zarr_store"):
            (folder / name).rename(package / name)
    return folder


def run(out: Path, kernels: str, **variables: str) -> float:
    shutil.rmtree(out, ignore_errors=True)
    if hasattr(os, "sync"):
        os.sync()
    command = [sys.executable, "-m", "embercube", "run", real_data() / "large-fires.toml", "--out", out]
    environment = os.environ | variables | {"NUMBA_CACHE_DIR": kernels}
    return timed(lambda: subprocess.run(command, env=environment, cwd=FOLDER, stdout=sys.stderr, check=True))[
        0
    ]


def release_seconds() -> float:
    note = FOLDER / "release-seconds.txt"
    if not note.exists():
        with tempfile.TemporaryDirectory() as kernels:
            note.write_text(str(run(FOLDER / "release-out", kernels, PYTHONPATH=str(release_source()))))
    return float(note.read_text())


def map_bytes(out: Path) -> int:
    return sum(path.stat().st_size for path in out.glob("maps/*.tif"))


def rank_shifts(out: Path, release: Path) -> np.ndarray:
    """Return by how many percentiles some pixels of every eighth fire's map lie from the release's."""
    shifts = []
    for path in sorted(out.glob("maps/*.tif"))[::8]:
        with rasterio.open(path) as ours, rasterio.open(release / "maps" / path.name) as theirs:
            both = (
                ours.read(),
                theirs.read(window=theirs.window(*ours.bounds).round_offsets().round_lengths()),
            )
        for new, old in zip(*(values[:, ::7, ::7] for values in both), strict=True):
            known = np.isfinite(old)
            assert np.array_equal(known, np.isfinite(new))
            shifts.append(100 * np.abs(rankdata(new[known]) - rankdata(old[known])) / known.sum())
    return np.concatenate(shifts)


def compare(out: Path, release: Path) -> None:
    ours, theirs = map_bytes(out), map_bytes(release)
    detail = f"{ours / 1e9:.2f} GB against {theirs / 1e9:.2f} GB; 99 % of ranks move by under "
    detail += f"{np.percentile(rank_shifts(out, release), 99):.1f} percentiles"
    report("The fires' maps, as a share of 0.2.0's", 100 * ours / theirs, "%", detail=detail)
    gaps, before = auc_gaps(out), auc_gaps(release)
    detail = f"of {len(gaps)}; 0.2.0: {(before <= 1e-4).mean():.0%}, and off by up to {before.max():.2f}"
    report("Transfer AUCs within 1e-4 of scikit-learn's", 100 * (gaps <= 1e-4).mean(), "%", detail=detail)


def main() -> None:
    theirs, out = release_seconds(), FOLDER / "out"
    with tempfile.TemporaryDirectory() as kernels:
        first, second = run(out, kernels), run(out, kernels)
    detail = f"{first:.0f} s against {theirs:.0f} s, both with compilation"
    report("A first `run` of 80 fires, against release 0.2.0", theirs / first, "×", detail=detail)
    report("With our kernels compiled", theirs / second, "×", detail=f"{second:.0f} s")
    compare(out, FOLDER / "release-out")


if __name__ == "__main__":
    main()
