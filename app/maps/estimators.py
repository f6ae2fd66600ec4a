"""Apply any scikit-learn estimator to every pixel of a cube, through dask-ml."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from dask_ml.wrappers import ParallelPostFit
from sklearn.base import BaseEstimator

from embercube.cube.errors import InputError, nearest
from embercube.cube.sampling.sample import feature_columns
from embercube.runs.statements import RESEARCH_ONLY, SIMULATED
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.dataset import open_cube
from embercube.zarr_store.metadata import CHUNK, MASK, SHARD

METHODS = ("predict_proba", "decision_function", "predict")
VALUES_AT_ONCE = 16_000_000


@dataclass(eq=False, repr=False)
class _Masked(BaseEstimator):
    """Gives an estimator only complete rows, in the form it was fitted on, and keeps one number for each."""

    estimator: Any
    method: str

    def fit(self, x: np.ndarray, y: np.ndarray) -> "_Masked":
        """Leave the estimator as it is. dask-ml accepts only what has this method."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict(self, x: np.ndarray) -> np.ndarray:
        scores, valid = np.full(len(x), np.nan, np.float32), np.isfinite(x).all(axis=1)
        if valid.any():
            names = getattr(self.estimator, "feature_names_in_", None)
            answer = getattr(self.estimator, self.method)(
                x[valid] if names is None else pd.DataFrame(x[valid], columns=names)
            )
            scores[valid] = answer if answer.ndim == 1 else answer[:, -1]
        return scores


def _rows(cube: Cube, names: Sequence[str], order: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
    values = np.concatenate([cube.layers[name].decode(cube.read(name, rows, columns)) for name in names])
    return values.reshape(len(values), -1)[order].T


def _features(cube: Cube, estimator: Any, descriptors: Sequence[str] | None) -> tuple[list[str], list[int]]:
    """Return the descriptors to read, and the place among their bands of each of the estimator's features."""
    columns = {name: feature_columns(name, layer) for name, layer in cube.descriptors.items()}
    for name in set(descriptors or ()) - columns.keys():
        raise InputError(f"{cube.location} has no descriptor {name!r}. {nearest(name, columns)}")
    names = list(descriptors or columns)
    offered = [column for name in names for column in columns[name]]
    wanted = list(getattr(estimator, "feature_names_in_", ()))
    # LightGBM makes up names for the columns of a plain array.
    if (
        not wanted
        or wanted[0] == "Column_0"
        or (descriptors and set(wanted).isdisjoint(offered) and len(wanted) == len(offered))
    ):
        if (count := getattr(estimator, "n_features_in_", len(offered))) != len(offered):
            raise InputError(
                f"The estimator was fitted on {count} features, but {', '.join(names)} give {len(offered)}. "
                "Name its descriptors, in order, or fit it on a DataFrame with the columns of pixels.parquet."
            )
        return names, list(range(len(offered)))
    for column in wanted:
        if column not in offered:
            raise InputError(
                f"The estimator needs {column!r}, which {cube.location} lacks. {nearest(column, offered)}"
            )
    names = [name for name in names if not set(wanted).isdisjoint(columns[name])]
    offered = [column for name in names for column in columns[name]]
    return names, [offered.index(column) for column in wanted]


def map_cube(
    cube: str | Path,
    estimator: Any,
    descriptors: str | Sequence[str] | None = None,
    *,
    method: str | None = None,
    year: int | None = None,
) -> xr.DataArray:
    """Return a fitted estimator's answer for every pixel, as a lazy (y, x) array with NaN for no data.

    The scores are not out of fold: where the estimator was trained, they flatter it.

    Parameters
    ----------
    descriptors
        Those whose bands, in order, it was fitted on. By default its column names decide, else all.
    method
        By default `predict_proba` (its last class), else `decision_function`, else `predict`.
    year
        For an area's cube, the year of its yearly descriptors.
    """
    stored = Cube.open(cube)
    names, order = _features(
        stored, estimator, [descriptors] if isinstance(descriptors, str) else descriptors
    )
    method = method or next((name for name in METHODS if hasattr(estimator, name)), "predict")
    if not hasattr(estimator, method):
        raise InputError(f"The estimator has no method {method!r}. Give a fitted scikit-learn estimator.")
    parts = stored.parts(year)
    if lacking := [name for name in names if name not in parts]:
        raise InputError(
            f"{stored.location} holds {lacking[0]} by year. Give a `year` for which it has data."
        )
    names = [parts[name] for name in names]
    bands = sum(len(stored.layers[name].bands) for name in names)
    height, width = stored.grid.height, stored.grid.width
    step = min(SHARD, max(CHUNK, VALUES_AT_ONCE // (bands * SHARD) // CHUNK * CHUNK))
    parallel = ParallelPostFit(_Masked(estimator, method), predict_meta=np.empty(0, np.float32))
    source, stripes = dask.delayed(stored, traverse=False), []
    for left in range(0, width, SHARD):
        columns, blocks = slice(left, min(left + SHARD, width)), []
        across = columns.stop - left
        for top in range(0, height, step):
            rows = slice(top, min(top + step, height))
            read = dask.delayed(_rows)(source, names, np.array(order), rows, columns)
            blocks.append(dask.array.from_delayed(read, ((rows.stop - top) * across, len(order)), np.float32))
        stripes.append(parallel.predict(dask.array.concatenate(blocks)).reshape(height, across))
    top, left = stored.corner()
    like = open_cube(cube)["label" if "label" in parts else MASK]
    scores = like.copy(data=dask.array.hstack(stripes)[top:, left:]).rename("score")
    credits = (stored.attrs["provenance"][name].get("credit") for name in names)
    scores.attrs = {"STATEMENT": RESEARCH_ONLY, "CREDITS": "; ".join(filter(None, credits)), "method": method}
    scores.attrs["DATA"] = SIMULATED if stored.attrs.get("data") == "simulated" else "as given"
    return scores.rio.write_nodata(np.nan)
