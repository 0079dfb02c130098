"""A stand-in for one bucket of Google Cloud Storage: the part of its XML API that obstore uses."""

import hashlib
import itertools
import re
import threading
import time
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from tests.support.loopback import error

PAGE = 1000
LEAST_PART_BYTES = 5 * 1024 * 1024
LONGEST_KEY_BYTES = 1024


class Stored(NamedTuple):
    data: bytes
    etag: str
    generation: int
    time: float
    metadata: dict


class Gcs:
    def __init__(self, name):
        self.name = name
        self.objects = {}
        self._uploads = {}  # by id: metadata, and parts by number
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def put(self, key, data, metadata=()):
        stored = Stored(data, _etag(data), next(self._numbers), time.time(), dict(metadata))
        self.objects[key] = stored
        return 200, {"ETag": stored.etag, "x-goog-generation": stored.generation}, b""

    def answer(self, method, target, headers, body):
        path, _, query = target.partition("?")
        name, _, key = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(query, keep_blank_values=True))
        if not headers.get("Authorization", "").startswith("Bearer "):
            return error(403, "AccessDenied", "Anonymous caller does not have access.")
        if name != self.name:
            return error(404, "NoSuchBucket", "The specified bucket does not exist.")
        if len(key.encode()) > LONGEST_KEY_BYTES or re.search("[\r\n]", key):
            return error(400, "InvalidObjectName", "The specified object name is not valid.")
        metadata = {k: v for k, v in headers.items() if k.lower().startswith("x-goog-meta-")}
        with self._lock:
            if not key:
                return self._list(query)
            if "uploads" in query or "uploadId" in query:
                return self._multipart(method, key, query, metadata, body)
            stored = self.objects.get(key)
            wanted = headers.get("x-goog-if-generation-match")
            if wanted and int(wanted) != (stored.generation if stored else 0):
                return error(412, "PreconditionFailed", "A precondition did not hold.")
            if source := headers.get("x-goog-copy-source"):
                source = self.objects[unquote(source).partition("/")[2]]
                return self.put(key, source.data, source.metadata)
            if method == "PUT":
                return self.put(key, body, metadata)
            if not stored:
                return error(404, "NoSuchKey", "The specified key does not exist.")
            if method == "DELETE":
                del self.objects[key]
                return 204, {}, b""
            return _get(stored, headers)

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        after = query.get("continuation-token") or query.get("start-after", "")
        entries = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            if delimiter and delimiter in key[len(prefix) :]:
                folder = key[: key.index(delimiter, len(prefix)) + 1]
                entries[folder] = _tag("CommonPrefixes", Prefix=folder)
            else:
                stored = self.objects[key]
                when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(stored.time))
                entries[key] = _tag(
                    "Contents", Key=key, Size=len(stored.data), ETag=stored.etag, LastModified=when
                )
        names = [name for name in entries if name > after]
        page = sorted((entries[name] for name in names[:PAGE]), key=lambda entry: entry[:4])
        if len(names) > PAGE:
            page.append(f"<NextContinuationToken>{escape(names[PAGE - 1])}</NextContinuationToken>")
        return 200, {}, f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode()

    def _multipart(self, method, key, query, metadata, body):
        if "uploads" in query:
            self._uploads[upload := str(next(self._numbers))] = metadata, {}
            return 200, {}, _tag("InitiateMultipartUploadResult", UploadId=upload).encode()
        if method == "PUT":
            self._uploads[query["uploadId"]][1][int(query["partNumber"])] = body
            return 200, {"ETag": _etag(body)}, b""
        metadata, received = self._uploads.pop(query["uploadId"])
        if method == "DELETE":
            return 204, {}, b""
        parts = [received[int(n)] for n in re.findall(rb"<PartNumber>(\d+)<", body)]
        if any(len(part) < LEAST_PART_BYTES for part in parts[:-1]):
            return error(400, "EntityTooSmall", "A part is smaller than the least size.")
        _, headers, _ = self.put(key, b"".join(parts), metadata)
        return 200, headers, _tag("CompleteMultipartUploadResult", ETag=headers["ETag"]).encode()


def _get(stored, headers):
    if headers.get("If-Match", stored.etag) != stored.etag:
        return error(412, "PreconditionFailed", "A precondition did not hold.")
    own = {
        "ETag": stored.etag,
        "Last-Modified": formatdate(stored.time, usegmt=True),
        "x-goog-generation": stored.generation,
        **stored.metadata,
    }
    if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))):
        return 200, own, stored.data
    start, size = int(span[1]), len(stored.data)
    if start >= size:
        return error(416, "InvalidRange", "The requested range cannot be satisfied.")
    data = stored.data[start : int(span[2]) + 1]
    return 206, {**own, "Content-Range": f"bytes {start}-{start + len(data) - 1}/{size}"}, data


def _etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def _tag(name, **fields):
    inner = "".join(f"<{field}>{escape(str(value))}</{field}>" for field, value in fields.items())
    return f"<{name}>{inner}</{name}>"
