"""The counters again, in Flask, with no word of picket. Run it under OpenTelemetry:

    pip install -r requirements.txt
    opentelemetry-instrument python traced.py 127.0.0.1:8080

The context arrives in W3C baggage, and the instrumentation copies that to each outgoing request.
"""

import sys
from urllib.parse import quote

import requests
from flask import Flask
from web import LEDGER

app = Flask(__name__)


def add_one(name: str) -> tuple[str, int]:
    url = f"{LEDGER}/counters/{quote(name, safe='')}"
    read = requests.get(url, timeout=30)
    if read.status_code not in (200, 404):
        return read.text, read.status_code
    written = requests.put(url, f"{int(read.text or 0) + 1}\n", timeout=30)
    return written.text, written.status_code


app.add_url_rule("/counters/<name>", view_func=add_one, methods=["POST"])
host, port = sys.argv[1].split(":")
app.run(host, int(port))
