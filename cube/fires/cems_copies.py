"""The activations that an output keeps, so that its study runs while Copernicus EMS is out of reach."""

import datetime as dt
import hashlib
import json
from dataclasses import asdict, dataclass, field

from embercube.zarr_store.location import Location


@dataclass(frozen=True)
class Activation:
    """What the service says of a fire."""

    began: str | None
    layers: dict[str, str]
    """The GeoJSON of each area's last burned area, by its address without any token."""


@dataclass
class Copies:
    """A folder of activations. Nothing is written before `save`."""

    folder: Location
    unreachable: set[Location] = field(default_factory=set)
    """The services that have failed to answer in this run."""
    _unsaved: dict[Location, Activation] = field(default_factory=dict)

    def _file(self, code: str, root: Location) -> Location:
        return self.folder / f"{code}-{hashlib.sha256(str(root).encode()).hexdigest()[:8]}.json"

    def stored(self, code: str, root: Location) -> tuple[Activation, str] | None:
        """Return the copy that came from this service, and the day on which it did."""
        try:
            record = json.loads(self._file(code, root).read())
            return Activation(record["began"], record["layers"]), record["stored"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None

    def add(self, code: str, root: Location, activation: Activation) -> None:
        """Note a new or changed activation."""
        self._unsaved[self._file(code, root)] = activation

    def save(self) -> None:
        """Write what was added. Call it while holding the output."""
        while self._unsaved:
            file, activation = self._unsaved.popitem()
            file.write(json.dumps(asdict(activation) | {"stored": str(dt.date.today())}).encode())
