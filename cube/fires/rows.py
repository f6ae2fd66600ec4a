"""Turn the layers of a perimeter file into rows of one layout."""

import re
from dataclasses import dataclass
from functools import cache

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires import schemas
from embercube.cube.fires.entry import ACTIVATION, FireEntry, Value
from embercube.cube.fires.ignition import ANY_DATE, DateColumn, date_column, ignitions, no_date, shared_order
from embercube.cube.fires.schemas import Schema, as_text, find_column, first_name, require_column
from embercube.cube.geometry import repair
from embercube.cube.io.vectors import VectorLayer, has_polygons, open_layers, several_layers
from embercube.zarr_store.location import Location

# The layer of a Copernicus EMS or MTBS package that holds the burned area.
BURN_LAYER = re.compile(r"observed_?event_?a|crisis_information_poly|burn_bndy", re.IGNORECASE)
FILE_NAME = "file name"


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


def _shape_problems(original: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    reasons = np.full(len(shapes), "", object)
    reasons[shapely.is_missing(shapes)] = "it is empty or encloses no area; draw the perimeter as a polygon"
    reasons[np.isin(shapely.get_dimensions(original), (0, 1))] = "it is a point or a line; give a polygon"
    bounds = shapely.bounds(shapes)
    reasons[bounds[:, 2] - bounds[:, 0] > 180] = "it crosses the antimeridian; give each side its own row"
    return reasons


def _dates(frame: pd.DataFrame, entry: FireEntry, label: str, stem: str) -> DateColumn | None:
    dates = date_column(frame, schemas.recognise(frame), entry, label)
    # An MTBS file is named after its event, whose last eight digits are the ignition date.
    if dates is None and (event := schemas.MTBS_EVENT.match(stem)):
        return DateColumn(FILE_NAME, pd.Series(event[2], frame.index, "string"), "ymd")
    return dates


def _add_ids(rows: pd.DataFrame, frame: pd.DataFrame, schema: Schema, entry: FireEntry, label: str) -> None:
    own = entry.id_column and require_column(frame, entry.id_column, label=label)
    column = own or find_column(frame, *schema.ids)
    rows["id"] = first_name(frame, [column] if column else [])
    if column and not own:  # The agency's id is the fire's alone, so its parts take their first date.
        first = rows["date"].mask(rows["year_only"]).groupby(rows["id"].replace("", None)).transform("min")
        rows["year_only"] &= first.isna()
        rows["date"] = first.fillna(rows["date"])


def layer_rows(
    frame: gpd.GeoDataFrame, entry: FireEntry, label: str, stem: str, order: str | None = None
) -> pd.DataFrame:
    """Return one layer's rows. Those with a `problem` cannot be studied.

    A row without a `name` has an `id` or a `place` to name it after. `stem` names a layer that is a single
    event. `order` is that of day and month in the layers read with this one.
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

    dates = _dates(frame, entry, label, stem)
    if dates and dates.name == FILE_NAME and (event := schemas.MTBS_EVENT.match(stem)):
        rows["agency"], rows["name"] = "MTBS", rows["name"] if entry.name_column else event[1].upper()
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    rows = rows.join(ignitions(frame, dates, schema, entry, label, centres, order))
    _add_ids(rows, frame, schema, entry, label)
    anonymous = (rows[["name", "id"]] == "").all(axis=None) and not schema.places
    if anonymous and rows["date"].nunique() == 1 and not rows["year_only"].any():
        code = ACTIVATION.search(stem)
        rows["name"] = code[0].upper() if code else stem

    shapes = repair(original)
    flaws = _shape_problems(original, shapes)
    shapes[flaws != ""] = None
    rows["geometry"] = shapes
    rows["problem"] = np.where(flaws == "", rows["problem"], flaws)
    rows["field"] = np.where(flaws == "", rows["field"], "geometry")
    rows["prescribed"] = schemas.is_prescribed(frame, schema)
    rows["region"] = entry.region or ""
    if entry.region_column:
        rows["region"] = as_text(frame[require_column(frame, entry.region_column, label=label)])
    rows["matches"] = True
    for key, wanted in entry.where.items():
        rows["matches"] &= _matches(frame[require_column(frame, key, label=label)], wanted)
    return rows


def _entries_by_layer(
    frames: dict[VectorLayer, gpd.GeoDataFrame], entry: FireEntry
) -> dict[VectorLayer, FireEntry]:
    """Drop from each layer's entry the columns that only other layers have, as an archive's years differ."""
    absent: dict[VectorLayer, dict[str, None]] = {layer: {} for layer in frames}
    for key in ("name_column", "id_column", "date_column", "year_column"):
        if isinstance(column := getattr(entry, key), str):
            lacking = [layer for layer, frame in frames.items() if not find_column(frame, column)]
            for layer in lacking if len(lacking) < len(frames) else []:
                absent[layer][key] = None
    return {layer: entry.model_copy(update=keys) for layer, keys in absent.items()}


def file_rows(entry: FireEntry) -> pd.DataFrame:
    """Return the rows of every layer of an entry's file that holds perimeters."""
    path = str(entry.path)
    aliases = [*schemas.KNOWN, *entry.columns]
    needed = cache(lambda column: bool(schemas.known_column([column], *aliases) or ANY_DATE.search(column)))
    with open_layers(path, entry.layer, entry.encoding) as layers:
        burns = [layer for layer in layers if BURN_LAYER.search(layer.name)]
        frames = {layer: layer.read(entry.crs, columns=needed) for layer in burns or layers}
    polygons = {layer: frame for layer, frame in frames.items() if has_polygons(frame)}
    if not polygons:
        kinds = sorted({kind for frame in frames.values() for kind in frame.geom_type.dropna()})
        held = f"only {' and '.join(kinds)} geometries" if kinds else "no geometry"
        raise InputError(f"{Location.of(path)} holds {held}. Give the fires' perimeters as polygons.")
    entries = _entries_by_layer(polygons, entry)
    dates = [_dates(frame, entries[layer], layer.label, layer.name) for layer, frame in polygons.items()]
    # Layers are read together only if each has its own dates: a boundary or a lake has none.
    undated = [
        layer
        for (layer, frame), found in zip(polygons.items(), dates, strict=True)
        if found is None and not (entry.year_column and find_column(frame, entry.year_column))
    ]
    if len(polygons) > 1 and not burns and undated:
        if (
            len(undated) == len(polygons)
            and not entry.date
            and len({tuple(f) for f in polygons.values()}) == 1
        ):
            raise no_date(polygons[undated[0]], undated[0].label)
        raise several_layers(path, list(polygons), f"No date is recognised in {undated[0].name}.")
    order = shared_order(list(filter(None, dates)))
    tables = [
        layer_rows(frame, entries[layer], layer.label, layer.name, order) for layer, frame in polygons.items()
    ]
    return pd.concat(tables, ignore_index=True)
