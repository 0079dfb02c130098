"""Makes single requests to a bucket. Each outlasts a passing failure, or raises `BucketError`."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import IO, Any, NamedTuple

from . import split
from .client import connect
from .errors import ELSEWHERE, BucketError, cannot_connect, explain

PATIENCE_SECONDS = 900.0
PIECE_BYTES = 8 * 1024 * 1024
PIECES_AT_A_TIME = 4
_CLIENT_RETRY_SECONDS = 2.0  # short, since Ctrl-C cannot interrupt the client
_LONGEST_PAUSE_SECONDS = 15.0
_MOST_PARTS = 9000  # S3 allows 10,000
_ORIGIN, _EXECUTABLE = "swath-origin", "swath-executable"  # names of an object's own metadata
_ADOPTED: dict[str, tuple[str, str]] = {}  # by scheme: the endpoint and region that a node was told


class Object(NamedTuple):
    """Describes one object in a bucket."""

    key: str
    size: int
    time: float
    version: str
    origin: str = ""  # what it is a copy of; a listing tells neither this nor the next
    executable: bool = False


class Bucket:
    """Holds the client for one bucket, and retries its requests. Any thread may call."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._scheme = url.partition(":")[0]
        self.say: Callable[[str], None] = lambda _: None
        self._ahead: float | None = None  # how far its clock is ahead of `time.monotonic`
        self._client: Any = None
        self._patient = False  # a bucket that has never answered is more likely mistyped than down
        self._waiting = False
        self._lock = threading.Lock()

    def adopt(self, client: Any) -> None:
        """Use a client that is known to work, and look for other buckets at its endpoint."""
        self._client, self._patient = client, True
        _ADOPTED[self._scheme] = self.address()

    def address(self) -> tuple[str, str]:
        """Return the endpoint and region, for `connect` on another host. Either may be empty."""
        config = self._connected().config
        scheme, mark, rest = config.get("endpoint", config.get("base_url", "")).partition("://")
        return scheme + mark + rest.rpartition("@")[2], config.get("region", "")

    def find(self, key: str) -> Object | None:
        reply = self._ask(lambda client: client.get(key, options={"head": True}), 404)
        if reply is None:
            return None
        own = reply.attributes
        return _object(reply.meta)._replace(
            origin=own.get(_ORIGIN, ""), executable=_EXECUTABLE in own
        )

    def now(self) -> float | None:
        """Return the time by the bucket's own clock, once `read_clock` has been called."""
        return None if self._ahead is None else time.monotonic() + self._ahead

    def read_clock(self, key: str) -> float:
        """Learn the bucket's time from an object that has just been written, and return it."""
        found = self.find(key)
        now = found.time if found else time.time()
        self._ahead = now - time.monotonic()
        return now

    def read(self, key: str, start: int, size: int, version: str = "") -> bytes:
        """Read a range, or less at the end. With a `version`, a changed object is an error."""
        options = {"range": (start, start + size), **({"if_match": version} if version else {})}
        return self._ask(lambda client: bytes(client.get(key, options=options).bytes()), 416) or b""

    def write(self, key: str, data: bytes) -> str:
        """Write an object, and return its version."""
        return self._ask(lambda client: client.put(key, data, use_multipart=False))["e_tag"] or ""

    def write_file(
        self, key: str, file: IO[bytes], *, origin: str = "", executable: bool = False
    ) -> str:
        """Upload a file and return its version. A large one goes in parts, to spare memory."""
        part_bytes = max(PIECE_BYTES, file.seek(0, os.SEEK_END) // _MOST_PARTS)
        attributes = {_ORIGIN: origin, _EXECUTABLE: "yes" if executable else ""}

        def put(client: Any) -> Any:
            file.seek(0)
            return client.put(
                key,
                file,
                attributes={name: value for name, value in attributes.items() if value},
                chunk_size=part_bytes,
                max_concurrency=PIECES_AT_A_TIME,
            )

        return str(self._ask(put)["e_tag"] or "")

    def create(self, key: str, data: bytes) -> bool:
        """Write an object unless it exists, and say if it is ours. Rivals' data must differ."""
        if self._ask(lambda client: client.put(key, data, mode="create"), 304, 412) is None:
            return self.read(key, 0, len(data) + 1) == data  # ours, if only the reply was lost
        return True

    def copy(self, source: str, key: str) -> None:
        self._ask(lambda client: client.copy(source, key))

    def remove(self, key: str) -> None:
        self._ask(lambda client: client.delete(key), 404)

    def below(self, folder: str, after: str | None = None) -> list[Object]:
        """List the objects at any depth. With `after`, list only the keys that sort behind it."""
        found = self._ask(lambda client: client.list(folder or None, offset=after).collect())
        return list(map(_object, found))

    def children(self, folder: str) -> tuple[list[Object], list[str]]:
        """Return the objects and the folders that lie directly in a folder."""
        found = self._ask(lambda client: client.list_with_delimiter(folder or None))
        return list(map(_object, found["objects"])), found["common_prefixes"]

    def _connected(self) -> Any:
        with self._lock:
            self._client = self._client or self._connect(*_ADOPTED.get(self._scheme, ("", "")))
            return self._client

    def _connect(self, endpoint: str, region: str) -> Any:
        if sys.flags.no_site:  # that makes a runner start sooner, but hides installed libraries
            import_module("site").main()
        try:
            return connect(self.url, endpoint, region, _CLIENT_RETRY_SECONDS)
        except Exception as error:  # each source of credentials has its own kinds
            raise cannot_connect(self.url, error) from None

    def _in_its_own_region(self) -> Any:
        """Connect anew in the bucket's region. S3 names that in a header which obstore hides."""
        from urllib.request import Request, urlopen

        endpoint, name = self.address()[0], self.url.partition("://")[2]
        question = Request(f"{endpoint or 'https://s3.amazonaws.com'}/{name}", method="HEAD")
        try:
            with urlopen(question, timeout=30) as reply:
                headers = reply.headers
        except OSError as refusal:
            headers = getattr(refusal, "headers", {})
        self._client = self._connect(endpoint, headers.get("x-amz-bucket-region", ""))
        return self._client

    def _ask(self, request: Callable[[Any], Any], *expected_statuses: int) -> Any:
        """Return the reply, or None if the server refuses with one of these HTTP statuses."""
        try:
            return self._insist(request)
        except BucketError as error:
            if error.status in expected_statuses:
                return None
            raise
        except KeyboardInterrupt:
            self._patient = False  # nor should what follows Ctrl-C wait for it
            raise

    def _insist(self, request: Callable[[Any], Any]) -> Any:
        client, moved = self._connected(), False
        give_up, pause = time.monotonic() + PATIENCE_SECONDS, 0.5
        while True:
            try:
                reply = request(client)
            except Exception as error:
                problem = explain(self.url, error)
            else:
                self._patient, self._waiting = True, False
                return reply
            if problem.status == ELSEWHERE and not moved:
                client, moved = self._in_its_own_region(), True
                continue
            self._patient &= time.monotonic() < give_up
            if not (problem.passing and self._patient):
                raise problem
            if not self._waiting:
                self._waiting = True
                self.say(f"waiting for {self.url}, since {problem}. Ctrl-C twice gives up.")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


bucket_at = cache(Bucket)


def resolve(url: str) -> tuple[Bucket, str]:
    """Return the bucket and the key that a URL names."""
    bucket, key = split(url)
    return bucket_at(bucket), key


def _object(meta: dict[str, Any]) -> Object:
    time = meta["last_modified"].timestamp()
    # Whole seconds, since a listing is more exact than a look at one object.
    return Object(meta["path"], meta["size"], int(time), meta["e_tag"] or "")
