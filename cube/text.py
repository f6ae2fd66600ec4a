"""The encoding that a user names for a file's text."""

import codecs

from embercube.cube.errors import InputError


def known_encoding(encoding: str) -> str:
    """Return an encoding's name as both Python and GDAL know it."""
    try:
        b"a".decode(encoding, "ignore")
    except LookupError:
        raise InputError(f'encoding {encoding!r} is not known. Write it like "utf-8" or "cp1252".') from None
    return codecs.lookup(encoding).name.replace("iso8859", "iso-8859")
