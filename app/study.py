"""The study file, validated before any work."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, ValidationError, model_validator

from embercube.analysis.settings import Settings
from embercube.cube.errors import InputError, nearest
from embercube.cube.fires.entry import FireEntry
from embercube.cube.label_settings import LabelSettings
from embercube.cube.maps.settings import MapSettings
from embercube.cube.sources.base import Source
from embercube.cube.sources.registry import source_class
from embercube.zarr_store.location import redact

M = TypeVar("M", bound=BaseModel)
RESERVED = ("x", "y", "label", "block", "spatial_ref", "quality", "fire", "lon", "lat", "burned")
MAX_BYTES = 10 << 20


class Study(BaseModel):
    """Which fires to study, with which descriptors and settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(min_length=1)
    seed: int = Field(0, ge=0, lt=2**32)
    simulated: bool = False
    """Whether the data is made up, which every output then says."""
    table_only: bool = False
    """Keep the sample and store no cubes."""
    fires: list[FireEntry] = Field(min_length=1)
    labels: LabelSettings = LabelSettings()
    descriptors: dict[str, SerializeAsAny[Source]] = Field(min_length=1)
    combinations: dict[str, list[str]] = {}
    evaluate: Settings = Settings()
    map: MapSettings = MapSettings()

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        seen = set(RESERVED)
        for name in [*self.descriptors, *self.combinations]:
            if not re.fullmatch(r"[^\W_][\w-]{0,63}", name):
                raise ValueError(f"{name!r} cannot name a descriptor. Use letters, digits, - and _")
            if name.lower() in seen:
                raise ValueError(f"the name {name!r} is taken. Give the descriptor or combination another")
            seen.add(name.lower())
        for name, parts in self.combinations.items():
            if len(set(parts)) < max(2, len(parts)):
                raise ValueError(f"combinations.{name} must list two or more different descriptors")
            for part in parts:
                if part not in self.descriptors:
                    advice = nearest(part, self.descriptors)
                    raise ValueError(f"combinations.{name}: there is no descriptor {part!r}. {advice}")
        return self

    @property
    def water(self) -> Source | None:
        """The source of the water mask. WorldCover comes from where the study's own descriptor reads it."""
        water = self.labels.water
        if water is None:
            water = any(source.source != "raster" for source in self.descriptors.values()) and "worldcover"
        if water is False:
            return None
        if water != "worldcover":
            return source_class("raster").model_validate(
                {"source": "raster", "path": water, "categorical": True}
            )
        own = [source.model_dump() for source in self.descriptors.values() if source.source == water]
        return source_class(water).model_validate(
            {"source": water, **(own[0] if own else {}), "edition": "any"}
        )


def public(settings: Any) -> Any:
    """Return settings as JSON values, without the tokens that their URLs may carry."""
    if isinstance(settings, BaseModel):
        return public(settings.model_dump(mode="json"))
    if isinstance(settings, Mapping):
        return {key: public(value) for key, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [public(value) for value in settings]
    return redact(settings) if isinstance(settings, str) else settings


def load_study(study: str | Path | Mapping[str, Any] | Study) -> Study:
    """Read a study from a TOML file, or from a mapping whose paths are relative to the current folder."""
    if isinstance(study, Study):
        return study
    if isinstance(study, Mapping):
        return _validate({"name": "study", **study}, Path.cwd(), "the study")
    path = Path(study)
    if not path.is_file():
        raise InputError(f"There is no study file at {path}. Write one with `embercube init`.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a study file.")
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the study file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs quotes, a Windows path needs single quotes, and "
            "dates are written 2023-07-18. `embercube init` writes a study from a perimeter file."
        ) from None
    return _validate({"name": path.stem, **tables}, path.resolve().parent, str(path))


def _validate(tables: dict[str, Any], folder: Path, origin: str) -> Study:
    faults: list[str] = []

    def check(model: type[M], values: Any, prefix: tuple[str, ...] = ()) -> M | None:
        try:
            return model.model_validate(values, context={"folder": folder})
        except ValidationError as invalid:
            faults.extend(_explain(model, error, prefix) for error in invalid.errors())
            return None

    sources = {}
    if isinstance(tables.get("descriptors"), Mapping):
        for name, table in tables["descriptors"].items():
            try:
                if isinstance(table, Source):
                    sources[name] = table
                elif source := check(_class_of(table), table, ("descriptors", name)):
                    sources[name] = source
            except InputError as error:
                faults.append(f"descriptors.{name}: {error}")
        tables = tables | {"descriptors": sources}
    elif "descriptors" in tables:
        raise InputError(f"{origin}: descriptors: write each as a table, such as [descriptors.s2].")
    source_faults = len(faults)
    study = check(Study, tables)
    if study is None or faults:
        own = [f for f in faults[source_faults:] if not (source_faults and f.startswith("descriptors:"))]
        raise InputError("\n".join(f"{origin}: {fault}" for fault in faults[:source_faults] + own))
    if isinstance(water := study.labels.water, str) and water != "worldcover":
        labels = study.labels.model_copy(update={"water": water if "://" in water else str(folder / water)})
        study = study.model_copy(update={"labels": labels})
    return study


def _class_of(table: Any) -> type[Source]:
    if not isinstance(table, Mapping):
        raise InputError(
            "write each descriptor as a table with a name of your own, such as [descriptors.s2]."
        )
    if not isinstance(table.get("source"), str):
        typos = [key for key in table if "Did you" in nearest(key, ["source"]) and key != "source"]
        hint = f"unknown key {typos[0]!r}. Did you mean 'source'?" if typos else 'add source = "raster", say.'
        raise InputError(f"it names no source: {hint}")
    return source_class(table["source"])


def _explain(model: type[BaseModel], error: Any, prefix: tuple[str, ...]) -> str:
    """Word one of pydantic's errors for someone who is looking at the TOML."""
    place = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in prefix + error["loc"]
    )
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "extra_forbidden":
        for part in error["loc"][:-1]:
            if part in model.model_fields:
                model = _model_in(model.model_fields[part].annotation) or model
        keys = [field.alias or key for key, field in model.model_fields.items()]
        message = f"unknown key. {nearest(error['loc'][-1], keys)}"
    elif error["type"] == "missing":
        message = "this is required. Add it"
    elif error["loc"] == ("fires",) and error["type"] == "list_type":
        message = "write each entry under [[fires]], with double brackets"
    elif error["type"] != "value_error" and isinstance(error["input"], str | int | float):
        message += f", not {public(error['input'])!r}"
    message += "" if message.endswith(("?", ".")) else "."
    return f"{place.lstrip('.')}: {message}" if place else message


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
