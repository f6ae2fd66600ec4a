"""Web replies saved as files: what they hold when GDAL cannot tell, and whether they are whole."""

import json
import mmap
import re
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from embercube.cube.errors import InputError
from embercube.zarr_store.location import redact

END_BYTES = 1 << 16
"""A reply's own fields lie this near its start or its end."""
Json = dict[str, Any]


def _ends(file: Path) -> str:
    with file.open("rb") as stream:
        start = stream.read(END_BYTES)
        stream.seek(max(file.stat().st_size - END_BYTES, len(start)))
        return (start + stream.read()).decode("utf-8-sig", "replace").strip()


def _quoted(words: str) -> str:
    return repr(redact(" ".join(words.split()))[:200])


def not_a_vector_file(file: Path) -> str:
    """Say what a file is instead of a vector file, if its text shows that."""
    if not file.is_file():
        return ""
    text = _ends(file)
    if not text:
        return "it is empty"
    if report := re.search(r"(?s)<(?:\w+:)?(?:ServiceException|ExceptionText)(?:\s[^>]*)?>([^<]*)", text):
        return f"it is a web service's error message, {_quoted(report[1])}"
    if report := re.match(r'(?s)\{\s*"error"\s*:.*?"message"\s*:\s*"([^"]*)', text):
        return f"it is a web service's error message, {_quoted(report[1])}"
    if re.match(r"(?i)<(!doctype html|html)", text):
        return "it is a web page, such as a download or sign-in page"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer, which `git lfs pull` replaces with the file"
    if re.match(r"[\[\s]*\{\s*'", text):
        return "it is a Python dictionary as print() or str() writes it, not JSON, which json.dump writes"
    if text[0] not in "{[":
        return (
            f"it begins with {text[:12]!r}, which is not JSON" if file.suffix.lower().endswith("json") else ""
        )
    try:
        json.loads(file.read_bytes(), object_hook=_skeleton)
    except json.JSONDecodeError as error:
        return f"its JSON is cut short or malformed at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        return "it is not UTF-8 text"
    if '"coordinates"' in text:
        return 'a geometry in it is malformed, as with coordinates in quotes, or it is no "FeatureCollection"'
    return "it is JSON, but not GeoJSON, which is a FeatureCollection with a geometry in each feature"


def is_metadata(file: Path) -> bool:
    """Say whether a file is JSON that holds neither features nor a service's error."""
    if file.suffix.lower() != ".json":
        return False
    text = _ends(file)
    return text.endswith(("}", "]")) and not re.search(r"""["'](features|geometry|shape|error)["']""", text)


def _skeleton(member: Json) -> Json:
    """Let go of each JSON object's coordinates and properties as soon as it is parsed."""
    return {key: member[key] for key in ("type", "features") if key in member}


def _skipped_feature(file: Path, rows: int) -> int:
    """Return the number, from 1, of the first GeoJSON feature that GDAL passed over in silence, or 0."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        keys = len(re.findall(rb'"geometry"\s*:', data))
    if keys <= rows:  # Parsing a large file a second time is slow, so it is done only on suspicion.
        return 0
    try:
        features = json.loads(file.read_bytes(), object_hook=_skeleton).get("features", [])
    except ValueError:  # GDAL also reads a feature a line, and other encodings.
        return 0
    kinds = [feature.get("type") if isinstance(feature, dict) else None for feature in features]
    return next((n for n, kind in enumerate(kinds, 1) if kind != "Feature"), 0) if len(kinds) > rows else 0


def _incomplete(label: str, rows: int, sign: str, remedy: str) -> InputError:
    return InputError(
        f"{label} is incomplete: it is one page of a longer reply, with {rows:,} rows and {sign}. {remedy}."
    )


def require_whole(file: Path, rows: int, label: str) -> None:
    """Refuse a JSON file that says that it has more features than the `rows` that were read."""
    text = _ends(file)
    if re.search(r'"exceededTransferLimit"\s*:\s*true', text):
        remedy = "Give the ArcGIS layer's URL as the path, so that every page is fetched"
        raise _incomplete(label, rows, "exceededTransferLimit set", remedy)
    matched = re.search(r'"(numberMatched|totalFeatures)"\s*:\s*(\d+)', text)
    returned = re.search(r'"numberReturned"\s*:\s*(\d+)', text)
    if matched and int(matched[2]) > (int(returned[1]) if returned else rows):
        remedy = "Download every page, or the whole layer as one file"
        raise _incomplete(label, rows, f"{matched[1]} {int(matched[2]):,}", remedy)
    if skipped := _skipped_feature(file, rows):
        raise InputError(f'{label}, feature {skipped}: its "type" must be exactly "Feature". Correct it.')


def _shape(geometry: Any) -> shapely.Geometry | None:
    try:
        return shapely.geometry.shape(geometry)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, shapely.errors.ShapelyError):
        return None


def frame_of(records: list[Json], geometries: list[Any]) -> gpd.GeoDataFrame:
    """Return rows in degrees, with their values as parsed. An unusable geometry is None."""
    table = pd.DataFrame(records, dtype=object).drop(columns="geometry", errors="ignore")
    return gpd.GeoDataFrame(table, geometry=list(map(_shape, geometries)), crs=4326)


def frame_of_results(results: list[Json]) -> gpd.GeoDataFrame:
    """Return the `results` of EFFIS's REST service, which hold their outline in `shape`."""
    records = [
        {key: value for key, value in row.items() if not isinstance(value, dict | list)} for row in results
    ]
    frame = frame_of(records, [row.get("shape") for row in results])
    return frame.drop(columns="shape", errors="ignore")


def saved_results(file: Path, label: str) -> gpd.GeoDataFrame | None:
    """Return the rows of a saved reply of EFFIS's REST service, or None for any other file."""
    text = _ends(file)
    if re.search(r'"(Feature|FeatureCollection|features)"', text) or not re.search(r'"shape"\s*:', text):
        return None
    reply = json.loads(file.read_bytes())
    if isinstance(reply, list) or "results" not in reply:  # The results alone, or one of them.
        reply = {"results": reply if isinstance(reply, list) else [reply]}
    results = reply["results"]
    if not isinstance(results, list) or not all(isinstance(row, dict) for row in results):
        return None
    if reply.get("next") or pd.to_numeric(reply.get("count"), errors="coerce") > len(results):
        remedy = 'Set feed = "effis" in place of path, so that every page is fetched'
        raise _incomplete(label, len(results), f"a count of {reply.get('count')}", remedy)
    return frame_of_results(results)
