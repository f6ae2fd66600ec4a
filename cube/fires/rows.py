"""Turn the layers of a perimeter file into rows of one layout."""

import re
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires import schemas
from embercube.cube.fires.dates import read_dates
from embercube.cube.fires.entry import ACTIVATION, FireEntry, Value
from embercube.cube.fires.schemas import Schema, as_text, find_column, first_name, require_column
from embercube.cube.geometry import repair
from embercube.cube.io.vectors import has_polygons, open_layers, several_layers
from embercube.zarr_store.location import Location

# The layer of a Copernicus EMS or MTBS package that holds the burned area.
BURN_LAYER = re.compile(r"observed_?event_?a|crisis_information_poly|burn_bndy", re.IGNORECASE)


@dataclass(frozen=True)
class BadRow:
    """A row that could not be used."""

    file: str
    row: int
    """Counted from 1."""
    field: str
    message: str
    """The cause and the remedy."""
    name: str = ""
    wanted: bool = True
    """False if the entry's filters would have left the fire out anyway."""

    def __str__(self) -> str:
        name = f" ({self.name})" if self.name else ""
        return f"{self.file}, row {self.row}{name}, {self.field}: {self.message}."


def only_fire(frame: gpd.GeoDataFrame, label: str) -> gpd.GeoDataFrame:
    """Return the burned areas of a Copernicus EMS layer, and refuse one that maps something else."""
    if column := find_column(frame, "event_type"):
        kinds = as_text(frame[column])
        fire = kinds.str.contains("fire|burn", case=False).to_numpy(bool)
        if not fire.any():
            found = ", ".join(sorted(set(kinds.str.replace(r"^\d+-", "", regex=True).str.lower())))
            raise InputError(f"{label} maps a {found}, not a fire ({column}). Give a wildfire's perimeter.")
        return frame[fire]
    raise InputError(
        f"{label} is a Copernicus EMS area of interest, not a burned area. Give the observedEventA layer."
    )


def _matches(values: pd.Series, wanted: Value | list[Value]) -> np.ndarray:
    options = wanted if isinstance(wanted, list) else [wanted]
    texts = {str(option).strip().lower() for option in options}
    texts |= {f"{option:.15g}" for option in options if not isinstance(option, str)}
    return as_text(values).str.lower().isin(texts).to_numpy(bool)


def _date_column(frame: pd.DataFrame, schema: Schema, entry: FireEntry, label: str) -> str | None:
    if entry.date_column:
        return require_column(frame, entry.date_column, label=label)
    return find_column(frame, *schema.dates)


def _no_date(frame: pd.DataFrame, label: str) -> InputError:
    columns = ", ".join([str(column) for column in frame if column != "geometry"][:30]) or "none"
    return InputError(
        f"{label} has no ignition date. Set date, such as 2023-07-18, or date_column to the column that "
        f"holds it (--date and --date-column on the command line). Its columns: {columns}."
    )


def _shape_problems(original: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    reasons = np.full(len(shapes), "", object)
    reasons[shapely.is_missing(shapes)] = "it is empty or encloses no area; draw the perimeter as a polygon"
    reasons[np.isin(shapely.get_dimensions(original), (0, 1))] = "it is a point or a line; give a polygon"
    bounds = shapely.bounds(shapes)
    reasons[bounds[:, 2] - bounds[:, 0] > 180] = "it crosses the antimeridian; give each side its own row"
    return reasons


def layer_rows(frame: gpd.GeoDataFrame, entry: FireEntry, label: str, stem: str) -> pd.DataFrame:
    """Return one layer's rows. Those with a `problem` cannot be used.

    A row without a `name` has a `place` to name it after. `stem` names a layer that is a single event.
    """
    schema = schemas.recognise(frame)
    if schema is schemas.CEMS or (find_column(frame, "emsr_id") and find_column(frame, "map_type")):
        frame = only_fire(frame, label)
    original = frame.geometry.to_numpy()
    bounds = shapely.bounds(original)
    if schema is schemas.EFFIS and schemas.has_swapped_axes(frame, bounds[:, 0], bounds[:, 1]):
        original = shapely.transform(original, lambda points: points[:, ::-1])
        bounds = shapely.bounds(original)

    rows = pd.DataFrame({"file": label, "row": frame.index + 1, "agency": schema.agency}, frame.index)
    names = (require_column(frame, entry.name_column, label=label),) if entry.name_column else schema.names
    rows["name"] = first_name(frame, names)
    rows["place"] = first_name(frame, schema.places).replace("", stem)

    column, reasons = _date_column(frame, schema, entry, label), np.full(len(frame), "", object)
    event = schemas.MTBS_EVENT.match(stem) if column is None else None
    if event:  # An MTBS file is named after its event, whose last eight digits are the ignition date.
        column, frame = "file name", frame.assign(**{"file name": event[2]})
        rows["agency"], rows["name"] = "MTBS", rows["name"] if entry.name_column else event[1].upper()
    if entry.date:
        rows["date"] = pd.Timestamp(entry.date)
    elif column is None:
        raise _no_date(frame, label)
    else:
        rows["date"], reasons = read_dates(frame[column], bounds[:, 0], entry.date_order, schema.date_order)
    if (rows["name"] == "").all() and not schema.places and rows["date"].nunique() == 1:
        code = ACTIVATION.search(stem)
        rows["name"] = code[0].upper() if code else stem

    shapes = repair(original)
    flaws = _shape_problems(original, shapes)
    shapes[flaws != ""] = None
    rows["geometry"] = shapes
    rows["problem"] = np.where(flaws == "", reasons, flaws)
    rows["field"] = np.where(flaws == "", str(column), "geometry")
    year = find_column(frame, *schemas.YEARS)
    rows["year"] = pd.to_numeric(frame[year], errors="coerce") if year else np.nan
    rows["prescribed"] = schemas.is_prescribed(frame, schema)
    rows["region"] = entry.region or ""
    if entry.region_column:
        rows["region"] = as_text(frame[require_column(frame, entry.region_column, label=label)])
    rows["matches"] = True
    for key, wanted in entry.where.items():
        rows["matches"] &= _matches(frame[require_column(frame, key, label=label)], wanted)
    return rows


def file_rows(entry: FireEntry) -> pd.DataFrame:
    """Return the rows of every layer of an entry's file that holds perimeters."""
    path = str(entry.path)
    with open_layers(path, entry.layer) as layers:
        burns = [layer for layer in layers if BURN_LAYER.search(layer.name)]
        frames = {layer: layer.read(entry.crs) for layer in burns or layers}
    polygons = {layer: frame for layer, frame in frames.items() if has_polygons(frame)}
    if not polygons:
        kinds = sorted({kind for frame in frames.values() for kind in frame.geom_type.dropna()})
        held = f"only {' and '.join(kinds)} geometries" if kinds else "no geometry"
        raise InputError(f"{Location.of(path)} holds {held}. Give the fires' perimeters as polygons.")
    # Layers are read together only if each has its own dates: a boundary or a lake has none.
    unsure = len(polygons) > 1 and not burns
    if unsure and not all(
        find_column(frame, *([entry.date_column] if entry.date_column else schemas.recognise(frame).dates))
        or schemas.MTBS_EVENT.match(layer.name)
        for layer, frame in polygons.items()
    ):
        raise several_layers(path, list(polygons))
    tables = [layer_rows(frame, entry, layer.label, layer.name) for layer, frame in polygons.items()]
    return pd.concat(tables, ignore_index=True)
