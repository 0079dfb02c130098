"""This package reads and writes objects in S3 and Google Cloud Storage, for driver and runner.

It travels with the runner, so it keeps to Python 3.9 and relative imports. It is the only part of
the runner that needs a library, obstore, which it imports only when a URL is used.
"""

from __future__ import annotations

EXTRAS = {"s3": "aws", "gs": "google"}  # by scheme: the extra that installs what it needs


def is_url(path: object) -> bool:
    return isinstance(path, str) and path.startswith(("s3://", "gs://"))


def url_in(path: str) -> str | None:
    """Return the URL that a path spells, also where `pathlib` has made one slash of the two."""
    return (
        join(f"{path[:3]}//{path[3:].lstrip('/')}") if path.startswith(("s3:/", "gs:/")) else None
    )


def split(url: str) -> tuple[str, str]:
    """Return the bucket's own URL and the key. As in the clouds' tools, nothing is %-escaped."""
    scheme, _, rest = url.partition("://")
    name, _, key = rest.partition("/")
    return f"{scheme}://{name}", "/".join(filter(None, key.split("/")))


def join(url: str, path: str = "") -> str:
    return "/".join(filter(None, split(f"{url}/{path}")))
