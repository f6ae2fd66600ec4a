"""Join the rows that describe one fire."""

import numpy as np
import pandas as pd
import shapely

from embercube.cube.geometry import dissolve, grown_bounds, hectares, on_threads, within_distance

SPOT_M = 10_000
"""Rows of one name and day this near each other are one fire."""
TOUCH_M = 100
NAMED_DAYS, UNNAMED_DAYS = 14, 4
"""Touching rows of one name, or of none, are one fire if their dates are this close."""
CELL = 0.01


def _overlaps(bounds: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the pairs of boxes that meet and are of one group."""
    # Each group gets its own stretch of the x axis, so one index serves them all.
    boxes = shapely.box(*(bounds + np.outer(group, [1000, 0, 1000, 0])).T)
    pairs = shapely.STRtree(boxes).query(boxes)
    return pairs[:, pairs[0] < pairs[1]]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _groups(*keys: pd.Series) -> np.ndarray:
    return keys[0].groupby(list(keys), sort=False).ngroup().to_numpy()


def _shared(group: np.ndarray) -> np.ndarray:
    return np.bincount(group)[group] > 1


def _same_day(rows: pd.DataFrame) -> np.ndarray:
    group = _groups(rows["kind"], rows["date"])
    has_id = (rows["id"] != "").to_numpy(bool)
    event = np.where(has_id, -1 - group, np.arange(len(rows)))
    some = np.flatnonzero(_shared(group) & (rows["key"] != "").to_numpy(bool) & ~has_id)
    if len(some):
        # Snapping collapses the thousands of specks of a satellite-mapped scar into a few boxes.
        cells = np.round(grown_bounds(rows["geometry"].to_numpy()[some], SPOT_M / 2) / CELL)
        boxes, box = np.unique(np.column_stack([cells, group[some]]), axis=0, return_inverse=True)
        event[some] = len(rows) + _components(_overlaps(boxes[:, :4] * CELL, boxes[:, 4]), len(boxes))[box]
    return event


def _touching(rows: pd.DataFrame) -> np.ndarray:
    group = rows["kind"].to_numpy()
    some = np.flatnonzero(_shared(group))
    shapes, days = rows["geometry"].to_numpy(), rows["date"].to_numpy("datetime64[D]").astype(int)
    pairs = some[_overlaps(grown_bounds(shapes[some], TOUCH_M), group[some])]
    allowed = np.where((rows["key"] == "").to_numpy(bool), UNNAMED_DAYS, NAMED_DAYS)
    pairs = pairs[:, np.abs(days[pairs[0]] - days[pairs[1]]) <= allowed[pairs[0]]]
    pairs = pairs[:, within_distance(shapes, pairs, TOUCH_M)]
    return _components(pairs, len(rows))


def _merge(rows: pd.DataFrame, event: np.ndarray) -> pd.DataFrame:
    """Return one row per event: its largest named row, with the first date and the union of the shapes."""
    event = pd.factorize(event)[0]
    sizes = np.bincount(event)
    if len(sizes) == len(rows):
        return rows
    shapes = rows["geometry"].to_numpy()
    order = np.lexsort([-shapely.area(shapes), (rows["name"] == "").to_numpy(bool), event])
    starts = np.cumsum(sizes) - sizes
    merged = rows.iloc[order[starts]].reset_index(drop=True)
    unions = shapes[order[starts]]
    joined = np.flatnonzero(sizes > 1)
    parts = [shapes[order[starts[index] : starts[index] + sizes[index]]] for index in joined]
    unions[joined] = on_threads(dissolve, parts)
    totals = rows.groupby(event).agg({"date": "min", "matches": "any", "rows": "sum"})
    return merged.assign(geometry=unions, **{column: totals[column] for column in totals})


def join_events(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row per fire, in the file's order, with `area_ha` and its number of `rows`."""
    has_id = rows["id"] != ""
    key = rows["id"].where(has_id, rows["name"].str.lower())
    # An id does not show that a row burned: Catalonia gives unburned islands the id of their fire.
    kind = _groups(
        key, has_id, has_id & rows["matches"], rows["prescribed"], rows["year_only"], rows["problem"] == ""
    )
    fires = rows.assign(key=key, kind=kind, rows=1).reset_index(drop=True)
    fires = _merge(fires, _same_day(fires))
    fires = _merge(fires, _touching(fires))
    return fires.drop(columns=["key", "kind"]).assign(area_ha=hectares(fires["geometry"].to_numpy()))
