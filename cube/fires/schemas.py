"""What the agencies call their columns, and what their codes mean."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from embercube.cube.errors import InputError, nearest
from embercube.cube.missing import UNKNOWN

NAMES = ("fire_name", "incident_name", "name", "fire", "incident", "event_name")
DATES = (
    "ignition_date",
    "ig_date",
    "ignition",
    "alarm_date",
    "discovery_date",
    "disc_date",
    "start_date",
    "fire_date",
    "event_date",
    "date",
    "start",
)
YEARS = ("year", "fire_year", "cy_year", "calendyear")
KINDS = (
    "fire_type",
    "incident_type",
    "incident_t",
    "incid_type",
    "incident_type_category",
    "type",
    "attr_IncidentTypeCategory",
    "poly_FeatureCategory",
    "feature_ca",
)
PRESCRIBED = r"(?i)^rx\b|prescri|planned burn|controlled burn"
NO_NAME = (UNKNOWN - {"nan"}) | {"unnamed", "no name", "noname"}  # Nan is a place.
MTBS_EVENT = re.compile(r"([a-z]{2}\d{11}(\d{8}))", re.IGNORECASE)


@dataclass(frozen=True)
class Schema:
    """One agency's layout. Column names match whatever their case and underscores."""

    agency: str
    marks: tuple[str, ...] = ()
    """Columns that together identify it."""
    names: tuple[str, ...] = NAMES
    dates: tuple[str, ...] = DATES
    places: tuple[str, ...] = ()
    """Columns that help to name a fire that has no name."""
    date_order: str | None = None
    prescribed: dict[str, str] = field(default_factory=dict)
    """Per column, a pattern that marks a prescribed burn."""


CEMS = Schema("Copernicus EMS", ("event_type", "obj_desc"), names=())
EFFIS = Schema("EFFIS", ("firedate", "commune"), places=("commune", "province", "country"))
SCHEMAS = (
    CEMS,
    EFFIS,
    Schema("EFFIS", ("initialdat", "area_ha"), dates=("initialdat",), places=("admlvl5", "iso2")),
    Schema(
        "NIFC",
        ("poly_IncidentName",),
        names=("poly_IncidentName", "attr_IncidentName"),
        dates=("attr_FireDiscoveryDateTime", "irwin_FireDiscoveryDateTime"),
    ),
    Schema("NIFC", ("FireDiscoveryDateTime",), dates=("FireDiscoveryDateTime",)),
    Schema("CAL FIRE", ("alarm_date", "fire_name"), places=("unit_id",), date_order="mdy"),
    Schema(
        "CAL FIRE",
        ("treatment_name", "treatment_type"),
        names=("treatment_name",),
        date_order="mdy",
        prescribed={"treatment_name": ""},
    ),
    Schema("MTBS", ("event_id", "ig_date"), ("incid_name", *NAMES), places=("event_id",), date_order="mdy"),
    # Fire types 41 to 49 of the Department of the Interior's fire report are prescribed.
    Schema("NPS", ("disc_date", "decld_date"), date_order="mdy", prescribed={"fire_type": r"^4\d$"}),
    Schema("NPS", ("firenumber", "startdate", "calendyear"), date_order="mdy"),
)
GENERIC = Schema("")

