"""Draw each fire's pixels into `pixels.parquet`."""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from embercube.cluster.runner import Runner
from embercube.cube.batches import batches
from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sampling.sample import Draw, combine, draw_tiles, final_tables, shortfall
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sampling.table_only import draw_from_sources
from embercube.runs.admission import require_readable
from embercube.runs.freshness import Target, fingerprint
from embercube.runs.job import Job, SampleFiles
from embercube.runs.output import Output
from embercube.runs.recipe import Recipe, inputs_of
from embercube.runs.small_jobs import have_few_values
from embercube.runs.statements import perimeter_credits
from embercube.steps.build import accept_skips
from embercube.steps.upgrade_samples import relabel, still_holds
from embercube.study.descriptors import parts_of
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _Table:
    """Where and how one fire's sample is written."""

    target: Target
    output: Output
    """The target's draft."""
    name: str
    slug: str
    epsg: int
    layers: dict[str, Layer]
    descriptors: tuple[str, ...]
    settings: LabelSettings

    @property
    def paths(self) -> tuple[str, str]:
        return f"pixels.parquet/{self.slug}.parquet", f"nodata.parquet/{self.slug}.parquet"

    def write(self, draw: Draw) -> dict[str, Any]:
        if reason := shortfall(draw.counts, self.descriptors, self.settings):
            raise InputError(reason)
        tables = final_tables(draw, self.name, self.epsg, self.layers, self.settings)
        facts: dict[str, Any] = {"counts": dict(sorted(draw.counts.items())), "markers": draw.markers}
        del draw
        for path, table in zip(self.paths, tables, strict=True):
            self.output.write_parquet(path, table)
        return facts | _sizes(tables[0][["burned", "block"]])


def _sizes(pixels: "pd.DataFrame") -> dict[str, int]:
    burned = pixels[pixels["burned"] == 1]
    sizes = {"burned": len(burned), "controls": len(pixels) - len(burned)}
    return sizes | {"blocks": pixels["block"].nunique(), "burned_blocks": burned["block"].nunique()}


@dataclass(frozen=True)
class _Part:
    """Some of a fire's tiles. A fire that has several parts keeps each as a draft until all are drawn."""

    table: _Table
    draw: Callable[[], Draw]
    draft: str | None


def _draw(part: _Part) -> dict[str, Any] | None:
    output = part.table.output
    if part.draft is None:
        return part.table.write(part.draw())
    if not (output / f"{part.draft}.json").exists():
        draw = part.draw()
        output.write_parquet(f"{part.draft}.parquet", draw.table)
        output.write_json(f"{part.draft}.json", {"counts": draw.counts, "markers": draw.markers})
    return None


def _merge(parts: tuple[_Table, list[str]]) -> dict[str, Any]:
    table, drafts = parts
    output = table.output
    draws = (
        Draw(output.read_parquet(f"{path}.parquet"), **output.read_json(f"{path}.json")) for path in drafts
    )
    return table.write(combine(draws, table.settings))


def sample_target(job: Job, recipe: Recipe) -> Target:
    """Describe a fire's sample, which has the columns of every fire's descriptors."""
    layers = job.layers | recipe.cube.descriptors
    columns = [
        (name, layers[name].bands, layers[name].extras) for name in job.study.descriptors if name in layers
    ]
    name = f"samples/{recipe.fire.slug}"
    return job.records.target("sample", name, fire=recipe.fire.name, layers=recipe.cube.keys, columns=columns)


def expect_samples(job: Job) -> None:
    """Tell the records what the fires' samples are to be, and so which later outputs are out of date."""
    keys = {fire.slug: sample_target(job, job.recipes[fire.slug]).key for fire in job.fires}
    fires = [(fire.slug, keys[fire.slug], fire.when, fire.region, fire.role) for fire in job.fires]
    kinds = [(name, source.source, source.embedding) for name, source in job.study.descriptors.items()]
    credits = [getattr(source, "credit", "") for source in job.study.descriptors.values()]
    job.records.expected |= {f"samples/{slug}": key for slug, key in keys.items()} | {
        "fires": fingerprint(sorted(fires), kinds, list(parts_of(job.study).items())),
        "credits": fingerprint(perimeter_credits(job), credits),
    }


