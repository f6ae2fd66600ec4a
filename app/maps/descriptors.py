"""Settle which descriptors and masks a map of some year can use, from metadata alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from embercube.cube.area import Area
from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import Window
from embercube.cube.maps.features import Mask
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, NotPublished, Request, Source
from embercube.cube.sources.worldcover import NON_BURNABLE_CODES, WATER_CODES
from embercube.runs.recipe import WATER, layer_key, request_key, table_of
from embercube.study.file import Study

MOST_STATIC_BANDS = 16
"""A wider descriptor is sampled like a yearly one, and gets no surroundings."""


@dataclass(frozen=True, eq=False)
class Descriptor:
    """A source, and what it holds for some windows."""

    name: str
    source: Source
    found: Found

    @classmethod
    def find(cls, name: str, source: Source, windows: Sequence[Window], year: int) -> "Descriptor":
        """Search for the values that a map or fire of `year` may use: those of the year before."""
        return cls(name, source, any_grid.find(source, Request(windows, year - 1)))

    @property
    def as_of(self) -> int:
        """The year that a static descriptor shows, or 0 if it is not known."""
        return self.source.as_of or self.found.facts.get("edition", 0)

    @property
    def is_static(self) -> bool:
        """WorldCover has too few editions to be yearly, so its newest stands for all training years."""
        source, layer = self.source, self.found.layer
        is_narrow = layer.encoding in ("float", "class") and len(layer.bands) <= MOST_STATIC_BANDS
        return (not source.yearly or source.source == "worldcover") and is_narrow and not source.embedding

    def key(self, study: Study, windows: Sequence[Window]) -> str:
        """Return the key of its values in some windows. A static one's is the same in every year."""
        found, year = self.found, self.found.year if self.source.yearly and not self.is_static else 0
        asked = request_key(study, self.name, self.source, windows, year)
        version = self.source.method_version
        return layer_key(study, self.name, asked, version, found.identity, found.layer, found.inputs)


@dataclass
class Descriptors:
    """What describes an area.

    Attributes
    ----------
    static, yearly
        The model's descriptors. Of a yearly one, this is the newest year that was asked for.
    left_out
        Why the others cannot be used.
    masks, mask_layers, mask_text
        What cannot burn, the layers that tell, and the same in words.
    """

    static: dict[str, Descriptor] = field(default_factory=dict)
    yearly: dict[str, Descriptor] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    masks: list[Mask] = field(default_factory=list)
    mask_layers: dict[str, Descriptor] = field(default_factory=dict)
    mask_text: list[str] = field(default_factory=list)

    @property
    def stored(self) -> dict[str, Descriptor]:
        return self.mask_layers | self.static


def refusal(name: str, year: int, reason: object) -> InputError:
    return InputError(f"{'labels.water' if name == WATER else table_of(name)}, for a map of {year}: {reason}")


def why_unusable(source: Source, year: int) -> str | None:
    """Say why a source cannot serve a map of a year, if its settings alone tell."""
    if source.per_fire:
        return "it holds one raster per fire, and so does not cover an area. Give a `path` without {fire}."
    if source.as_of and source.as_of >= year:
        return f"it shows {source.as_of} (as_of), and a map may use only earlier years."
    return None


def _newest(name: str, source: Source, area: Area, years: Sequence[int]) -> Descriptor:
    """Find a descriptor for the first of some years that has it, or raise the first year's error."""
    errors = []
    for year in years if source.yearly else years[:1]:
        try:
            return Descriptor.find(name, source, area.tiles, year)
        except (InputError, NotPublished) as error:
            errors.append(error)
    raise errors[0]


