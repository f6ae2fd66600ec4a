"""The layers of one fire's map on the page, made on a worker. Lengths are in the cube's pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from PIL import ImageColor

from embercube.cube.grid import PIXEL_M, StudyArea, Window
from embercube.reporting.pictures import Lattice, as_data_uri, component_colours, thinned
from embercube.reporting.results import COLOURS
from embercube.runs.output import Output
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES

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
MOST_KEYS = 16
POINT_BYTES = 14


@dataclass(frozen=True, eq=False)
class FireMap:
    """What one fire's map is made from. A layer whose source is None is left out.

    Parameters
    ----------
    sample, counts
        The pixel table's path, and its columns that count observations.
    colours, cover
        The cube's descriptors to show as components and as classes.
    score
        The map's path, and the descriptor and a note for its first band.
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
    score: tuple[str, str, str] | None
    side: int
    most_bytes: int

    @property
    def window(self) -> Window:
        return Window.hull(*self.area.tiles)

    def share(self, part: float) -> int:
        return int(part * self.most_bytes)

    def draw(self) -> dict[str, Any]:
        """Return the layers as JSON values, for the page's script."""
        pixels = self.output.read_parquet(self.sample, ["x", "y", "block", "burned", *self.counts])
        layers = {"colours": self._colours(), "score": self._score(), "cover": self._cover()}
        layers["folds"] = self._folds(pixels)
        counts = {name: pixels[name].quantile([0, 0.5, 1]).tolist() for name in self.counts}
        drawn = {
            "size": self.window.shape[::-1],
            "perimeter": self._perimeter(),
            "samples": self._samples(pixels),
        }
        drawn["layers"] = {name: layer for name, layer in layers.items() if layer}
        return drawn | {"counts": counts}

    def _place(self, x: Any, y: Any) -> np.ndarray:
        return np.column_stack([x / PIXEL_M - self.window.left, -y / PIXEL_M - self.window.top])

    def _perimeter(self) -> str:
        """Return an SVG path, simplified until it fits. Rings smaller than the tolerance are left out."""
        rings = shapely.get_rings(shapely.get_parts(self.area.perimeter))
        tolerance = PIXEL_M / 4
        while True:
            large = rings[shapely.length(rings) >= min(4 * tolerance, shapely.length(rings).max())]
            simple = shapely.simplify(large, tolerance, preserve_topology=False)
            if shapely.get_num_coordinates(simple).sum() * POINT_BYTES <= max(self.share(0.1), 1000):
                break
            tolerance *= 2
        outlines = (self._place(*shapely.get_coordinates(ring).T) for ring in simple if not ring.is_empty)
        return "".join("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in ring) + "Z" for ring in outlines)

    def _samples(self, pixels: pd.DataFrame) -> dict[str, Any]:
        shown = pixels.sample(min(len(pixels), self.share(0.15) // POINT_BYTES), random_state=0)
        paths = {}
        for kind, rows in (
            ("burned", shown[shown["burned"] == 1]),
            ("controls", shown[shown["burned"] == 0]),
        ):
            paths[kind] = "".join(
                f"M{x} {y}h0" for x, y in self._place(rows["x"], rows["y"]).astype(int).tolist()
            )
        return paths | {"shown": len(shown), "of": len(pixels)}

    def _read(self, name: str) -> tuple[Cube, dict[str, np.ndarray]]:
        cube = Cube.open(self.output.cube(self.slug))
        return cube, thinned(cube, name, self.area.grid, self.area.tiles, self.side)

    def _colours(self) -> dict[str, Any] | None:
        if self.colours is None:
            return None
        cube, arrays = self._read(self.colours)
        if (colours := component_colours(cube.layers[self.colours], arrays)) is None:
            return None
        note = "The first principal components as red, green and blue. Colours compare within this map only."
        return {
            "title": f"Colours of {self.colours}",
            "image": as_data_uri(colours, self.share(0.33)),
            "note": note,
        }

    def _cover(self) -> dict[str, Any] | None:
        if self.cover is None:
            return None
        cube, arrays = self._read(self.cover)
        layer, codes = cube.layers[self.cover], arrays[VALUES][0]
        key = {}
        for code in np.unique(codes[codes != layer.nodata]).tolist():
            name = layer.classes.get(code, f"class {code}")
            key[code] = name, LAND.get(name, (COLOURS + FOLDS)[code % (len(COLOURS) + len(FOLDS))])
        return {"title": f"Land cover ({self.cover})", **_classes(codes, key, self.share(0.12))}

    def _folds(self, pixels: pd.DataFrame) -> dict[str, Any] | None:
        if not self.fold_of_block:
            return None
        blocks, lattice = pixels.drop_duplicates("block"), Lattice.over(self.window, self.side)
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
        return {"title": "Folds", "note": note, **_classes(folds.to_numpy(int), key, self.share(0.05))}

    def _score(self) -> dict[str, Any] | None:
        if self.score is None:
            return None
        from rasterio.windows import Window as Box

        from embercube.cube.maps.geotiff import open_cog

        path, descriptor, note = self.score
        with open_cog(self.output / path) as file:
            box = Box.from_slices(*self.window.within(self.area.grid))
            values = file.read(1, window=box, out_shape=Lattice.over(self.window, self.side).shape)
        if not (known := np.isfinite(values)).any():
            return None
        low, high = np.percentile(values[known], [2, 98]).tolist()
        steps = np.linspace(low, high, len(RAMP))
        channels = [np.interp(np.where(known, values, low), steps, own) for own in _rgb(RAMP).T]
        colours = np.dstack([*channels, 255 * known]).astype(np.uint8)
        return {
            "title": f"Score from {descriptor}",
            "image": as_data_uri(colours, self.share(0.25)),
            "ramp": {"colours": RAMP, "low": f"{low:+.1f}", "high": f"{high:+.1f}"},
            "note": f"A relative score, not a probability. {note[0].upper()}{note[1:]}.",
        }


def _rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array([ImageColor.getrgb(colour) for colour in colours], np.uint8).reshape(-1, 3)


def _classes(codes: np.ndarray, key: Mapping[int, tuple[str, str]], most_bytes: int) -> dict[str, Any]:
    """Colour codes by a key of (name, colour). Other codes are left clear."""
    palette = np.zeros((len(key) + 1, 4), np.uint8)
    palette[:-1, :3], palette[:-1, 3] = _rgb([colour for _, colour in key.values()]), 255
    colours = palette[pd.Index(list(key)).get_indexer(codes.ravel())].reshape(*codes.shape, 4)
    return {"image": as_data_uri(colours, most_bytes, exact=True), "key": list(key.values())[:MOST_KEYS]}
