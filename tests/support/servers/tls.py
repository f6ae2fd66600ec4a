"""A private certificate authority, as a company's network has."""

import ssl

import trustme

from embercube.zarr_store.certificates import VARIABLES


def private_authority(folder, monkeypatch, host="127.0.0.1", **validity):
    """Return a server's SSLContext and the authority's PEM file, which no variable names yet."""
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host, **validity).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "company.pem")
    return context, str(folder / "company.pem")