# West, south, east and north of the countries in which EFFIS maps most fires.
COUNTRIES = {
    "AL": (19, 39, 22, 43), "AT": (9, 46, 18, 50), "BA": (15, 42, 20, 46), "BE": (2, 49, 7, 52),
    "BG": (22, 41, 29, 45), "CH": (5, 45, 11, 48), "CY": (32.2, 34.5, 34.7, 35.8), "CZ": (12, 48, 19, 52),
    "DE": (5, 47, 16, 56), "DK": (8, 54, 16, 58), "DZ": (-9, 27, 12, 38), "EE": (21, 57, 29, 60),
    "EL": (19, 34, 30, 42), "ES": (-19, 27, 5, 44), "FI": (19, 59, 32, 71), "FR": (-6, 41, 10, 52),
    "GB": (-9, 49, 2, 61), "GR": (19, 34, 30, 42), "HR": (13, 42, 20, 47), "HU": (16, 45, 23, 49),
    "IE": (-11, 51, -5, 56), "IL": (34, 29, 36, 33.5), "IT": (6, 35, 19, 48), "KS": (20, 41, 22, 44),
    "LB": (35, 33, 37, 34.8), "LT": (20, 53, 27, 57), "LV": (20, 55, 29, 59), "LY": (9, 28, 26, 34),
    "MA": (-14, 27, 0, 36), "ME": (18, 41, 21, 44), "MK": (20, 40, 24, 43), "NL": (3, 50, 8, 54),
    "NO": (4, 57, 32, 72), "PL": (14, 49, 25, 55), "PT": (-32, 32, -6, 43), "RO": (20, 43, 30, 49),
    "RS": (18, 41, 24, 47), "SE": (10, 55, 25, 70), "SI": (13, 45, 17, 47), "SK": (16, 47, 23, 50),
    "SY": (35, 32, 43, 38), "TN": (7, 30, 12, 38), "TR": (25, 35, 45, 43), "UA": (22, 44, 41, 53),
    "UK": (-9, 49, 2, 61),
}  # fmt: skip


def _plain(column: object) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", str(column))).casefold()


def find_column(columns: Iterable[str], *aliases: str) -> str | None:
    """Return the column that has the first alias present, whatever its case, spaces and underscores."""
    columns = list(columns)
    plain = [_plain(column) for column in columns]
    for alias in aliases:
        if alias in columns:
            return alias
        if _plain(alias) in plain:
            return columns[plain.index(_plain(alias))]
    return None


def require_column(columns: Iterable[str], *aliases: str, label: object) -> str:
    """Like `find_column`, but raise an error that names the file and suggests a column."""
    columns = list(columns)
    column = find_column(columns, *aliases)
    if column is None:
        raise InputError(f"{label} has no column {aliases[0]!r}. {nearest(aliases[0], map(str, columns))}")
    return column


def recognise(columns: Iterable[str]) -> Schema:
    """Return the agency layout that a table has."""
    present = set(map(_plain, columns))
    return next((schema for schema in SCHEMAS if present.issuperset(map(_plain, schema.marks))), GENERIC)


def as_text(values: pd.Series) -> pd.Series:
    """Return values as trimmed text: empty where missing, and 48 for 48.0."""
    text = values.astype("string").fillna("").str.strip()
    return text.str.removesuffix(".0") if pd.api.types.is_float_dtype(values) else text


def first_name(frame: pd.DataFrame, aliases: Iterable[str]) -> pd.Series:
    """Return each row's first real name among some columns, or an empty text."""
    names = pd.Series("", frame.index, "string")
    for column in filter(None, (find_column(frame, alias) for alias in aliases)):
        text = as_text(frame[column]).str.replace(r"\s+", " ", regex=True).str.normalize("NFC")
        names = names.where((names != "") | text.str.lower().isin(NO_NAME), text)
    return names


def is_prescribed(frame: pd.DataFrame, schema: Schema) -> np.ndarray:
    """Say which rows are prescribed burns."""
    marked = np.zeros(len(frame), bool)
    for alias, pattern in [*((kind, PRESCRIBED) for kind in KINDS), *schema.prescribed.items()]:
        if column := find_column(frame, alias):
            marked |= as_text(frame[column]).str.contains(pattern).to_numpy(bool)
    return marked


def has_swapped_axes(frame: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> bool:
    """Say whether EFFIS rows lie in their countries only when read as latitude, longitude."""
    column = find_column(frame, "country")
    if column is None:
        return False
    west, south, east, north = np.array([COUNTRIES.get(code, (np.nan,) * 4) for code in frame[column]]).T
    inside = [((west <= a) & (a <= east) & (south <= b) & (b <= north)).sum() for a, b in ((x, y), (y, x))]
    return bool(inside[1] > inside[0])
