"""What an area's map will download."""

from collections import defaultdict
from typing import Any

from embercube.maps.plan import AreaPlan


def downloads(plan: AreaPlan) -> dict[str, Any]:
    """Return the facts of `plan --area`. What the output already holds for training is not counted."""
    area, found = plan.area, plan.descriptors
    training: dict[str, int] = defaultdict(int)
    mapping: dict[str, int] = defaultdict(int)
    years: dict[str, set[int]] = defaultdict(set)
    for static in plan.static_inputs:
        wanted, missing = (
            sum(t.size for t in own) for own in (static.stored.tiles.values(), static.stored.missing())
        )
        size = static.descriptor.found.facts.get("download_bytes", 0)
        mapping[static.descriptor.name] += size * missing // max(wanted, 1)
    for read in plan.yearly:
        years[read.descriptor.name].add(read.descriptor.found.year)
        if not read.file.exists():
            training[read.descriptor.name] += read.descriptor.found.facts.get("download_bytes", 0)
    for name, own in found.yearly.items():
        mapping[name] += own.found.facts.get("download_bytes", 0) if years[name] else 0

    descriptors = {
        name: {
            "kind": "yearly" if name in found.yearly else "static" if name in found.static else "mask",
            "identity": own.found.identity,
            "coverage": own.found.facts.get("coverage"),
            "training_years": sorted(years[name]),
            "training_bytes": training[name],
            "map_bytes": mapping[name],
        }
        for name, own in (found.stored | found.yearly).items()
    }
    return {
        "name": plan.job.study.name,
        "out": str(plan.job.output.root),
        "simulated": plan.job.study.simulated,
        "year": plan.year,
        "crs": area.window.crs,
        "resolution_m": area.window.pixel,
        "area_km2": round(area.outline.area / 1e6, 1),
        "pixels": round(area.outline.area / area.window.pixel**2),
        "training_fires": len(plan.training_fires),
        "background": plan.background(plan.year),
        "backtest_years": list(plan.tested),
        "descriptors": descriptors,
        "left_out": found.left_out,
        "download_bytes": sum(training.values()) + sum(mapping.values()),
    }
