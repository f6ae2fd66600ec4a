"""The descriptors and combinations that a study evaluates and maps."""

from collections.abc import Mapping

from embercube.analysis.protocol.sample import Features
from embercube.cube.errors import InputError, nearest
from embercube.cube.sampling.sample import feature_columns
from embercube.cube.sources.base import Source
from embercube.study.file import Study
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import redact

MEANINGS = {
    "sentinel2": "Sentinel-2 indices of greenness and moisture over the year before the fire",
    "tessera": "the TESSERA embedding, a learned summary of a year's satellite images",
    "alphaearth": "the AlphaEarth embedding, a learned summary of a year's satellite images",
    "worldcover": "land-cover classes from ESA WorldCover",
    "terrain": "the height, slope and aspect of the ground",
}


def parts_of(study: Study) -> dict[str, list[str]]:
    """Return the descriptors behind each name that can be evaluated or mapped.

    TESSERA and AlphaEarth make `both`, unless the study uses that name or has its own for the two.
    """
    parts = {name: [name] for name in study.descriptors} | study.combinations
    by_source = {source.source: name for name, source in reversed(study.descriptors.items())}
    both = [by_source[source] for source in ("tessera", "alphaearth") if source in by_source]
    if len(both) == 2 and set(both) not in map(set, parts.values()):
        parts.setdefault("both", both)
    return parts


def features_of(study: Study, layers: Mapping[str, Layer]) -> Features:
    """Return the pixel-table columns of each descriptor and combination that these layers give."""
    sources = {name: source for name, source in study.descriptors.items() if name in layers}
    own = {name: feature_columns(name, layers[name]) for name in sources}
    columns = {
        name: [column for part in parts for column in own[part]]
        for name, parts in parts_of(study).items()
        if own.keys() >= set(parts)
    }
    return Features(
        columns,
        classes={column: () for name in own if layers[name].encoding == "class" for column in own[name]},
        sources={name: source.source for name, source in sources.items()},
        embeddings=[name for name, source in sources.items() if source.embedding],
    )


def file_name(source: Source) -> str:
    """Return the name of a source's file, without its folders or token; else the kind of source."""
    path = redact(str(getattr(source, "path", None) or source.source))
    *folders, name = path.partition("?")[0].replace("\\", "/").rstrip("/").split("/")
    return f"{folders[-1]}/{name}" if folders and name.startswith(("{", "*")) else name


def meanings_of(study: Study, layers: Mapping[str, Layer]) -> dict[str, str]:
    """Say in plain words what each descriptor and combination is."""
    meanings = {}
    for name, parts in parts_of(study).items():
        if len(parts) > 1 and layers.keys() >= set(parts):
            meanings[name] = f"{', '.join(parts[:-1])} and {parts[-1]} together"
        elif name in layers:
            source, bands = study.descriptors[name], len(layers[name].bands)
            values = "classes" if layers[name].encoding == "class" else f"{bands:,} band{'s' * (bands > 1)}"
            meanings[name] = MEANINGS.get(source.source) or f"{values} from {file_name(source)}"
    return meanings


def check_reference(study: Study) -> None:
    """Refuse a reference that the study lacks, before anything is built."""
    Features(parts_of(study)).reference(study.evaluate.reference)


def main_descriptor(study: Study, asked: str | None = None) -> str:
    """Return the descriptor or combination asked for, else `[map]`'s, the first embedding, or the first."""
    name, known = asked or study.map.descriptor, parts_of(study)
    if name is None:
        return max(study.descriptors, key=lambda name: study.descriptors[name].embedding)
    if name not in known:
        place = "descriptor" if asked else "map.descriptor"
        raise InputError(
            f"{place}: the study has no descriptor or combination {name!r}. {nearest(name, known)}"
        )
    return name
