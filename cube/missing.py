"""The words with which files say that a value is missing, in lower case."""

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "nan", "none", "null", "<null>"})
UNKNOWN = MISSING | {"-", "unknown"}
"""For names, dates and categories. Among numbers, a spreadsheet's dash may stand for zero."""
SPELLINGS = sorted({"NaN", *(spell(word) for word in MISSING for spell in (str.lower, str.upper, str.title))})
"""`MISSING` for readers that match letter case."""
