"""Our side of `benchmarks.protocol`, apart so that a timed process imports nothing of the peer's."""

import datetime
from functools import partial

import pandas as pd

from benchmarks.harness import scratch
from embercube.analysis.protocol.sample import FireData
from embercube.analysis.protocol.settings import Settings
from embercube.cluster.runner import Runner
from embercube.evaluation.run import run_protocol
from embercube.zarr_store.location import Location
from tests.support.simulated_fires import FEATURES, simulated_fire

EXPERIMENTS = "within buffers bootstrap models ablations transfer adaptation weights rank forecast describe"
FOLDER = scratch("protocol")


def fires() -> list[FireData]:
    """Return four fires far apart, and two that are neighbours a year apart."""
    found = []
    for number, lon in enumerate((0, 5, 10, 15, 20, 20.45)):
        path = FOLDER / f"fire-{number}.parquet"
        if not path.exists():
            simulated_fire(number, lon).to_parquet(path, use_dictionary=False)
        date = datetime.date(2023 + (number == 5), 8, 1)
        found.append(
            FireData(path.stem, path.stem, partial(pd.read_parquet, path, use_threads=False), date=date)
        )
    return found


def evaluate(runner: Runner) -> None:
    out = Location.of(FOLDER / "out")
    with runner:
        settings = Settings.model_validate({"only": EXPERIMENTS})
        result = run_protocol(fires(), FEATURES, settings, seed=0, runner=runner, scratch=out, keep=out)
    if len(result.failures):
        raise SystemExit(str(result.failures))


if __name__ == "__main__":
    evaluate(Runner(progress=False))
