"""Write an area map's `index.html`, and link it from the report."""

import re
from dataclasses import replace
from pathlib import Path

from embercube.cube.area import Area
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.records import Records

LINKS = re.compile(rb'<div id="area-maps">.*?</div>', re.DOTALL)


def write_map_page(job: Job, name: str, area: Area) -> None:
    """Bring the page of a finished map up to date."""
    records, folder = job.records, f"maps/{name}"
    sources = [records.stored[own] for own in (f"areas/{name}", f"zones/{name}") if own in records.stored]
    fires = job.burns[job.burns.intersects(area.window.footprint()) & job.burns["date"].notna()]
    target = records.target(
        "map page",
        f"pages/{name}",
        files=[record.key for record in sources],
        fires=fires[["name", "date", "area_ha"]].to_csv(index=False),
    )
    if not records.reuse(target):
        from embercube.reporting.map_page import map_page

        if target.name in records.stored:  # It shows what is no longer there, even if no new one comes.
            records.move_aside(target.name)
        files = [path.removeprefix(f"{folder}/") for record in sources for path in record.files]
        page = map_page(Output(job.output / folder), area, fires, files, sources[0].kind == "area map")
        (records.draft(target) / f"{folder}/index.html").write(page.encode())
        records.commit(target, [f"{folder}/index.html"])
    link_map_pages(records)


def link_map_pages(records: Records) -> None:
    """List in the report the maps' pages of its output, and of outputs directly inside that.

    Only the list is replaced, since the command that maps an area has no results to draw a report from.
    """
    output, report = records.output, records.stored.get("report")
    if report is None or output.size("report.html") != report.files["report.html"]:
        return
    pages = [path for name in records.names("pages") for path in records.stored[name].files]
    if output.root.is_local:
        root = Path(output.root.address)
        pages += sorted(path.relative_to(root).as_posix() for path in root.glob("*/maps/*/index.html"))
    if pages != (report.facts or []):
        from embercube.reporting.markup import render

        links = render("area_maps.html", pages=pages).encode()
        page = LINKS.sub(lambda _: links, (output / "report.html").read(), count=1)
        (output / "report.html").write(page)
        records.write("report", replace(report, files=report.files | {"report.html": len(page)}, facts=pages))