def sample(job: Job) -> None:
    """Bring each fire's rows up to date."""
    records = job.records
    tables: dict[str, _Table] = {}

    def take(table: _Table, facts: dict[str, Any]) -> None:
        # What shapes no value, such as a credit, may have changed since the rows were drawn.
        stated, stored = job.recipes[table.slug].cube.attrs["provenance"], facts["provenance"]
        provenance = {name: stored.get(name, {}) | entry for name, entry in stated.items()}
        job.samples[table.slug] = SampleFiles(
            table.target.key, *table.paths, facts | {"provenance": provenance}
        )

    def settle(table: _Table, facts: dict[str, Any] | None, error: BaseException | None) -> None:
        recipe = job.recipes[table.slug]
        try:
            if error is not None:
                raise error
            if facts is not None:
                if "markers" in facts:
                    facts["provenance"] = _provenance(job, recipe, facts.pop("markers"))
                records.commit(table.target, table.paths, facts, downloaded=table.slug not in job.built)
                take(table, records.stored[table.target.name].facts)
        except Exception as cause:
            job.fail(recipe.fire, "sample", cause)

    upgrades = {}
    for fire in job.fires:
        recipe = job.recipes[fire.slug]
        target, epsg = sample_target(job, recipe), int(fire.area.window.epsg)
        names = tuple(recipe.found)
        table = _Table(
            target, records.draft(target), fire.name, fire.slug, epsg, job.layers, names, job.study.labels
        )
        old = records.stored.get(target.name)
        if record := records.reuse(target):
            take(table, record.facts)
        elif (
            old
            and old.downloaded
            and not old.kind
            and fire.slug not in job.built
            and still_holds(job, recipe, old)
        ):
            copy = partial(relabel, job.output, table.output, table.paths, recipe.labelling, fire.area.tiles)
            upgrades[copy] = table, old.facts
        else:
            tables[fire.slug] = table
    if tables and job.study.table_only:
        job.save_manifest()
    for copied in job.runner.map(operator.call, upgrades, label="Upgrading samples"):
        table, facts = upgrades[copied.item]
        stated = job.recipes[table.slug].cube.attrs["provenance"]
        facts = facts | {
            "provenance": {name: own | stated.get(name, {}) for name, own in facts["provenance"].items()}
        }
        settle(table, None if copied.error else facts | _sizes(copied.value), copied.error)

    recipes = [job.recipes[slug] for slug in tables]
    runner = job.runner.without_cluster() if have_few_values(recipes) else job.runner
    parts = _parts(job, runner, tables)
    for outcome in runner.map(_draw, parts, label="Sampling"):
        settle(outcome.item.table, outcome.value, outcome.error)
    drafts: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        drafts[part.table.slug] += [part.draft] if part.draft else []
    merges = [(tables[fire.slug], drafts[fire.slug]) for fire in job.fires if drafts[fire.slug]]
    for merged in runner.map(_merge, merges, label="Merging samples"):
        settle(merged.item[0], merged.value, merged.error)
    job.require_fires()


def _parts(job: Job, runner: Runner, tables: dict[str, _Table]) -> list[_Part]:
    recipes = [job.recipes[slug] for slug in tables]
    if not recipes:
        return []
    require_readable(runner, inputs_of(recipe for recipe in recipes if recipe.fire.slug not in job.built))
    parts, slots = [], runner.slots
    for recipe in recipes:
        slug, tiles = recipe.fire.slug, recipe.fire.area.tiles
        shares = batches(tiles, [list(range(len(tiles)))], 4, max(1, slots // len(recipes)))
        for share in shares:
            own = [tiles[number] for number in share]
            if slug not in job.built:
                descriptors = {name: (job.study.descriptors[name], f) for name, f in recipe.found.items()}
                draw = partial(
                    draw_from_sources, recipe.cube, descriptors, recipe.labelling, own, job.study.seed
                )
            else:
                draw = partial(_draw_stored, recipe.cube.location, own, job.study.labels, job.study.seed)
            draft = f"parts/{fingerprint(own, slug in job.built)}"
            parts.append(_Part(tables[slug], draw, draft if len(shares) > 1 else None))
    return parts


def _draw_stored(location: Location, tiles: list[Window], settings: LabelSettings, seed: int) -> Draw:
    return draw_tiles(Cube.open(location), tiles, settings, seed)


def _provenance(job: Job, recipe: Recipe, markers: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return each layer's settings and quality, which outlive the tiles of a table-only run."""
    if recipe.fire.slug in job.built:
        return Cube.open(recipe.cube.location).attrs["provenance"]
    provenance = lifecycle.provenance(recipe.cube, markers)
    for name in recipe.found:
        accept_skips(job, recipe, name, provenance[name]["skipped"])
        provenance[name]["inputs"] = [item.id for item in recipe.found[name].inputs]
    return provenance
