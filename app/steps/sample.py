"""Draw each fire's pixels into `pixels.parquet`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from embercube.cube.batches import batches
from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.sampling.sample import Draw, combine, draw_tiles, final_tables, shortfall
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sampling.table_only import draw_from_sources
from embercube.runs.job import Job, SampleFiles
from embercube.runs.output import Output, fingerprint
from embercube.runs.recipe import Recipe, inputs_of, require_readable
from embercube.steps.build import accept_skips
from embercube.zarr_store import lifecycle
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

DRAFTS = "state/drafts"


@dataclass(frozen=True)
class _Table:
    """Where and how one fire's sample is written."""

    output: Output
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
        pixels = tables[0][["burned", "block"]]
        burned = pixels[pixels["burned"] == 1]
        facts |= {"burned": len(burned), "controls": len(pixels) - len(burned)}
        return facts | {"blocks": pixels["block"].nunique(), "burned_blocks": burned["block"].nunique()}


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


def _key(job: Job, recipe: Recipe) -> str:
    layers, labels = {name: layer.to_json() for name, layer in job.layers.items()}, job.study.labels
    sizes = job.study.seed, labels.burned, labels.controls
    return fingerprint(recipe.fire.name, recipe.cube.keys, list(layers.items()), sizes)


def sample(job: Job) -> None:
    """Bring each fire's rows up to date, and remove the rows of fires that are no longer in the run."""
    output = job.output
    keys = {fire.slug: _key(job, job.recipes[fire.slug]) for fire in job.fires}
    for stamp in output.stamps("samples"):
        if stamp.removeprefix("samples/") not in keys:
            output.clear(stamp)
    tables: dict[str, _Table] = {}
    for fire in job.fires:
        descriptors = tuple(job.recipes[fire.slug].found)
        epsg = fire.area.window.epsg
        table = _Table(output, fire.name, fire.slug, epsg, job.layers, descriptors, job.study.labels)
        if fresh := output.fresh(f"samples/{fire.slug}", keys[fire.slug]):
            job.samples[fire.slug] = SampleFiles(keys[fire.slug], *table.paths, fresh["facts"])
        else:
            output.clear(f"samples/{fire.slug}")
            output.reserve(f"samples/{fire.slug}", table.paths)
            tables[fire.slug] = table

    def settle(table: _Table, facts: dict[str, Any] | None, error: BaseException | None) -> None:
        recipe = job.recipes[table.slug]
        try:
            if error is not None:
                raise error
            if facts is not None:
                facts["provenance"] = _provenance(job, recipe, facts.pop("markers"))
                output.stamp(f"samples/{table.slug}", keys[table.slug], table.paths, facts)
                job.samples[table.slug] = SampleFiles(keys[table.slug], *table.paths, facts)
        except Exception as cause:
            job.fail(recipe.fire, "sample", cause)
            output.clear(f"samples/{table.slug}")

    parts = _parts(job, tables, keys)
    for outcome in job.runner.map(_draw, parts, label="Sampling"):
        settle(outcome.item.table, outcome.value, outcome.error)
    drafts: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        drafts[part.table.slug] += [part.draft] if part.draft else []
    merges = [(tables[fire.slug], drafts[fire.slug]) for fire in job.fires if drafts[fire.slug]]
    for merged in job.runner.map(_merge, merges, label="Merging samples"):
        settle(merged.item[0], merged.value, merged.error)
        (output / f"{DRAFTS}/{merged.item[0].slug}").delete_folder()
    job.require_fires()


def _parts(job: Job, tables: dict[str, _Table], keys: dict[str, str]) -> list[_Part]:
    recipes = [job.recipes[slug] for slug in tables]
    if not recipes:
        return []
    if job.study.table_only:
        require_readable(job, inputs_of(recipes))
    parts = []
    for recipe in recipes:
        slug, tiles = recipe.fire.slug, recipe.fire.area.tiles
        shares = batches(tiles, [list(range(len(tiles)))], 4, max(1, job.runner.slots // len(recipes)))
        for share in shares:
            own = [tiles[number] for number in share]
            if job.study.table_only:
                descriptors = {name: (job.study.descriptors[name], f) for name, f in recipe.found.items()}
                draw = partial(
                    draw_from_sources, recipe.cube, descriptors, recipe.labelling, own, job.study.seed
                )
            else:
                draw = partial(_draw_stored, recipe.cube.location, own, job.study.labels, job.study.seed)
            draft = f"{DRAFTS}/{slug}/{fingerprint(keys[slug], own, job.study.table_only)}"
            parts.append(_Part(tables[slug], draw, draft if len(shares) > 1 else None))
    return parts


def _draw_stored(location: Location, tiles: list[Window], settings: LabelSettings, seed: int) -> Draw:
    return draw_tiles(Cube.open(location), tiles, settings, seed)


def _provenance(job: Job, recipe: Recipe, markers: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return each layer's settings and quality, which outlive the tiles of a table-only run."""
    if not job.study.table_only:
        return Cube.open(recipe.cube.location).attrs["provenance"]
    provenance = lifecycle.provenance(recipe.cube, markers)
    for name in recipe.found:
        accept_skips(job, recipe, name, provenance[name]["skipped"])
        provenance[name]["inputs"] = [item.id for item in recipe.found[name].inputs]
    return provenance
