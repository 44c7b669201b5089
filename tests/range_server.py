"""Serves a folder on loopback, with ranges, faults, tokens and a paged STAC search.

It is a process of its own, since GDAL holds the GIL during some requests.
"""

import json
import random
import socket
import ssl
import struct
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

ROOT = Path(sys.argv[1])
settings, log, dice = {}, [], random.Random(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        """Takes new settings, and hands over the log."""
        body = json.dumps(log).encode()
        settings.clear()
        log.clear()
        settings.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.reply(200, body)

    def do_GET(self):
        url = urlsplit(self.path)
        query, path = dict(parse_qsl(url.query)), ROOT / unquote(url.path)[1:]
        time.sleep(settings.get("delay", 0))
        entry = {"path": url.path, "bytes": 0, "payer": self.headers["x-amz-request-payer"]}
        log.append(entry)
        if settings.get("tokens") and float(query.get("expires", 0)) < time.time():
            entry["fault"] = "expired"
            return self.reply(403)
        if url.path == "/search":
            return self.search(query)
        fault = dice.random() < settings.get("failing", 0) and dice.choice(["503", "reset", "cut"])
        entry["fault"] = fault
        if fault == "503":
            return self.reply(503)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return None
        if not path.is_file():
            return self.reply(404)
        size = path.stat().st_size
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        first, last = int(first), min(int(last or size), size - 1)
        if self.command == "GET" and last > settings.get("broken_from", size):
            return self.reply(503)
        headers = {"Accept-Ranges": "bytes", "ETag": f'"{path.stat().st_mtime_ns}"'}
        if "Range" in self.headers:
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        if self.command == "HEAD":
            return self.reply(200, b"", headers | {"Content-Length": size})
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        entry["bytes"] = headers["Content-Length"] = len(body)
        self.close_connection = fault == "cut"
        status = 206 if "Range" in self.headers else 200
        return self.reply(status, body[: len(body) // 2] if fault else body, headers)

    do_HEAD = do_GET

    def search(self, query):
        items = json.loads((ROOT / "items.json").read_text())["features"]
        page = int(query.get("page", 0))
        following = f"http://{self.headers['Host']}/search?{urlencode({'page': page + 1})}"
        links = [{"rel": "next", "href": following}] * (page + 1 < len(items))
        found = {"type": "FeatureCollection", "features": [items[page]], "links": links}
        self.reply(200, json.dumps(found).encode())

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        pass  # Clients hang up.


server = Server(("127.0.0.1", 0), Handler)
if certificate_and_key := sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate_and_key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
