"""The layers of an area map: their types and colours, and the style files that QGIS loads beside them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

CLASSES = ("very low", "low", "moderate", "high", "very high")
HEAT = ("#ffffb2", "#fecc5c", "#fd8d3c", "#f03b20", "#bd0026")
PURPLES = ("#f2f0f7", "#cbc9e2", "#9e9ac8", "#756bb1", "#54278f")
CLEAR = "#ffffff00"
FIXED_CLASSES = "five classes, between the breaks that the study fixes"
AT_THRESHOLD = 50
"""The stored dissimilarity at the edge of the area of applicability."""


class Style(NamedTuple):
    """A layer has either `codes`, each with a label and a colour, or a `ramp` of colours."""

    meaning: str
    dtype: str = "uint8"
    nodata: float = 255
    codes: Mapping[int, tuple[str, str]] = {}
    ramp: Sequence[str] = ()
    scale: float = 1.0


LAYERS = {
    "score": Style("relative susceptibility", "float32", math.nan, ramp=HEAT),
    "spread": Style(
        "standard deviation of the score between the fold models", "float32", math.nan, ramp=PURPLES
    ),
    "classes": Style(
        "five classes, each a fifth of the burnable land",
        nodata=0,
        codes=dict(enumerate(zip(CLASSES, HEAT, strict=True), 1)),
    ),
    "applicability": Style(
        "1 inside the area of applicability, 0 outside",
        codes={0: ("unlike the training pixels", "#762a83"), 1: ("like the training pixels", "#d9f0d3")},
    ),
    "dissimilarity": Style(
        "distance to the training pixels; 1 at the edge of the area of applicability",
        ramp=PURPLES,
        scale=1 / AT_THRESHOLD,
    ),
    "non_burnable": Style(
        "1 on land that cannot burn", codes={0: ("other", CLEAR), 1: ("non-burnable", "#8fb3cc")}
    ),
    "recently_burned": Style(
        "1 on land known to have burned in the years before",
        codes={0: ("other", CLEAR), 1: ("recently burned", "#252525")},
    ),
}


def rgba(colour: str) -> tuple[int, int, int, int]:
    red, green, blue, alpha = bytes.fromhex(f"{colour}ff"[1:9])
    return red, green, blue, alpha


def qml(style: Style, low: float, high: float) -> bytes:
    """Return a QGIS style. A ramp runs from `low` to `high`."""
    if style.codes:
        kind = 'type="paletted"'
        entries = (
            f'<paletteEntry value="{code}" color="{colour[:7]}" alpha="{rgba(colour)[3]}" '
            f"label={quoteattr(label)}/>"
            for code, (label, colour) in style.codes.items()
        )
        body = f"<colorPalette>{''.join(entries)}</colorPalette>"
    else:
        kind = f'type="singlebandpseudocolor" classificationMin="{low:.4g}" classificationMax="{high:.4g}"'
        stops = (low + (high - low) * k / (len(style.ramp) - 1) for k in range(len(style.ramp)))
        items = "".join(
            f'<item value="{stop:.4g}" color="{colour}" alpha="255" label="{stop:.3g}"/>'
            for stop, colour in zip(stops, style.ramp, strict=True)
        )
        shader = f'colorRampType="INTERPOLATED" clip="0" minimumValue="{low:.4g}" maximumValue="{high:.4g}"'
        body = f"<rastershader><colorrampshader {shader}>{items}</colorrampshader></rastershader>"
    renderer = f'<rasterrenderer band="1" opacity="1" alphaBand="-1" {kind}>{body}</rasterrenderer>'
    return f'<qgis version="3.28" styleCategories="Symbology"><pipe>{renderer}</pipe></qgis>\n'.encode()
