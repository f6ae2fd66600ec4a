"""The perimeters that an output keeps from services, so that its study runs while they are out of reach."""

import datetime as dt
import hashlib
import io
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import geopandas as gpd
import pandas as pd

from embercube.cube.fires.schemas import as_text
from embercube.cube.io.paging import NoAnswer
from embercube.cube.io.replies import frame_of
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import RetryPolicy

log = logging.getLogger("embercube")
RETRIES_WITH_COPY = 2
STORED = "embercube_stored"
"""A copy's column for the day on which it was stored."""
LAYER, BEGAN = "embercube_layer", "embercube_began"
"""An activation's columns for the address of each row's layer, and for the day of the event."""


@dataclass(frozen=True)
class Lookup:
    """A request for perimeters."""

    name: str
    """An activation's code, or a feed's name."""
    publisher: str
    service: str
    """Its address, without any token."""
    fetch: Callable[[RetryPolicy], gpd.GeoDataFrame]
    query: str = ""
    """Whatever else selects the rows."""
    folder: str = "feeds"


def _with_text_columns(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the rows as a copy stores them, so that a run reads the same from either."""
    texts = {name: as_text(frame[name]) for name in frame if name != "geometry"}
    return gpd.GeoDataFrame(texts, geometry=frame.geometry).reset_index(drop=True)


def _from_json(record: dict) -> gpd.GeoDataFrame:
    """Return an activation as release 0.2.0 stored it: the GeoJSON text of each layer, by its address."""
    frames = []
    for label, text in record["layers"].items():
        features = json.loads(text)["features"]
        frame = frame_of([one["properties"] for one in features], [one["geometry"] for one in features])
        frames.append(frame.assign(**{LAYER: label, BEGAN: record["began"], STORED: record["stored"]}))
    return _with_text_columns(pd.concat(frames))


@dataclass
class Copies:
    """A GeoParquet file for each lookup, below a folder. Nothing is written before `save`."""

    folder: Location
    _unreachable: set[str] = field(default_factory=set)
    _unsaved: dict[Location, gpd.GeoDataFrame] = field(default_factory=dict)
    _fetched: dict[Location, gpd.GeoDataFrame] = field(default_factory=dict)

    def _file(self, lookup: Lookup, suffix: str = ".parquet") -> Location:
        digest = hashlib.sha256(f"{lookup.service}{lookup.query}".encode()).hexdigest()[:8]
        return self.folder / f"{lookup.folder}/{lookup.name}-{digest}{suffix}"

    def _stored(self, lookup: Lookup) -> gpd.GeoDataFrame | None:
        try:
            if self._file(lookup).exists():
                return gpd.read_parquet(io.BytesIO(self._file(lookup).read()))
            return _from_json(json.loads(self._file(lookup, ".json").read()))
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None

    def latest(self, lookup: Lookup) -> gpd.GeoDataFrame:
        """Ask the service, once a run. If it does not answer, fall back on a stored copy and say so."""
        file = self._file(lookup)
        if file not in self._fetched:
            self._fetched[file] = self._ask(lookup, self._stored(lookup))
        return self._fetched[file]

    def _ask(self, lookup: Lookup, stored: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
        policy = RetryPolicy.from_environment()
        if stored is not None:
            policy = policy._replace(retries=min(policy.retries, RETRIES_WITH_COPY))
        if stored is None or lookup.service not in self._unreachable:
            try:
                frame = _with_text_columns(lookup.fetch(policy))
            except NoAnswer:
                if stored is None:
                    raise
                self._unreachable.add(lookup.service)
            else:
                if len(frame) and (stored is None or not stored.drop(columns=STORED).equals(frame)):
                    self._unsaved[self._file(lookup)] = frame
                return frame
        log.warning(
            "%s: %s did not answer, so this run uses the perimeters stored on %s. The service may have later "
            "ones.",
            lookup.name,
            lookup.publisher,
            stored[STORED].iloc[0],
        )
        return stored.drop(columns=STORED)

    def save(self) -> None:
        """Write what is new or has changed. Call it while holding the output."""
        self._fetched.clear()
        while self._unsaved:
            file, frame = self._unsaved.popitem()
            frame.assign(**{STORED: str(dt.date.today())}).to_parquet(
                buffer := io.BytesIO(), compression="zstd"
            )
            file.write(buffer.getbuffer())


def look_up(lookup: Lookup, copies: Copies | None) -> gpd.GeoDataFrame:
    """Return a service's perimeters, with every value as text."""
    if copies is None:
        return _with_text_columns(lookup.fetch(RetryPolicy.from_environment()))
    return copies.latest(lookup)
