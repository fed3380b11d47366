"""A resource that knows nothing of fences: PUT sets a path's value, and GET reads it."""

from email.message import Message

from web import Answer, serve

values: dict[str, bytes] = {}


def handle(method: str, path: str, headers: Message, body: bytes) -> Answer:
    if method == "PUT":
        values[path] = body
    return (200, values[path]) if path in values else (404, b"")


serve(handle)
