"""The little that the examples need of a web framework and an HTTP client."""

import os
import sys
from collections.abc import Callable
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

LEDGER = os.environ.get("LEDGER", "http://127.0.0.1:7420")

Answer = tuple[int, bytes]


def call(method: str, path: str, context: str, body: bytes | None = None) -> Answer:
    """One request to the ledger. The context is all that picket asks of an application."""
    request = Request(LEDGER + path, body, {"Picket-Context": context}, method=method)
    try:
        with urlopen(request) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


def add_one(path: str, context: str) -> Answer:
    """A read-modify-write with no lock, which loses updates if two run at once."""
    status, value = call("GET", path, context)
    if status not in (200, 404):
        return status, value
    return call("PUT", path, context, b"%d\n" % (int(value or 0) + 1))


def serve(handle: Callable[[str, str, Message, bytes], Answer]) -> None:
    """Serves handle(method, path, headers, body) at the HOST:PORT on the command line."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.partition("?")[0]
            status, body = handle(self.command, path, self.headers, body)
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = answer

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    host, port = sys.argv[1].split(":")
    Server((host, int(port)), Handler).serve_forever()
