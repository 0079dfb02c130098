"""Turns a bucket's failures into messages that name the cure."""

import errno
import re

from . import EXTRAS

_LOG_IN = {
    "s3": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws configure`",
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
}
ELSEWHERE = 301
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)


class BucketError(OSError):
    """A request to a bucket has failed. The message is fit to show to the user."""

    def __init__(self, words: str, *, status: int = 0, passing: bool = False) -> None:
        super().__init__(errno.EIO, words)
        self.status = status  # HTTP's, if there was a reply
        self.passing = passing  # whether the same request may work later

    def __str__(self) -> str:
        return str(self.strerror)


def cannot_connect(bucket: str, error: Exception) -> BucketError:
    scheme = bucket.partition(":")[0]
    if isinstance(error, ImportError):
        extra = f"swath[{EXTRAS[scheme]}]"
        return BucketError(f"{scheme}:// needs {error.name}. Run `pip install '{extra}'`")
    words = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return BucketError(f"{words}. {_LOG_IN[scheme]}")


def explain(bucket: str, error: Exception) -> BucketError:
    """Explain a failed request by the reply's code and message. The rest can quote credentials."""
    text, scheme = str(error).partition("\n\nDebug source")[0], bucket.partition(":")[0]
    status = int(_find(r"status code: (\d{3})", text) or 0)
    code, message = _find("<Code>(.*?)<", text), _find("<Message>(.*?)<", text).rstrip(".")
    words = ": ".join(filter(None, [code, message])) or f"HTTP status {status}"
    if code == "NoSuchBucket":
        return BucketError(f"the bucket {bucket} does not exist. Check its name, or create it")
    if "incorrectly configured region" in text or code == "AuthorizationHeaderMalformed":
        return BucketError(f"{bucket} is in another region. Set AWS_REGION to it", status=ELSEWHERE)
    if status in (401, 403) or "Token" in code:
        cure = f"Check your rights to {bucket}, and your credentials. {_LOG_IN[scheme]}"
        return BucketError(f"access is denied ({words}). {cure}", status=status)
    if status:
        passing = status in _PASSING_STATUSES or code == "RequestTimeout"
        return BucketError(f"the server said {words}", status=status, passing=passing)
    if "HTTP error" in text:
        server = _find(r"https?://(?:[^/\s]*@)?([^/\s]+)", text) or "the server"
        if "InvalidCertificate" in str(error):
            cure = "Set SSL_CERT_FILE to that of its authority"
            return BucketError(f"the certificate of {server} is not trusted. {cure}")
        return BucketError(f"{server} does not answer", passing=True)
    return BucketError(text.partition("\n")[0].rstrip("."))


def _find(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else ""
