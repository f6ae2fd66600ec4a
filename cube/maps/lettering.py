"""Matplotlib's settings and fonts, for pictures that show the user's names."""

import logging
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.font_manager import fontManager

FONT = "DejaVu Sans"
EAST_ASIAN = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
"""Fonts of Linux, macOS and Windows that have the letters which Matplotlib's own lacks."""
_one_at_a_time = threading.Lock()
"""Matplotlib's settings are shared by a worker's threads."""


@contextmanager
def lettering(settings: Mapping[Any, Any]) -> Iterator[None]:
    """Draw with the default style and `settings`. A letter that no installed font has is a box."""
    log = logging.getLogger("matplotlib.font_manager")
    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        installed = set(fontManager.get_font_names())
        families = [FONT, *(name for name in EAST_ASIAN if name in installed)]
        level = log.level
        log.setLevel(logging.ERROR)  # It reports each font that lacks the exact weight.
        try:
            with matplotlib.style.context(
                ["default", {"font.family": families, "text.parse_math": False, **settings}]
            ):
                yield
        finally:
            log.setLevel(level)
