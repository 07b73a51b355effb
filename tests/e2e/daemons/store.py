"""store.py PORT: a key-value store over HTTP, with a thread for each connection."""

import gzip
import http.server
import json
import signal
import sys
import threading
import time

records = {}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, text):
        body = gzip.compress(text.encode())
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        value = self.rfile.read(int(self.headers["Content-Length"])).decode()
        records[self.path] = json.dumps({"value": value, "time": time.time()})
        self.answer("")

    def do_GET(self):
        self.answer(json.loads(records[self.path])["value"])

    def log_request(self, *arguments):
        pass


with http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    server.serve_forever(poll_interval=0.05)
