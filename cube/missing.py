"""The words, in lower case, and the numbers with which files say that a value is missing."""

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "nan", "none", "null", "<null>"})
UNKNOWN = MISSING | {"-", "unknown"}
"""For names, dates and categories. Among numbers, a spreadsheet's dash may stand for zero."""
SPELLINGS = sorted({"NaN", *(spell(word) for word in MISSING for spell in (str.lower, str.upper, str.title))})
"""`MISSING` for readers that match letter case."""
FILL_CODES = (-9999, -32767, -32768, -99999)
"""The numbers that stand for a missing value in rasters, and in tables sampled from them."""
LARGEST_VALUE = 1e30
"""Beyond this lie only fills: the ends of float32, and NetCDF's 9.97e36."""
