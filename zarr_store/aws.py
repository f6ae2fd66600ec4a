"""The user's AWS profile, which obstore does not read by itself."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from embercube.zarr_store.retries import RequestFailed

FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
LIFETIME = timedelta(minutes=14)
"""obstore asks again five minutes before this, and botocore renews ten minutes before the true expiry."""


def settings() -> tuple[tuple[str, str], ...]:
    """Return the variables that shape a client."""
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


def profile_options() -> dict[str, Any]:
    """Return an S3 store's credentials, region and endpoint from the profile, where no variable sets them."""
    files = (Path(os.environ.get(name) or default).expanduser() for name, default in FILES.items())
    if not os.environ.get("AWS_PROFILE") and not any(map(os.path.isfile, files)):
        return {}
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    def provide() -> dict[str, Any]:
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + LIFETIME,
        }

    options: dict[str, Any] = {}
    try:
        session = Session()
        profile = session.get_scoped_config()
        if credentials := session.get_credentials():
            provide()  # A login that has run out is explained here, and not inside a request.
            options["credential_provider"] = provide
    except (BotoCoreError, ClientError) as error:
        raise RequestFailed(
            f"the AWS profile cannot be used ({error}); check AWS_PROFILE and ~/.aws"
        ) from None
    for option, key, variables in (
        ("region", "region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ("endpoint", "endpoint_url", ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")),
    ):
        if profile.get(key) and not any(map(os.environ.get, variables)):
            options[option] = profile[key]
    return options
