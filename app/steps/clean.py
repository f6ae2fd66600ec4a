"""List or delete what an output holds that its study no longer uses."""

from collections import Counter
from pathlib import Path
from typing import Any

from embercube.runs.manifest import entries
from embercube.runs.output import AREA_INPUTS, AREA_VERSIONS, LAYER_VERSIONS, VERSIONS, Output
from embercube.runs.records import RECORD, Records
from embercube.zarr_store import lifecycle
from embercube.zarr_store.lock import lock

FORMAT_1_FOLDERS = ("outdated", "drafts", "map-drafts", "area-drafts")
"""Under `state/`."""


def unused(output: Output) -> list[dict[str, Any]]:
    """Return the `path`, `what` and `bytes` of each folder that the study of the last run has no use for."""
    manifest = output.manifest()
    fires = entries(manifest)
    # The next run may need all that a failed or unfinished fire has.
    waiting = {fire["slug"] for fire in fires if not fire["checked"]} | set(manifest.get("unfinished", ()))
    waiting |= {
        AREA_VERSIONS + slug for slug, state in manifest.get("areas", {}).items() if state != "complete"
    }
    in_use = waiting | {fire["slug"] for fire in fires if fire["cube"]}
    found = [
        {"path": f"cubes/{slug}.zarr", "what": "cube", "bytes": sum(location.files().values())}
        for slug, location in output.cubes(without=in_use).items()
    ]
    sizes: Counter[str] = Counter()
    kinds: dict[str, str] = {}
    for path, size in (output / VERSIONS).files().items():
        parts = path.split("/")
        depth = 2 if parts[0] in ("report", "stac") else 3
        if depth == 3 and parts[1] in waiting:
            continue
        folder = "/".join([VERSIONS, *parts[:depth]])
        sizes[folder] += size
        if folder.startswith(LAYER_VERSIONS):
            kinds[folder] = f"layer of {parts[1].replace(AREA_VERSIONS, 'the area ')}"
        elif parts[depth:] == [RECORD]:
            kinds[folder] = f"earlier {'/'.join(parts[: depth - 1])}"
    facts = [record.facts for record in Records(output).stored.values() if isinstance(record.facts, dict)]
    needed = {key for own in facts for key in own.get("area_inputs", ())}
    for path, size in (output / AREA_INPUTS).files().items():
        if (key := path.partition("/")[0]) not in needed:
            sizes[f"{AREA_INPUTS}/{key}"] += size
            kinds[f"{AREA_INPUTS}/{key}"] = "input of no area map or backtest"
    for name in FORMAT_1_FOLDERS:
        sizes[f"state/{name}"] = sum((output / f"state/{name}").files().values())
    return found + [
        {"path": folder, "what": kinds.get(folder, "unfinished work"), "bytes": size}
        for folder, size in sorted(sizes.items())
        if size
    ]


def clean(out: str | Path, *, yes: bool = False) -> list[dict[str, Any]]:
    """List what the study of an output's last run no longer uses and, with `yes`, delete it.

    That is the cubes of fires which left the study, layers of other settings or years, and results that were
    set aside. Areas' cubes and maps, your own files and all that belongs to a failed build stay.

    Returns
    -------
    list of dict
        `path` in the output, `what` it is, and its size in `bytes`.
    """
    output = Output.of(getattr(out, "out", out))
    output.manifest()
    if not yes:
        return unused(output)
    with lock(output.root):
        found = unused(output)
        for entry in found:
            folder = output / entry["path"]
            lifecycle.delete(folder) if entry["what"] == "cube" else folder.delete_folder()
    return found
