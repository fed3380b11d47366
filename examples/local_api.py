"""Work that no request starts: `local_api.py NAME` adds one to a counter that this member owns."""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

from web import add_one

name = sys.argv[1]
address = os.environ.get("PICKET_LISTEN__API", "127.0.0.1:7412")

# The invocation lasts, and the key's other work waits, until this connection is closed.
with closing(HTTPConnection(address)) as api:
    api.request(
        "POST", "/v1/invocations", json.dumps({"lease": "counters", "key": name})
    )
    stream = api.getresponse()
    first = json.loads(stream.readline())
    if stream.status != 200:
        sys.exit(first["detail"])
    status, body = add_one("/counters/" + quote(name, safe=""), first["context"])

if status != 200:
    sys.exit(body.decode())
print(f"{name} is {int(body)}, under fence {first['fence']}")
