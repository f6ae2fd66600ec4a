"""Backtest simulated regions: the map's lead over the forest, its drivers, and the intervals' coverage."""

import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import embercube as ec
from benchmarks.harness import report, scratch
from embercube.analysis.regional.scores import summary
from embercube.cluster.runner import InlineRunner
from tests.support.simulated_regions import KINDS, write_region

SEEDS, DRAWS = 3, 1000


def run(case: tuple[str, int]) -> tuple[pd.DataFrame, bool]:
    """Return a region's scored fires, and whether the planted driver came first among its descriptors."""
    kind, seed = case
    folder = scratch("map-skill") / f"{kind}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    study = write_region(folder, kind, range(2015, 2021), seed, embedded_from=2015)
    made = ec.map_area(study, folder / "region.gpkg", 2020, folder / "out", runner=InlineRunner())
    first = next(row["descriptor"] for row in made.record["drivers"] if row["descriptor"] != "past fires")
    fires = pd.read_csv(f"{made.folder}/backtest_fires.csv").query("model != 'static'")
    return fires.assign(id=kind + str(seed) + fires["fire"]), first == (
        "embedding" if "embedding" in kind else "dryness"
    )


def coverage(fires: pd.DataFrame, count: int) -> dict[str, float]:
    """Draw sets of fires from many, whose own means are then the truth, with sizes as uneven as real ones."""
    rng, aucs = np.random.default_rng(0), fires.pivot(index="id", columns="model", values="auc")
    truth = {"": aucs["forest"].mean(), "_lead": (aucs["map"] - aucs["forest"]).mean()}
    hits: dict[str, list[bool]] = {}
    for _ in range(DRAWS):
        drawn = aucs[["map", "forest"]].sample(count, replace=True, random_state=rng)
        drawn = drawn.assign(id=range(count), burned_ha=rng.lognormal(3, 1.8, count), top20=0)
        row = summary(drawn.melt(["id", "burned_ha", "top20"], var_name="model", value_name="auc")).iloc[1]
        for name in (measure + end for measure in ("fire_auc", "auc") for end in truth):
            wanted = truth["_lead" if name.endswith("_lead") else ""]
            hits.setdefault(name, []).append(row[f"{name}_low"] <= wanted <= row[f"{name}_high"])
    return {name: float(np.mean(own)) for name, own in hits.items()}


def main() -> None:
    every = []
    with ProcessPoolExecutor(2) as pool:
        for kind in KINDS:
            tables, found = zip(*pool.map(run, [(kind, seed) for seed in range(SEEDS)]), strict=True)
            every.append(fires := pd.concat(tables))
            rows = summary(fires).set_index("model")
            forest = rows.loc["forest"]
            detail = f"{forest['fire_auc_lead_low']:+.3f} to {forest['fire_auc_lead_high']:+.3f}"
            detail += f"; map {rows['fire_auc']['map']:.3f}, {forest['fires']:.0f} fires"
            detail += f"; driver {sum(found)}/{SEEDS}" * (kind != "noise")
            report(f"Lead: {kind}", forest["fire_auc_lead"], "", detail=detail)
    for count in (10, 40):
        shares = coverage(pd.concat(every), count)
        detail = f"the least of four; the greatest is {max(shares.values()):.1%}"
        report(f"Coverage of 95 % intervals, {count} fires", 100 * min(shares.values()), "%", detail=detail)


if __name__ == "__main__":
    main()
