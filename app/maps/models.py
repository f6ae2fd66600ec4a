"""A model that draws maps, and its file: a zip of JSON, NumPy arrays and LightGBM's text, with no pickle."""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from embercube.analysis.models.linear import LinearModel
from embercube.analysis.models.trees import Trees
from embercube.analysis.stats.applicability import Applicability
from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.maps.design import Pixels, Term, matrix, take, terms_of
from embercube.cube.maps.land import BlockFolds
from embercube.cube.maps.linear import Linear
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
MOST_BYTES = 1 << 30
STRIP = 32
"""Rows of a tile that are scored at once."""


def as_linear(models: list[Any], layers: Mapping[str, Layer]) -> Linear:
    """Return the scores of `LinearModel`s as functions of stored pixels."""
    weights = np.array([model.weights for model in models])
    offset = np.array([model.intercept - model.log_odds for model in models])
    return Linear.of(terms_of(models[0].features, layers), weights, offset, models[0].mean)


def require_same(
    trained: Mapping[str, Layer], were: Mapping[str, str], layers: Mapping[str, Layer], are: Mapping[str, str]
) -> None:
    """Refuse layers and identities that differ from those of the training pixels."""
    for name, layer in trained.items():
        if name not in layers:
            raise InputError(
                f"The model needs the descriptor {name!r} ({were[name]}). Add it under that name."
            )
        forms = [(own.bands, own.encoding, own.nodata) for own in (layer, layers[name])]
        if were[name] != are[name] or forms[0] != forms[1]:
            here = (
                repr(are[name])
                if were[name] != are[name]
                else f"made of {', '.join(layers[name].bands[:20])}"
            )
            raise InputError(
                f"descriptors.{name}: the model was trained on {were[name]!r} with {len(layer.bands)} bands, "
                f"but here it is {here}. The values differ in meaning. Use the same product, version and "
                "bands, or train again."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Fits of one descriptor, or combination, on the pooled pixels of some fires.

    Attributes
    ----------
    layers, identities
        By descriptor: its bands, and its product and version.
    members
        The fit of each fold, which never saw that fold's blocks; then the fit on all pixels.
    facts
        `descriptor`, `learner`, training `fires`, `validation` scores, `credits`, `simulated` and, where they
        were measured, `backtest` and `expected_auc`.
    """

    layers: dict[str, Layer]
    identities: dict[str, str]
    features: list[str]
    members: list[LinearModel | Trees]
    folds: BlockFolds
    applicability: Applicability | None
    facts: dict[str, Any]

    def __repr__(self) -> str:
        return "Model({learner}, {descriptor}, {} fires)".format(len(self.facts["fires"]), **self.facts)

    @cached_property
    def terms(self) -> list[Term]:
        return terms_of(self.features, self.layers)

    def require(self, layers: Mapping[str, Layer], identities: Mapping[str, str]) -> None:
        """Refuse descriptors that are not those of the training pixels."""
        require_same(self.layers, self.identities, layers, identities)

    def score(self, table: "pd.DataFrame", member: int = -1) -> np.ndarray:
        """Score rows that have the columns of `pixels.parquet`, by default with the fit on all pixels."""
        columns = []
        for term in self.terms:
            for number, band in enumerate(term.layer.bands):
                if (name := f"{term.name}_{band}") not in table:
                    raise InputError(f"The table has no column {name!r}, which the model needs.")
                values = table[name].to_numpy(float)
                hot = term.codes[number] if term.codes else ()
                columns += [np.where(np.isnan(values), np.nan, values == code) for code in hot] or [values]
        return self.members[member].score(np.column_stack(columns))

    @cached_property
    def _members(self) -> Callable[[Pixels], np.ndarray]:
        if not (trees := [member for member in self.members if isinstance(member, Trees)]):
            return as_linear(self.members, self.layers)

        def predict(pixels: Pixels) -> np.ndarray:
            x = matrix(self.terms, pixels).T
            scores = np.array([member.score_columns(x) for member in trees], np.float32)
            return np.where(np.isfinite(x).all(axis=0), scores, np.nan)

        return predict

    def score_tile(self, tile: Window, pixels: Pixels, wanted: np.ndarray) -> dict[str, np.ndarray]:
        """Return `score`, `spread` and, if the model can tell, `dissimilarity`; NaN where not `wanted`.

        A block that held training pixels is scored by the member that did not see it.
        """
        area, folds = self.applicability, self.folds.of(tile)
        names = ["score", "spread", *["dissimilarity"] * (area is not None)]
        planes = {name: np.full(tile.shape, np.nan, np.float32) for name in names}
        if area is not None:
            axes = area.axes * area.stretch
            place = Linear.of(self.terms, axes, -axes @ area.centre, area.centre, area.stretch)
        for top in range(0, tile.shape[0], STRIP):
            rows = slice(top, top + STRIP)
            if not len(used := np.flatnonzero(wanted[rows].any(axis=0))):
                continue
            box = rows, slice(used[0], used[-1] + 1)
            strip = {n: {a: v.copy() for a, v in own.items()} for n, own in take(pixels, *box).items()}
            scores, fold = self._members(strip), folds[box].ravel()
            found = [
                scores[fold, np.arange(len(fold))] if fold.max() >= 0 else scores[-1],
                scores[:-1].std(axis=0, ddof=1),
            ]
            found += [area.quick(place(strip))] if area is not None else []
            for plane, values in zip(planes.values(), found, strict=True):
                np.copyto(plane[box], values.reshape(plane[box].shape), where=wanted[box])
        return planes

    def save(self, path: str | Path | Location) -> None:
        """Write the model to a file or an object store."""
        document = {"format": FORMAT, **self.facts, "features": self.features, "block_m": self.folds.side}
        document["descriptors"] = {
            n: {"identity": self.identities[n], **x.to_json()} for n, x in self.layers.items()
        }
        document["members"] = [member.to_dict() for member in self.members]
        arrays = {"blocks": self.folds.blocks} | (vars(self.applicability) if self.applicability else {})
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, array, allow_pickle=False)
        Location.of(path).write(buffer.getbuffer())


def load_model(path: str | Path | Location) -> Model:
    """Read a map's `model.zip`. Nothing in the file is run as code."""
    location = Location.of(path)
    if location.is_local and Path(location.address).is_dir():
        location /= "model.zip"
    try:
        with zipfile.ZipFile(io.BytesIO(location.read())) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{location} holds over {MOST_BYTES >> 30} GB, the limit for a model.")
            document = json.loads(archive.read("model.json"))
            if document.pop("format") > FORMAT:
                raise InputError(f"{location} was written by a later embercube. Upgrade to read it.")
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return _model(
                document, {n[:-4]: np.load(io.BytesIO(archive.read(n)), allow_pickle=False) for n in names}
            )
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no model at {location}. Each area map has one, as model.zip.") from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, AttributeError, EOFError):
        raise InputError(f"{location} is damaged or is no embercube model. Give a map's model.zip.") from None


def _model(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    descriptors, features = document.pop("descriptors"), document.pop("features")
    identities = {name: entry.pop("identity") for name, entry in descriptors.items()}
    layers = {name: Layer.from_json(entry) for name, entry in descriptors.items()}
    members = [Trees(**m) if "text" in m else LinearModel.from_dict(m) for m in document.pop("members")]
    folds = BlockFolds(document.pop("block_m"), arrays.pop("blocks"))
    area = Applicability(*(arrays[field.name] for field in fields(Applicability))) if arrays else None
    terms_of(features, layers)
    if area is not None:
        area.require_shapes(len(features))
    if any(len(member.weights) != len(features) for member in members if isinstance(member, LinearModel)):
        raise ValueError("the weights do not match the features")
    return Model(layers, identities, features, members, folds, area, document)
