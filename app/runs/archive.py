"""What area maps and backtests take from a study's files, so that any run can tell if they still hold."""

import datetime
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from embercube.cube.sources.versions import version_of
from embercube.runs.freshness import fingerprint
from embercube.runs.records import Records
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import geopandas as gpd

BURNS, FILE = "burns before ", "file "
ALL_YEARS = datetime.MAXYEAR


def _base(records: Records) -> str:
    """Files are named from the output, so that the two can be moved together."""
    return records.output.root.address if records.output.root.is_local else os.sep


def names(records: Records, paths: Iterable[str], year: int = ALL_YEARS) -> list[str]:
    """Return the upstream names of the fires before a year, and of some local files."""
    base = _base(records)
    same_drive = [path for path in paths if os.path.splitdrive(path)[0] == os.path.splitdrive(base)[0]]
    return [f"{BURNS}{year}", *sorted(FILE + os.path.relpath(path, base) for path in same_drive)]


def expect(records: Records, burns: "gpd.GeoDataFrame", upstream: Iterable[str]) -> None:
    """Tell the records the present keys of those among some upstream names that are fires or files."""
    from pandas.util import hash_pandas_object

    shown = [source.as_of for source in records.study.descriptors.values()] if records.study else []
    for name in set(upstream) - records.expected.keys():
        if name.startswith(FILE):
            path = os.path.normpath(os.path.join(_base(records), name.removeprefix(FILE)))  # noqa: PTH118
            records.expected[name] = str(version_of(Location(path)))
        elif name.startswith(BURNS):
            own = burns[burns["date"].dt.year < int(name.removeprefix(BURNS))]
            table = own[["name", "date", "area_ha", "region", "studied"]].join(own.bounds)
            records.expected[name] = fingerprint(int(hash_pandas_object(table, index=False).sum()), shown)
