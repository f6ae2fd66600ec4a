"""The layers of one fire's map on the page, made on a worker."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from embercube.cube.grid import PIXEL_M, StudyArea, Window
from embercube.cube.maps.geotiff import open_cog
from embercube.reporting.lattice import Lattice
from embercube.reporting.map_layers import (
    POINT_BYTES,
    Json,
    class_layer,
    frame,
    overlay,
    paths,
    place,
    read_pixels,
    score_layer,
)
from embercube.reporting.pictures import affordable_side, as_data_uri, component_colours, thinned
from embercube.reporting.results import COLOURS
from embercube.runs.output import Output
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays, Layer

RAMP = ("#10092d", "#4a0c6b", "#8a226a", "#c73e4c", "#f1731d", "#fbb61a", "#fcf6a0")
FOLDS = ("#77AADD", "#EE8866", "#EEDD88", "#FFAABB", "#99DDFF", "#44BB99", "#BBCC33", "#AAAA00", "#DDDDDD")
LAND = {
    "trees": "#1b5e3b",
    "shrubs": "#c79a3b",
    "grass": "#e9e29a",
    "crops": "#d9a5cf",
    "built-up": "#a3242b",
    "bare": "#b4b4b4",
    "snow and ice": "#fafafa",
    "water": "#2f6fc0",
    "wetland": "#3fa7b0",
    "mangroves": "#5ccf9a",
    "moss and lichen": "#f6d7b0",
}
SCORE_BYTES = 1.6
"""What a pixel of a score usually takes on the page."""
OTHER_LAND = (*COLOURS, *FOLDS[:-1], "#882255", "#332288", "#117733", "#8C510A", "#AA4499", "#004949")


@dataclass(frozen=True, eq=False)
class FireMap:
    """What one fire's map is made from. A layer whose source is None is left out.

    Parameters
    ----------
    sample, counts
        The pixel table's path, and its columns that count observations.
    colours, cover
        The cube's descriptors to show as components and as classes.
    scores
        For each band of the fire's GeoTIFF: the path, its number, its descriptor and what scored it.
    side, most_bytes
        Limits on a picture's longer side, and on the size of all layers together.
    """

    output: Output
    slug: str
    area: StudyArea
    block_m: float
    sample: str
    counts: tuple[str, ...]
    fold_of_block: dict[int, int]
    colours: str | None
    cover: str | None
    scores: tuple[tuple[str, int, str, str], ...]
    side: int
    most_bytes: int

    @property
    def window(self) -> Window:
        return Window.hull(*self.area.tiles)

    def share(self, part: float) -> int:
        return int(part * self.most_bytes)

    def draw(self) -> Json:
        """Return the map for the viewer, and the `counts` of observations for the table of data quality."""
        pixels = self.output.read_parquet(self.sample, ["x", "y", "block", "burned", *self.counts])
        lattice, colours = Lattice.over(self.window, self.side), self._colours()
        (outline,) = paths(lattice, [self.area.perimeter], self.share(0.07))
        drawn = {
            "ground": "M0 0V{}H{}V0Z".format(*self.window.shape),
            "outline": outline,
            "overlays": [*self._samples(pixels, not colours), overlay("Perimeter", "perimeter", [outline])],
            "counts": {name: pixels[name].quantile([0, 0.5, 1]).tolist() for name in self.counts},
        }
        room = max(self.most_bytes - len(json.dumps([drawn, colours, frame(lattice)])), self.share(0.3))
        # Start from what is likely to fit, since each try reads the whole GeoTIFF.
        likely = math.ceil((self.window.size * len(self.scores) * SCORE_BYTES / room) ** 0.5)
        lattice = Lattice(self.window, max(lattice.step, likely))
        while True:
            layers = [*self._scores(lattice), self._cover(lattice), self._folds(lattice, pixels)]
            excess = len(json.dumps(layers)) / room
            if excess <= 1 or max(lattice.shape) <= 16:
                return frame(lattice) | drawn | {"layers": list(filter(None, [colours, *layers]))}
            lattice = Lattice(self.window, math.ceil(lattice.step * excess**0.5))

    def _samples(self, pixels: pd.DataFrame, on: bool) -> Iterator[Json]:
        shown = pixels.sample(min(len(pixels), self.share(0.1) // POINT_BYTES), random_state=0)
        for burned, title, style in ((0, "Controls", "unburned"), (1, "Burned samples", "burned")):
            xy = place(self.window, shown.loc[shown["burned"] == burned, ["x", "y"]].to_numpy())
            if len(shown) < len(pixels):
                title += f" ({len(xy):,} of {(pixels['burned'] == burned).sum():,})"
            yield overlay(title, style, ["".join(f"M{x} {y}h0" for x, y in xy.round(1).tolist())], on=on)

    def _read(self, name: str, lattice: Lattice) -> tuple[Layer, Arrays]:
        cube = Cube.open(self.output.cube(self.slug))
        return cube.layers[name], thinned(cube, name, self.area.grid, self.area.tiles, lattice)

    def _colours(self) -> Json | None:
        if self.colours is None:
            return None
        layer = Cube.open(self.output.cube(self.slug)).layers[self.colours]
        lattice = Lattice.over(self.window, min(self.side, affordable_side(layer)))
        if (colours := component_colours(*self._read(self.colours, lattice))) is None:
            return None
        return {
            "title": f"Colours of {self.colours}",
            "note": "The first principal components as red, green and blue: like land has like colours. "
            "They compare within this map only.",
            "picture": as_data_uri(colours, self.share(0.22)),
            "size": [lattice.step * side for side in lattice.shape[::-1]],
        }

    def _cover(self, lattice: Lattice) -> Json | None:
        if self.cover is None:
            return None
        layer, arrays = self._read(self.cover, lattice)
        codes, key = arrays[VALUES][0], {}
        for code in np.unique(codes[codes != layer.nodata]).tolist():
            name = layer.classes.get(code, f"class {code}")
            key[code] = name, LAND.get(name, OTHER_LAND[code % len(OTHER_LAND)])
        return class_layer(f"Land cover ({self.cover})", "", codes, key)

    def _folds(self, lattice: Lattice, pixels: pd.DataFrame) -> Json | None:
        if not self.fold_of_block:
            return None
        blocks = pixels.drop_duplicates("block")
        squares = blocks.assign(
            fold=blocks["block"].map(self.fold_of_block), **(blocks[["x", "y"]] // self.block_m)
        )
        rows, columns = -(lattice.rows + 0.5) * PIXEL_M, (lattice.columns + 0.5) * PIXEL_M
        folds = squares.pivot(index="y", columns="x", values="fold")
        folds = folds.reindex(index=rows // self.block_m, columns=columns // self.block_m).fillna(-1)
        key = {
            fold: (f"fold {fold}", FOLDS[fold % len(FOLDS)])
            for fold in sorted({*self.fold_of_block.values()})
        }
        note = f"Blocks of {self.block_m:,g} m in the first allocation."
        return class_layer("Folds", note, folds.to_numpy(int), key)

    def _scores(self, lattice: Lattice) -> Iterator[Json | None]:
        for path, band, descriptor, source in self.scores:
            with open_cog(self.output / path) as file:
                values, ends = read_pixels(file, band, self.area.window, lattice)
            note = f"A relative score, not a probability. {source[0].upper()}{source[1:]}."
            yield score_layer(f"Score from {descriptor}", note, values, ends, RAMP)
