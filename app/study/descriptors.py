"""The descriptors and combinations that a study evaluates and maps."""

from embercube.cube.errors import InputError, nearest
from embercube.study.file import Study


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
