"""The certificate authorities that every client trusts: the public ones, the system's and the user's own."""

import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path

import certifi

from embercube.zarr_store.retries import RequestFailed

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
"""Each names a file of further authorities. Elsewhere each serves some libraries only."""
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def authorities() -> bytes:
    """Return the public authorities and the user's own, as PEM. obstore adds the system's by itself."""
    return _authorities(tuple((name, os.environ[name]) for name in VARIABLES if os.environ.get(name)))


@lru_cache(maxsize=4)
def _authorities(named: tuple[tuple[str, str], ...]) -> bytes:
    found = CERTIFICATE.findall(Path(certifi.where()).read_bytes())
    for variable, text in named:
        path = Path(text).expanduser()
        try:
            files = [file for file in path.iterdir() if file.is_file()] if path.is_dir() else [path]
            own = [block for file in files for block in CERTIFICATE.findall(file.read_bytes())]
        except OSError:
            own = []
        if not own:
            raise RequestFailed(f"{variable} names {path}, which is no file of PEM certificates; correct it")
        found += own
    return b"\n".join(dict.fromkeys(found)) + b"\n"


def bundle() -> str:
    """Return the path of a file with all trusted authorities, for requests and GDAL."""
    return str(Path(_bundle_folder(authorities()).name, "authorities.pem"))


@lru_cache
def _bundle_folder(pem: bytes) -> tempfile.TemporaryDirectory[str]:
    import atexit
    import ssl

    system = map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True))
    folder = tempfile.TemporaryDirectory(prefix="embercube-")
    atexit.register(folder.cleanup)
    Path(folder.name, "authorities.pem").write_bytes(pem + "".join(system).encode())
    return folder


def gdal_options() -> dict[str, str]:
    """Return the settings of `rasterio.Env` with which GDAL's own requests trust the same authorities."""
    return dict.fromkeys(("GDAL_CURL_CA_BUNDLE", "CURL_CA_BUNDLE"), bundle())
