"""How the stored values of some layers become a model's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embercube.zarr_store.layer import VALUES, Arrays, Layer

Pixels = Mapping[str, Arrays]
"""The stored arrays of the same pixels, by descriptor."""


@dataclass(frozen=True)
class Term:
    """One layer's run of features: its bands or, for a class layer, each band's `codes` one-hot."""

    name: str
    layer: Layer
    columns: slice
    codes: tuple[tuple[int, ...], ...] = ()

    def features(self, arrays: Arrays) -> np.ndarray:
        """Return float32 (features, ...), NaN where the layer is missing."""
        if self.layer.encoding != "class":
            return self.layer.decode(arrays)
        hot = [band == code for band, codes in zip(arrays[VALUES], self.codes, strict=True) for code in codes]
        return np.where(self.layer.valid(arrays), hot, np.float32(np.nan))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return float32 (pixels, features) of decoded (pixels, bands), none of which is missing."""
        if self.layer.encoding != "class":
            return values
        hot = [values[:, [band]] == codes for band, codes in enumerate(self.codes)]
        return np.hstack(hot, dtype=np.float32)


def terms_of(features: Sequence[str], layers: Mapping[str, Layer]) -> list[Term]:
    """Match features, named `<descriptor>_<band>` or `<descriptor>_<band>=<code>`, to whole layers."""
    terms: list[Term] = []
    start = 0
    while start < len(features):
        for name, layer in layers.items():
            names, codes = [f"{name}_{band}" for band in layer.bands], []
            if layer.encoding == "class":
                split = [feature.rpartition("=") for feature in features]
                codes = [tuple(int(code) for column, _, code in split if column == own) for own in names]
                names = [f"{own}={code}" for own, some in zip(names, codes, strict=True) for code in some]
            if names and list(features[start : start + len(names)]) == names:
                terms.append(Term(name, layer, slice(start, start := start + len(names)), tuple(codes)))
                break
        else:
            raise ValueError(f"no descriptor has the model's feature {features[start]!r} in its place")
    return terms


def take(pixels: Pixels, *index: slice | np.ndarray) -> Pixels:
    """Index the last axes of every array."""
    return {name: {key: array[..., *index] for key, array in own.items()} for name, own in pixels.items()}


def matrix(terms: Sequence[Term], pixels: Pixels) -> np.ndarray:
    """Return float32 (pixels, features)."""
    features = np.concatenate([term.features(pixels[term.name]) for term in terms])
    return features.reshape(len(features), -1).T
