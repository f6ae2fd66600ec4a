"""Data cubes from fire perimeters, and tests of whether a model holds outside the fire it was fitted on.

Names are imported on first use, so that the command line and workers start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embercube.analysis.estimators import BlockKFold, Probe
    from embercube.api import build, evaluate, map, report, run, sample
    from embercube.cube.errors import InputError, SourceError
    from embercube.cube.fires.read import read_fires
    from embercube.result import Result
    from embercube.steps.verify import verify
    from embercube.study import load_study
    from embercube.zarr_store.dataset import open_cube

__version__: str
__all__ = [
    "BlockKFold",
    "InputError",
    "Probe",
    "Result",
    "SourceError",
    "build",
    "evaluate",
    "load_study",
    "map",
    "open_cube",
    "read_fires",
    "report",
    "run",
    "sample",
    "verify",
]
_HOMES = {
    "BlockKFold": "analysis.estimators",
    "Probe": "analysis.estimators",
    "InputError": "cube.errors",
    "Result": "result",
    "verify": "steps.verify",
    "SourceError": "cube.errors",
    "load_study": "study",
    "open_cube": "zarr_store.dataset",
    "read_fires": "cube.fires.read",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        globals()[name] = import_module("importlib.metadata").version("embercube")
    elif name in __all__:
        globals()[name] = getattr(import_module(f"embercube.{_HOMES.get(name, 'api')}"), name)
    else:
        raise AttributeError(f"module 'embercube' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
