"""A small HTTP server on loopback, which counts its requests and can be told to fail."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`answer(method, target, headers, body)` returns a status, headers and a body."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []  # method and target
        self.failing = False
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # tests kill clients
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if self.server.failing:
            status, headers, body = error(503, "SlowDown", "Please reduce your request rate.")
        else:
            status, headers, body = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers.items()}
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


def error(status, code, message):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
