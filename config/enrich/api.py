"""A stand-in for a company registry, for trying job.toml. Usage: api.py [PORT]"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMPANIES = {
    "gears.example": ("Example Gears", "Makes gearboxes for wind turbines.", 420),
    "freight.example": ("Example Freight", "Runs refrigerated lorries.", 130),
    "ledger.example": ("Example Ledger", "Sells bookkeeping software to clinics.", 18),
    "pantry.example": ("Example Pantry", "Has nine grocery shops.", 75),
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        domain = self.path.removeprefix("/companies/")
        if domain in COMPANIES:
            name, about, employees = COMPANIES[domain]
            status, record = 200, {"domain": domain, "name": name, "about": about, "employees": employees}
        else:
            status, record = 404, {"error": "no such company"}
        body = json.dumps(record).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


port = int(sys.argv[1]) if len(sys.argv) > 1 else 8765
ThreadingHTTPServer(("127.0.0.1", port), Registry).serve_forever()
