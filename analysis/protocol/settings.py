"""The `[evaluate]` table of a study file."""

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from embercube.analysis.experiments import choose


class Settings(BaseModel):
    """What the experiments do, and the caps that keep a large study's cost in proportion to its size."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    only: tuple[str, ...] | None = None
    lightgbm: bool = False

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
        """The experiments to run, in order."""
        return choose([*choose(self.only), *["models"] * self.lightgbm])

    @field_validator("only", mode="before")
    @classmethod
    def _known_experiments(cls, names: object) -> object:
        return tuple(choose(names)) if isinstance(names, str | list | tuple) else names
