"""What the agencies call their columns, and what their codes mean."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pandas as pd

from embercube.cube.errors import InputError, nearest
from embercube.cube.missing import UNKNOWN

NAMES = ("fire_name", "incident_name", "name", "fire", "incident", "event_name")
ENGLISH_DATES = (
    "ignition_date", "ig_date", "ignition", "alarm_date", "discovery_date", "disc_date", "start_date",
    "fire_date", "event_date", "date", "start", "ign_date", "ignition_datetime", "fire_start_date",
    "fire_start", "date_start", "start_time", "start_datetime", "incident_date", "burn_date", "sdate",
    "rep_date", "report_date", "reported_date", "date_reported", "detection_date", "fih_date1", "datetime",
)  # fmt: skip
DAY_FIRST_DATES = (
    "date_debut", "date_de_debut", "date_feu", "date_alerte", "date_eclosion", "date_incendie", "dh_inicio",
    "data_inicio", "data_alerta", "data_incendio", "data_incendi", "data_inici", "data_inizio", "data_evento",
    "fecha_inicio", "fecha_de_inicio", "fecha_ini", "f_inicio", "fecha_incendio", "fecha_deteccion",
    "branddatum", "startdatum", "data_pozaru", "fecha", "data", "datum", "dato", "tarih", "ημερομηνία",
    "ημερομηνία_έναρξης",
)  # fmt: skip
"""Names in the languages of Europe, where the day comes before the month."""
DATES = ENGLISH_DATES + DAY_FIRST_DATES
DATE_PARTS = (
    ("year", "start_month", "start_day"),
    ("start_year", "start_month", "start_day"),
    ("ig_year", "ig_month", "ig_day"),
    ("year", "month", "day"),
    ("ano", "mes", "dia"),
    ("any", "mes", "dia"),
    ("anno", "mese", "giorno"),
    ("annee", "mois", "jour"),
    ("jahr", "monat", "tag"),
)
YEARS = (
    "cy_year", "calendar_year", "year", "fire_year", "ig_year", "start_year", "fih_year1", "ano", "any",
    "anno", "annee", "jahr",
)  # fmt: skip
KINDS = (
    "fire_type", "incident_type", "incid_type", "incident_type_category", "type", "attr_IncidentTypeCategory",
    "poly_FeatureCategory", "feature_category", "burn_type", "fire_class", "fire_category", "category",
    "fih_fire_type", "type_feu", "type_de_feu", "tipo", "tipus", "tipo_fuego", "tipo_fogo", "typ", "brandtyp",
)  # fmt: skip
PRESCRIBED = (
    r"^(rx|pb|hrb?|frb)\b|^(burn|planned|controlled)$|prescri|(hazard|fuel)[ _-]?reduction"
    r"|(planned|control(led)?|cultural|ecological|regeneration|management|mitigation)[ _-]?(burn|fire)"
    r"|brulage|feu dirige|(quema|crema|queima|fogo|fuego|fuoco)s? controll?a[dt]|kontrolliert"
    r"|(naturvards|hygges)branning|kulotus|προδιαγεγραμμ"
)
"""Words for a prescribed burn, in lower case and without accents."""
NOT_PRESCRIBED = r"escap|\b(un|non|not|no)[ _-]?(prescri|planned|control|kontroll)"
YES = r"^(1|t|true|y|yes|oui)$|^prescri"
PRESCRIBED_BY_COLUMN = dict.fromkeys(KINDS, PRESCRIBED) | {
    "prescribed": YES,
    "planned": YES,
    "cause": r"^h-pb$",  # Canada's National Fire Database.
    "firecaus": r"^prescribed burn$",
    "label": r"^\d{4}-\d\d prescribed burn$",  # New South Wales.
}
SHAPEFILE_NAME = 10
"""A shapefile cuts the names of columns to this many characters."""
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
    second_dates: tuple[str, ...] = ()
    """The column that serves where the first is blank."""
    timed: bool | None = None
    """Whether the dates have times of day. By default their values decide."""
    ids: tuple[str, ...] = ()
    """The column that the parts of one fire share, whatever their dates."""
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
        timed=True,
    ),
    Schema("NIFC", ("FireDiscoveryDateTime",), dates=("FireDiscoveryDateTime",), timed=True),
    Schema("CAL FIRE", ("alarm_date", "fire_name"), timed=False, places=("unit_id",), date_order="mdy"),
    Schema(
        "CAL FIRE",
        ("treatment_name", "treatment_type"),
        names=("treatment_name",),
        date_order="mdy",
        prescribed={"treatment_name": ""},
    ),
    Schema("MTBS", ("event_id", "ig_date"), ("incid_name", *NAMES), places=("event_id",), date_order="mdy"),
    Schema("MTBS", ("fire_id", "startmonth", "startday"), places=("fire_id",)),
    Schema("NBAC", ("nfireid", "ag_sdate"), dates=("ag_sdate",), second_dates=("hs_sdate",), ids=("gid",)),
    # Fire types 41 to 49 of the Department of the Interior's fire report are prescribed.
    Schema("NPS", ("disc_date", "decld_date"), date_order="mdy", prescribed={"fire_type": r"^4\d$"}),
    Schema("NPS", ("firenumber", "startdate", "calendyear"), date_order="mdy"),
)
GENERIC = Schema("")

KNOWN = {
    *(name for s in (*SCHEMAS, GENERIC) for name in (*s.marks, *s.names, *s.dates, *s.second_dates, *s.ids)),
    *(name for s in SCHEMAS for name in (*s.places, *s.prescribed)),
    *(*YEARS, *PRESCRIBED_BY_COLUMN, *(name for names in DATE_PARTS for name in names)),
}
"""Every column that may be recognised."""

# West, south, east and north of the countries in which EFFIS maps fires.
COUNTRIES = {
    "AD": (1.4, 42.4, 1.8, 42.7), "EG": (24, 22, 37, 32), "IQ": (38, 29, 49, 38), "JO": (34.9, 29, 40, 33.5),
    "LU": (5.7, 49.4, 6.6, 50.2), "MD": (26, 45, 31, 49), "MT": (14, 35.7, 14.7, 36.2),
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
    "UK": (-9, 49, 2, 61), "PS": (34, 31, 35.6, 32.6),
}  # fmt: skip


def _unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)).casefold()


@lru_cache(4096)
def plain(column: object) -> str:
    """Return a column's name without its letter case, accents, spaces and underscores."""
    return re.sub(r"[\s_-]", "", _unaccented(str(column)))


