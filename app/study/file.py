"""The study file, validated before any work."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationError,
    model_validator,
)

from embercube.analysis.protocol.settings import Settings
from embercube.cube import limits
from embercube.cube.choices import any_case, model_in
from embercube.cube.errors import InputError, nearest
from embercube.cube.fires.entry import FireEntry
from embercube.cube.maps.settings import MapSettings
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sources.base import Source
from embercube.cube.sources.registry import BUILT_IN, source_class
from embercube.zarr_store.location import redact

M = TypeVar("M", bound=BaseModel)
RESERVED = ("x", "y", "label", "block", "spatial_ref", "quality", "fire", "lon", "lat", "burned")
LOOKALIKES = {
    "Zs": "Replace the no-break and other special spaces with plain ones",
    "Cf": "It is invisible: type the line again",
    **dict.fromkeys(("Pi", "Pf", "Ps"), 'Replace the curly quotes with straight ones (")'),
    **dict.fromkeys(("Pd", "Sm"), "Type a plain hyphen (-)"),
}
"""The remedy for a character that TOML does not take, by its Unicode category."""


@lru_cache(maxsize=64)
def _prefix_pattern(folder: Path, levels: int) -> re.Pattern[str] | None:
    """Match, in JSON text, the folder so many levels above one; None if that is the root."""
    if (top := Path(os.path.normpath(folder / ("../" * levels)))) == top.parent:
        return None
    return re.compile(re.escape(json.dumps(str(top))[1:-1]) + r'(?=[/\\"])')


class Study(BaseModel):
    """Which fires to study, with which descriptors and settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(min_length=1)
    seed: int = Field(0, ge=0, lt=2**32)
    simulated: bool = False
    """Whether the data is made up, which every output then says."""
    table_only: bool = False
    """Keep the sample and store no cubes."""
    fires: list[FireEntry] = []
    """Cubes of an area need none."""
    labels: LabelSettings = LabelSettings()
    descriptors: dict[str, SerializeAsAny[Source]] = Field(min_length=1)
    combinations: dict[str, list[str]] = {}
    evaluate: Settings = Settings()
    map: MapSettings = MapSettings()

    _anchors: dict[str, tuple[Path, int]] = PrivateAttr(default_factory=dict)
    """For each table, the folder that its paths were relative to and how many levels they climb from it."""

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

    def portable(self, table: str, values: Any) -> Any:
        """Return JSON values with the paths of one table, such as `descriptors.fuel`, made relative again.

        They are then the same after the study's folder has moved.
        """
        if isinstance(values, int | float):
            return values
        anchor = self._anchors.get(table) or self._anchors.get("")
        if anchor is None or (pattern := _prefix_pattern(*anchor)) is None:
            return values
        return json.loads(pattern.sub("." + "/.." * anchor[1], json.dumps(values)))

    @property
    def water(self) -> Source | None:
        """The source of the water mask. WorldCover comes from where the study's own descriptor reads it."""
        water = self.labels.water
        if water is None:
            water = not all(source.own_files for source in self.descriptors.values()) and "worldcover"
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


StudyLike = str | Path | Mapping[str, Any] | Study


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
        return _anchored(_validate({"name": "study", **study}, Path.cwd(), "the study"), study, Path.cwd())
    path = Path(study)
    if not path.is_file():
        raise InputError(f"There is no study file at {path}. Write one with `embercube init`.")
    limits.STUDY_BYTES.check(path.stat().st_size, path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the study file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_toml_advice(text, error)}") from None
    folder = path.resolve().parent
    checked = _anchored(_validate({"name": path.stem, **tables}, folder, str(path)), tables, folder)
    checked._anchors[""] = folder, 0
    return checked


def _anchored(study: Study, tables: Mapping[str, Any], folder: Path) -> Study:
    """Note which tables were written with relative paths."""
    written = {f"descriptors.{name}": table for name, table in tables["descriptors"].items()}
    for name, table in (written | {key: tables.get(key) for key in ("labels", "fires")}).items():
        entries = table if isinstance(table, list) else [table]
        values = [value for entry in entries if isinstance(entry, Mapping) for value in entry.values()]
        paths = [Path(os.path.normpath(value)) for value in values if isinstance(value, str | Path)]
        if paths and not any(path.is_absolute() or path.parts[:1] == ("~",) for path in paths):
            study._anchors[name] = folder, max(path.parts.count("..") for path in paths)
    return study


def _toml_advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name a character that a word processor or web page put in the faulty line, or else the usual slips."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    for character in re.sub(r"""("[^"]*"|'[^']*'|#.*)""", "", line):
        if not character.isascii() and (remedy := LOOKALIKES.get(unicodedata.category(character))):
            name = unicodedata.name(character).lower()
            return f"The line holds a {name} (U+{ord(character):04X}). {remedy}."
    return (
        "Text needs quotes, a Windows path needs single quotes, and dates are written 2023-07-18. "
        "`embercube init` writes a study from a perimeter file."
    )


def _validate(tables: dict[str, Any], folder: Path, origin: str) -> Study:
    faults: list[str] = []

    def check(model: type[M], values: Any, prefix: tuple[str, ...] = ()) -> M | None:
        try:
            return model.model_validate(any_case(model, values), context={"folder": folder})
        except ValidationError as invalid:
            faults.extend(_explain(model, error, prefix) for error in invalid.errors())
            return None

    sources = {}
    if isinstance(tables.get("descriptors"), Mapping):
        for name, table in tables["descriptors"].items():
            try:
                if isinstance(table, Source):
                    sources[name] = table
                elif source := check(*_source_table(table), ("descriptors", name)):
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


def _source_table(table: Any) -> tuple[type[Source], dict[str, Any]]:
    """Return the source that a descriptor's table names, and the table with that name as registered."""
    if not isinstance(table, Mapping):
        raise InputError(
            "write each descriptor as a table with a name of your own, such as [descriptors.s2]."
        )
    if not isinstance(table.get("source"), str):
        typos = [key for key in table if "Did you" in nearest(key, ["source"]) and key != "source"]
        hint = f"unknown key {typos[0]!r}. Did you mean 'source'?" if typos else 'add source = "raster", say.'
        raise InputError(f"it names no source: {hint}")
    name = plain if (plain := table["source"].strip().lower()) in BUILT_IN else table["source"]
    return source_class(name), {**table, "source": name}


def _explain(model: type[BaseModel], error: Any, prefix: tuple[str, ...]) -> str:
    """Word one of pydantic's errors for someone who is looking at the TOML."""
    place = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in prefix + error["loc"]
    )
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "extra_forbidden":
        for part in error["loc"][:-1]:
            if part in model.model_fields:
                model = model_in(model.model_fields[part].annotation) or model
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
