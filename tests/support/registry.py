"""A registry on loopback, with one image."""

import gzip
import hashlib
import io
import json
import platform
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OCI = "application/vnd.oci.image"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@contextmanager
def serve(root):
    """Gives its address, and a list that grows with each download of the image's layer."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(root, ".")
    layer = gzip.compress(archive.getvalue(), 1)
    config = json.dumps(
        {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Entrypoint": ["false"], "User": "1234"},
            "rootfs": {"type": "layers", "diff_ids": [_digest(archive.getvalue())]},
        }
    ).encode()

    def described(kind, data):
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}

    manifest = json.dumps(
        {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": described("config.v1+json", config),
            "layers": [described("layer.v1.tar+gzip", layer)],
        }
    ).encode()
    bodies = {"/v2/": b"{}"}
    bodies |= {f"/v2/tools/manifests/{name}": manifest for name in ("1", _digest(manifest))}
    bodies |= {f"/v2/tools/blobs/{_digest(blob)}": blob for blob in (config, layer)}
    downloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = bodies.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", f"{_OCI}.manifest.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", _digest(body))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            downloads.extend([self.path] * (body is layer))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", downloads
        finally:
            server.shutdown()