def find_descriptors(
    study: Study, area: Area, names: Iterable[str], years: Sequence[int], required: bool
) -> Descriptors:
    """Find descriptors for the first of some years, newest first, or failing that for another.

    Unless all are `required`, one that has nothing for those years is left out.
    """
    chosen, year = Descriptors(), years[0]
    for name in names:
        source = study.descriptors[name]
        try:
            if reason := why_unusable(source, year):
                raise NotPublished(reason)
            found = _newest(name, source, area, years)
            (chosen.static if found.is_static else chosen.yearly)[name] = found
        except (InputError, NotPublished) as error:
            if required or (isinstance(error, InputError) and _is_mistake(name, source, area, year)):
                raise refusal(name, year, error) from None
            chosen.left_out[name] = str(error)
    if not chosen.static and not chosen.yearly:
        raise InputError("\n".join(str(refusal(name, year, why)) for name, why in chosen.left_out.items()))
    _add_class_masks(study, area, year, chosen)
    _add_water_mask(study, area, year, chosen)
    return chosen


def _is_mistake(name: str, source: Source, area: Area, year: int) -> bool:
    """Tell a wrong setting from a year without data: the source then has no other year either."""
    if not source.yearly:
        return True
    try:
        _newest(name, source, area, [*range(year - 1, year - 30, -1), *range(year + 1, year + 30)])
    except (InputError, NotPublished):
        return True
    return False


def _required(name: str, source: Source, area: Area, year: int) -> Descriptor:
    try:
        if reason := why_unusable(source, year):
            raise NotPublished(reason)
        return Descriptor.find(name, source, area.tiles, year)
    except (InputError, NotPublished) as error:
        raise refusal(name, year, error) from None


def _add_class_masks(study: Study, area: Area, year: int, chosen: Descriptors) -> None:
    asked = study.map.non_burnable
    for name, codes in asked.items() if isinstance(asked, dict) else ():
        if name not in study.descriptors:
            raise InputError(
                f"map.non_burnable: there is no descriptor {name!r}. {nearest(name, study.descriptors)}"
            )
        try:
            layer = chosen.static.get(name) or _required(name, study.descriptors[name], area, year)
        except InputError as error:
            raise InputError(f"map.non_burnable needs {error}") from None
        if layer.found.layer.encoding != "class":
            raise InputError(
                f"map.non_burnable: {name} holds no classes. Set `categorical = true` under "
                f"[descriptors.{name}], or name another descriptor."
            )
        shown = layer.as_of if layer.is_static else layer.found.year
        chosen.mask_layers[name] = layer
        chosen.masks.append(Mask(name, codes, shown + 1))
        chosen.mask_text.append(f"{name} classes {_listed(codes)}")


def _add_water_mask(study: Study, area: Area, year: int, chosen: Descriptors) -> None:
    """Add the mask of `labels.water`, and WorldCover's classes unless `non_burnable` names descriptors."""
    water, asked = study.water, study.map.non_burnable
    if water is not None and water.source != "worldcover":
        chosen.mask_layers[WATER] = _required(WATER, water, area, year)
        chosen.masks.append(Mask(WATER, None))
        chosen.mask_text.append("the non-zero pixels of labels.water")
        water = None
    own = next((name for name, source in study.descriptors.items() if source.source == "worldcover"), None)
    if water is None and asked and not isinstance(asked, dict):
        if own is None:
            raise InputError(
                "map.non_burnable: a plain list means WorldCover's classes, which this study does not read. "
                f"Name the descriptor, as in non_burnable = {{ cover = {list(asked)} }}, or set "
                'labels.water = "worldcover".'
            )
        water = study.descriptors[own].model_copy(update={"edition": "any"})
    if water is None:
        return
    name = own or WATER
    layer = chosen.mask_layers[name] = chosen.stored.get(name) or _required(name, water, area, year)
    land = () if isinstance(asked, dict) else NON_BURNABLE_CODES if asked is None else asked
    # An edition may show its own year's fires as bare ground, so until then only its water counts.
    always = WATER_CODES if study.water else ()
    chosen.masks += [Mask(name, always), Mask(name, (0, *land), layer.as_of + 1)]
    codes = sorted({*always, *(land if layer.as_of < year else ())} - {0})
    chosen.mask_text.append(f"the open sea and WorldCover {layer.as_of} classes {_listed(codes)}")


def _listed(codes: Iterable[int]) -> str:
    return ", ".join(map(str, codes)) or "(none)"
