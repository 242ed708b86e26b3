"""A ledger that blocks payments, behind a web endpoint on loopback. A client may safely retry any call.

The client must do what `action` says. About 2% of the payments that are due for a block are allowed instead, so that
the ledger can learn about them, and some of those will be frauds.

hedgecast ledger init payments.db --cost allow=0,amount --cost block=5,5 --hides block --settle-after 30d --on-expiry 0
python examples/service.py payments.db 8000
curl localhost:8000/forecast -d '{"key": "A-1", "score": 0.03, "data": {"amount": 80}}'
curl localhost:8000/get -d '{"key": "A-1"}'
curl localhost:8000/override -d '{"key": "A-1", "action": "block"}'
curl localhost:8000/observe -d '{"key": "A-1", "y": 1}'
"""

import json
import sys
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hedgecast as hc

book = hc.Ledger(sys.argv[1])
ROUTES = {
    "/forecast": lambda call: asdict(book.forecast(call["key"], call["score"], data=call.get("data"))),
    "/get": lambda call: asdict(book.get(call["key"])),
    "/override": lambda call: {"changed": book.override(call["key"], call["action"]).changed},
    "/observe": lambda call: book.observe(call["key"], call["y"]) or {},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, answer = 200, ROUTES[self.path](call)
        except (ValueError, KeyError, TypeError) as error:  # hc.InputError is a ValueError.
            status, answer = 400, {"error": str(error)}
        except OSError as error:  # The disk is full, or the file stayed locked. Nothing was stored.
            status, answer = 503, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    print(f"Listening on port {server.server_port}", flush=True)
    server.serve_forever()