def find_column(columns: Iterable[str], *aliases: str) -> str | None:
    """Return the column that has the first alias present, whatever its case, accents and underscores."""
    columns = list(columns)
    whole = {plain(column): column for column in reversed(columns)}
    for alias in aliases:
        if alias in columns:
            return alias
        if plain(alias) in whole:
            return whole[plain(alias)]
    return None


def known_column(columns: Iterable[str], *aliases: str) -> str | None:
    """Like `find_column` for the names that agencies use, which a shapefile may have cut short."""
    columns = list(columns)
    cut = {_unaccented(column): column for column in map(str, columns) if len(column) == SHAPEFILE_NAME}
    spellings = (text[:SHAPEFILE_NAME] for alias in aliases for text in (_unaccented(alias), plain(alias)))
    return find_column(columns, *aliases) or next((cut[text] for text in spellings if text in cut), None)


def day_first(column: str) -> str | None:
    """Return "dmy" for a date column with a name in a European language."""
    return "dmy" if known_column([column], *DAY_FIRST_DATES) else None


def require_column(columns: Iterable[str], *aliases: str, label: object) -> str:
    """Like `find_column`, but raise an error that names the file and suggests a column."""
    columns = list(columns)
    column = find_column(columns, *aliases)
    if column is None:
        raise InputError(f"{label} has no column {aliases[0]!r}. {nearest(aliases[0], map(str, columns))}")
    return column


def recognise(columns: Iterable[str]) -> Schema:
    """Return the agency layout that a table has."""
    present = set(map(plain, columns))
    return next((schema for schema in SCHEMAS if present.issuperset(map(plain, schema.marks))), GENERIC)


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
    for alias, pattern in [*PRESCRIBED_BY_COLUMN.items(), *schema.prescribed.items()]:
        if column := known_column(frame, alias):
            codes, words = pd.factorize(as_text(frame[column]))
            said = [
                re.search(pattern, w) and not re.search(NOT_PRESCRIBED, w) for w in map(_unaccented, words)
            ]
            marked |= np.array(list(map(bool, said)), bool)[codes]
    return marked


def has_swapped_axes(frame: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> bool:
    """Say whether EFFIS rows lie in their countries only when read as latitude, longitude."""
    column = find_column(frame, "country")
    if column is None:
        return False
    west, south, east, north = np.array([COUNTRIES.get(code, (np.nan,) * 4) for code in frame[column]]).T
    inside = [((west <= a) & (a <= east) & (south <= b) & (b <= north)).sum() for a, b in ((x, y), (y, x))]
    return bool(inside[1] > inside[0])
