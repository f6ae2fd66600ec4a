"""Data cubes from fire perimeters, and tests of whether a model holds outside the fire it was fitted on.

Names are imported on first use, so that the command line and workers start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embercube.analysis.models.estimators import BlockKFold, Probe  # noqa: F401
    from embercube.api import build, evaluate, map, report, run, sample  # noqa: F401
    from embercube.cube.errors import InputError, SourceError  # noqa: F401
    from embercube.cube.fires.read import read_fires  # noqa: F401
    from embercube.mapping import backtest, map_area, plan_map  # noqa: F401
    from embercube.maps.estimators import map_cube  # noqa: F401
    from embercube.maps.model_file import load_model  # noqa: F401
    from embercube.queries.functions import clip, polygon_stats, query, similar, similarity_map  # noqa: F401
    from embercube.queries.info import info  # noqa: F401
    from embercube.result import Result  # noqa: F401
    from embercube.steps.area_cube import build_area, plan_area  # noqa: F401
    from embercube.steps.clean import clean  # noqa: F401
    from embercube.steps.plan import plan  # noqa: F401
    from embercube.steps.verify import verify  # noqa: F401
    from embercube.study.file import load_study  # noqa: F401
    from embercube.zarr_store.dataset import open_cube  # noqa: F401

__version__: str
_EXPORTS = {
    "analysis.models.estimators": "BlockKFold Probe",
    "api": "build evaluate map report run sample",
    "cube.errors": "InputError SourceError",
    "cube.fires.read": "read_fires",
    "queries.info": "info",
    "maps.estimators": "map_cube",
    "mapping": "backtest map_area plan_map",
    "maps.model_file": "load_model",
    "queries.functions": "clip polygon_stats query similar similarity_map",
    "result": "Result",
    "steps.clean": "clean",
    "steps.area_cube": "build_area plan_area",
    "steps.plan": "plan",
    "steps.verify": "verify",
    "study.file": "load_study",
    "zarr_store.dataset": "open_cube",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        globals()[name] = import_module("embercube.version").VERSION
    elif name in __all__:
        globals()[name] = getattr(import_module(f"embercube.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'embercube' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
