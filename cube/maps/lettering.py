"""Matplotlib's settings and fonts, for pictures that show the user's names."""

import atexit
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.font_manager import FontEntry, FontProperties, findfont, fontManager

FONT, SMALL_FONT = "DejaVu Sans", "embercube Latin"
LATIN = "".join(map(chr, range(0x20, 0x100))) + "–−…“”"
EAST_ASIAN = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
"""Fonts of Linux, macOS and Windows that have the letters which Matplotlib's own lacks."""
_one_at_a_time = threading.Lock()
"""Matplotlib's settings are shared by a worker's threads."""


@contextmanager
def lettering(settings: Mapping[Any, Any], for_pdf: bool = False) -> Iterator[None]:
    """Draw with the default style and `settings`. A letter that no installed font has is a box."""
    log = logging.getLogger("matplotlib.font_manager")
    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        installed = set(fontManager.get_font_names())
        families = [FONT, *(name for name in EAST_ASIAN if name in installed)]
        if for_pdf:
            _add_small_font()
            families.insert(0, SMALL_FONT)
        level = log.level
        log.setLevel(logging.ERROR)  # It reports each font that lacks the exact weight.
        try:
            with matplotlib.style.context(
                ["default", {"font.family": families, "text.parse_math": False, **settings}]
            ):
                yield
        finally:
            log.setLevel(level)


@cache
def _add_small_font() -> None:
    """Cut `FONT` down to `LATIN`, once in a process.

    Each PDF embeds a subset of its font. Cutting that from the whole font takes longer than the drawing.
    """
    from fontTools import subset

    folder = tempfile.TemporaryDirectory(prefix="embercube-font-")
    atexit.register(folder.cleanup)
    path, options = str(Path(folder.name, "latin.ttf")), subset.Options(glyph_names=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    cutter = subset.Subsetter(options)
    cutter.populate(text=LATIN)
    with subset.load_font(
        str(findfont(FontProperties(family=[FONT], weight=400, style="normal"))), options
    ) as font:
        cutter.subset(font)
        font.save(path)
    fontManager.ttflist.append(FontEntry(path, name=SMALL_FONT, weight=400, size="scalable"))
