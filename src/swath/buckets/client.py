"""Makes obstore's client for a bucket, with the credentials that the cloud's own tools would use.

A job script holds this source, since a node needs a client before it can fetch anything. So it is
short, and imports nothing of swath's.
"""

from __future__ import annotations

import os
from datetime import datetime, timedelta, timezone
from importlib.util import find_spec
from typing import Any


def connect(url: str, endpoint: str, region: str, retry_seconds: float) -> Any:
    """Return a client. This host's endpoint wins over `endpoint`, and `region` over this host's."""
    from obstore import store

    scheme, _, name = url.partition("://")
    settings = (_s3 if scheme == "s3" else _gcs)(endpoint, region)
    client: Any = store.S3Store if scheme == "s3" else store.GCSStore
    return client(
        name,
        client_options={"allow_http": True, "timeout": "120s"},
        retry_config={"max_retries": 99, "retry_timeout": timedelta(seconds=retry_seconds)},
        **{key: value for key, value in settings.items() if value},
    )


def _s3(endpoint: str, region: str) -> dict[str, Any]:
    get = os.environ.get
    profile, provider = {}, None
    if find_spec("botocore") and not get("AWS_ACCESS_KEY_ID"):
        from botocore.session import Session

        session = Session()
        profile, found = session.get_scoped_config(), session.get_credentials()

        def renew() -> dict[str, Any]:
            key, secret, token = found.get_frozen_credentials()[:3]
            until = datetime.now(timezone.utc) + timedelta(minutes=9)
            return {
                "access_key_id": key,
                "secret_access_key": secret,
                "token": token,
                "expires_at": until,
            }

        provider = found and renew
        if not provider:
            raise LookupError("there are no AWS credentials")
    elif get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(
        name.startswith(("AWS_ACCESS_KEY_ID", "AWS_CONTAINER_", "AWS_WEB_")) and get(name)
        for name in os.environ
    ):
        raise LookupError("there are no AWS credentials")
    own = get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL") or profile.get("endpoint_url")
    return {
        "endpoint": own or endpoint,
        "region": region or get("AWS_REGION") or get("AWS_DEFAULT_REGION") or profile.get("region"),
        "credential_provider": provider,
    }


def _gcs(endpoint: str, _: str) -> dict[str, Any]:
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST") or endpoint:
        return {
            "base_url": emulator if "://" in emulator else f"http://{emulator}",
            "credential_provider": lambda: {"token": "none", "expires_at": None},
        }
    if not (find_spec("google") and find_spec("google.auth") and find_spec("requests")):
        return {}
    import google.auth
    from obstore.auth.google import GoogleCredentialProvider

    found = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
    return {"credential_provider": GoogleCredentialProvider(found)}
