"""The descriptors and combinations that a study evaluates and maps."""

from collections.abc import Mapping

from embercube.analysis.protocol.sample import Features
from embercube.cube.errors import InputError, nearest
from embercube.cube.sampling.sample import feature_columns
from embercube.study.file import Study
from embercube.zarr_store.layer import Layer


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
