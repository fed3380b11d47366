"""A leader task: POST /close-day counts one more closed day."""

from email.message import Message

from web import Answer, add_one, serve


def handle(method: str, path: str, headers: Message, body: bytes) -> Answer:
    return add_one("/days-closed", headers.get("Picket-Context", ""))


serve(handle)
