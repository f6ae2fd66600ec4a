"""A model's file: a zip of JSON, NumPy arrays and LightGBM's text, with no pickle."""

import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from embercube.analysis.models.linear import LinearModel
from embercube.analysis.models.trees import Trees
from embercube.analysis.regional import density
from embercube.analysis.regional.additive import Additive
from embercube.analysis.regional.learners import Boosted
from embercube.analysis.stats.applicability import Applicability
from embercube.cube.errors import InputError
from embercube.cube.maps.features import SCALES_M, StaticTerm
from embercube.maps.models import Model, Stage
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location

T = TypeVar("T")
FORMAT = 2
MOST_BYTES = 1 << 30
Arrays = dict[str, np.ndarray]


def _named(prefix: str, value: object) -> Arrays:
    return {f"{prefix}{name}": array for name, array in vars(value).items()}


def _built(kind: type[T], prefix: str, arrays: Arrays) -> T:
    return kind(*(arrays[f"{prefix}{field.name}"] for field in fields(kind)))  # type: ignore[arg-type]


def model_bytes(model: Model) -> bytes:
    """Return the file of a model that `can_be_saved`."""
    arrays, stages = _named("", model.applicability), []
    if model.density:
        arrays |= _named("density/", model.density)
    for number, stage in enumerate(model.stages):
        stages.append({"features": stage.features})
        if isinstance(stage.scorer, Boosted):
            stages[-1]["trees"] = [fit.to_dict() for fit in stage.scorer.fits]  # type: ignore[misc]
        else:
            arrays |= _named(f"stage{number}/", stage.scorer)
    document = {"format": FORMAT, **model.facts, "stages": stages}
    document["static"] = {
        term.name: {"codes": term.codes, "scales_m": term.scales_m} for term in model.static
    }
    document["descriptors"] = {
        name: {"identity": model.identities[name], **layer.to_json()} for name, layer in model.layers.items()
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as file:
                np.save(file, array, allow_pickle=False)
    return buffer.getvalue()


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
            if (version := document.pop("format")) > FORMAT:
                raise InputError(f"{location} was written by a later embercube. Upgrade to read it.")
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            arrays = {
                name[:-4]: np.load(io.BytesIO(archive.read(name)), allow_pickle=False) for name in names
            }
        if version == 1:
            _upgrade(document, arrays)
        return _model(document, arrays)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no model at {location}. Each area map has one, as model.zip.") from None
    except (zipfile.BadZipFile, LookupError, TypeError, ValueError, AttributeError, EOFError):
        raise InputError(f"{location} is damaged or is no embercube model. Give a map's model.zip.") from None


def _upgrade(document: dict[str, Any], arrays: Arrays) -> None:
    """Turn format 1, a probe or trees on the pixels around some fires, into one stage."""
    members, stage = document.pop("members"), {"features": document.pop("features")}
    if "text" in members[0]:
        stage["trees"] = members
    else:
        probes = [LinearModel.from_dict(member) for member in members]
        centre = probes[-1].mean.astype(np.float32)
        weights = np.array([probe.weights for probe in probes], np.float32)
        intercept = np.array([probe.score(centre) for probe in probes], np.float32)
        no_ramps = np.empty(0, int), *np.empty((2, 0), np.float32), weights[:, :0]
        arrays |= _named("stage0/", Additive(centre, weights, intercept, *no_ramps))
    del document["block_m"]
    document |= {"stages": [stage], "static": {}, "background": "surroundings", "resolution_m": 10}


def _model(document: dict[str, Any], arrays: Arrays) -> Model:
    descriptors = document.pop("descriptors")
    identities = {name: entry.pop("identity") for name, entry in descriptors.items()}
    layers = {name: Layer.from_json(entry) for name, entry in descriptors.items()}
    static = [
        StaticTerm(name, layers[name], tuple(term["codes"]), tuple(term["scales_m"]))
        for name, term in document.pop("static").items()
    ]
    stages = [
        Stage(
            stage["features"],
            Boosted([Trees(**fit) for fit in stage["trees"]])
            if "trees" in stage
            else _built(Additive, f"stage{number}/", arrays),
        )
        for number, stage in enumerate(document.pop("stages"))
    ]
    past_fires = _built(density.FireDensity, "density/", arrays) if "density/values" in arrays else None
    model = Model(layers, identities, static, past_fires, stages, _built(Applicability, "", arrays), document)
    _check(model)
    return model


def _check(model: Model) -> None:
    """Raise `ValueError` if the parts of a model do not fit each other."""
    model.applicability.require_shapes(len(model.features))
    static = [name for term in model.static for name in term.features] + density.FEATURES * bool(
        model.density
    )
    if not model.yearly_terms[0] and static != model.stages[0].features:
        raise ValueError("the static features are not those of the first stage")
    if any(scale not in SCALES_M for term in model.static for scale in term.scales_m):
        raise ValueError("the surroundings have an unknown scale")
    for stage in (stage for stage in model.stages if isinstance(stage.scorer, Additive)):
        stage.scorer.scores(np.zeros((1, len(stage.features)), np.float32))
