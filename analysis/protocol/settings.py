"""The `[evaluate]` table of a study file."""

from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from embercube.analysis import registry
from embercube.cube.errors import InputError, nearest

FOLDS = ("folds", "allocations")
"""The keys that shape a fire's folds."""
HELD_OUT = ("region_km", "gap_m", "max_pooled_rows")
"""The keys that choose the rows of other fires on which a model is trained."""
DETAILED = ("folds", "max_detailed")
"""The keys that choose `StudyDesign.detailed`."""


class Settings(BaseModel):
    """What the experiments do, and the caps that keep a large study's cost in proportion to its size."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    only: tuple[str, ...] | None = None
    lightgbm: bool = False
    reference: str | None = None

    folds: int = Field(default=5, ge=2, le=20)
    allocations: int = Field(default=21, ge=1, le=200)
    slow_allocations: int = Field(default=1, ge=1, le=200)
    resamples: int = Field(default=2000, ge=100, le=20_000)
    c: PositiveFloat = 1.0
    c_grid: tuple[PositiveFloat, ...] = Field(default=(1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0), min_length=1)
    buffers_m: tuple[PositiveFloat, ...] = (500.0, 1000.0)
    components: tuple[PositiveInt, ...] = (1, 2, 4, 8, 16, 32, 64)
    local_blocks: tuple[NonNegativeInt, ...] = (0, 1, 2, 4, 8, 16, 32)
    draws: int = Field(default=10, ge=1, le=200)
    region_km: float = Field(default=50.0, ge=0)
    gap_m: float = Field(default=1000.0, ge=0)
    placebos: int = Field(default=99, ge=19, le=999)
    placebo_rows: int = Field(default=2000, ge=100, le=100_000)

    max_pooled_rows: int = Field(default=200_000, ge=100)
    max_pairs: PositiveInt = 5000
    max_neighbours: PositiveInt = 8
    max_detailed: PositiveInt = 24

    @property
    def experiments(self) -> list[str]:
        """The experiments to run: those asked for and those that they need, needs first."""
        asked = list(self.only or registry.names())
        if self.lightgbm:
            asked.append("models")
        return [experiment.name for experiment in registry.with_needs(asked)]

    def used_by(self, experiment: str) -> dict[str, Any]:
        """Return the settings that shape an experiment's values, directly or through those that it needs."""
        keys: set[str] = set()
        for needed in registry.with_needs([experiment]):
            keys.update(Settings.model_fields if needed.settings is None else needed.settings)
        for key in sorted(keys - Settings.model_fields.keys()):
            raise InputError(
                f"The experiment {experiment!r} lists {key!r} in SETTINGS, which is no key of [evaluate]. "
                f"{nearest(key, Settings.model_fields)}"
            )
        return self.model_dump(mode="json", include=keys - {"only"})

    def with_options(self, **options: Any) -> Self:
        """Return these settings with the options that are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() - Settings.model_fields.keys():
            raise InputError(f"There is no option {name!r}. {nearest(name, Settings.model_fields)}")
        try:
            return self.model_validate(self.model_dump() | given)
        except ValidationError as invalid:
            faults = (f"{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in invalid.errors())
            raise InputError("\n".join(faults)) from None

    @field_validator("only", mode="before")
    @classmethod
    def _known_experiments(cls, names: object) -> object:
        if isinstance(names, str | list | tuple):
            return tuple(registry.checked(registry.split_names(names)))
        return names
