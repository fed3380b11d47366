"""A sharded service: POST /counters/NAME adds one."""

from email.message import Message

from web import Answer, add_one, serve


def handle(method: str, path: str, headers: Message, body: bytes) -> Answer:
    return add_one(path, headers.get("Picket-Context", ""))


serve(handle)
