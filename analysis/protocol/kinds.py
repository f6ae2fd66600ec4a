"""Tell which of a fire's descriptors is Sentinel-2, terrain or land cover."""

from embercube.analysis.protocol.target import TargetFire

_NAMES = {"sentinel2": ("sentinel2", "sentinel-2", "s2"), "terrain": ("terrain",)}


def from_source(fire: TargetFire, source: str) -> str | None:
    """Return the first descriptor of a source, or else one that is named after it."""
    sources = fire.study.features.sources
    found = [name for name in fire.descriptors if sources.get(name) == source]
    found += [name for name in fire.descriptors if name.lower() in _NAMES[source]]
    return found[0] if found else None


def class_maps(fire: TargetFire) -> list[str]:
    """Return the descriptors that are one column of classes, WorldCover first."""
    features = fire.study.features
    maps = [n for n in fire.descriptors if features.is_categorical(n) and len(features.columns[n]) == 1]
    return sorted(maps, key=lambda name: features.sources.get(name) != "worldcover")


def land_cover(fire: TargetFire) -> str | None:
    return next(iter(class_maps(fire)), None)
