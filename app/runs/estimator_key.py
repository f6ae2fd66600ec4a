"""Check a user's scikit-learn classifier, and tell it from any other for the rule for reruns."""

import hashlib
import io
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from embercube.cube.errors import InputError


def require_classifier(estimator: Any, argument: str = "estimator") -> None:
    scores = hasattr(estimator, "decision_function") or hasattr(estimator, "predict_proba")
    if not (scores and hasattr(estimator, "get_params")) or isinstance(estimator, type):
        raise InputError(
            f"{argument} is {estimator!r}; give a scikit-learn classifier, such as LogisticRegression()."
        )


class _ModuleNoter(cloudpickle.Pickler):
    """Notes the modules of the classes and functions that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.modules |= {str(own.__module__) for own in getattr(value, "__mro__", [value])}
        return super().reducer_override(value)


def estimator_key(estimator: Any) -> str:
    """Return a digest of an estimator's parameters and code, whatever it has been fitted on.

    Code in a script or notebook is part of the pickle. Imported code counts by its file and its version.
    """
    from sklearn.base import clone

    content = io.BytesIO()
    pickler = _ModuleNoter(content)
    pickler.dump(clone(estimator))
    for name in sorted(pickler.modules - {"__main__"}):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        version = getattr(sys.modules.get(name.partition(".")[0]), "__version__", "")
        content.write(
            str(version).encode() + (file.read_bytes() if file.suffix == ".py" and file.exists() else b"")
        )
    return hashlib.sha256(content.getvalue()).hexdigest()[:20]
