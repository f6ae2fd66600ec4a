"""A range-serving HTTP server on loopback that counts what it sends and can misbehave.

    with FileServer(folder) as server:
        server.fail("503", times=2, match="B04")
        read(f"{server.url}/scene/B04.tif")
        assert server.requests["/scene/B04.tif"] == 3

`FileServerProcess` is the same server in a process of its own, for timings.
"""

import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN_PATH = "/api/sas/v1/token"
CONTROL_PATH = "/.control"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body) if length is None else length,
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == CONTROL_PATH:
            counts = {"requests": server.requests, "bytes": server.bytes, "ranges": server.ranges}
            answer = json.dumps(counts).encode()
            if "latency" in query:
                server.latency = float(query["latency"][0])
                server.reset()
            return self.reply(200, answer)
        fault = server.count(path)
        time.sleep(server.latency)
        if fault == "down":
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        if fault == "stall":
            self.close_connection = True
            return server.stopping.wait(server.stall_seconds)
        if fault and fault.isdigit():
            headers = {"Retry-After": server.retry_after} if fault == "429" else {}
            return self.reply(int(fault), b"<Error><Code>ServerBusy</Code></Error>", headers)
        if path.startswith(TOKEN_PATH):
            return self.reply(200, json.dumps(server.issue_token()).encode())
        if server.upstream:
            return self.forward(body)
        if server.token_seconds is not None and server.tokens.get(query.get("sig", [""])[0], 0) < time.time():
            return self.reply(403, b"<Error><Code>AuthenticationFailed</Code></Error>")
        return self.send_file(path, fault)

    do_HEAD = do_POST = do_GET

    def forward(self, body):
        headers = {"Content-Type": "application/json", "Host": self.headers["Host"]}
        request = urllib.request.Request(self.server.upstream + self.path, body or None, headers)
        try:
            answer = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            self.reply(answer.status, answer.read(), {"Content-Type": answer.headers["Content-Type"]})

    def send_file(self, path, fault):
        file = self.server.folder / path.lstrip("/")
        if ".." in file.parts or not file.is_file():
            return self.reply(404)
        status = file.stat()
        size = status.st_size
        headers = {
            "Accept-Ranges": "bytes",
            "ETag": f'"{size:x}-{status.st_mtime_ns:x}"',
            "Last-Modified": formatdate(status.st_mtime, usegmt=True),
        }
        start, end = 0, size
        asked = fault != "whole" and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if asked:
            first, last = asked.groups()
            start = int(first) if first else max(size - int(last), 0)
            end = min(int(last) + 1, size) if first and last else size
            if start >= end:
                return self.reply(416, headers={"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        if self.command == "HEAD":
            return self.reply(206 if asked else 200, headers=headers, length=end - start)
        sent = (end - start) // 2 if fault in ("short", "stall-body") else end - start
        with self.server.lock:
            self.server.bytes[path] += sent
            self.server.ranges.append((path, start, start + sent))
        self.reply(206 if asked else 200, headers=headers, length=end - start)
        if sent:
            with file.open("rb") as source:
                self.connection.sendfile(source, start, sent)
        if fault == "stall-body":
            self.server.stopping.wait(self.server.stall_seconds)
        self.close_connection |= sent < end - start
        return None


class FileServer(ThreadingHTTPServer):
    """Serves a folder, or stands in front of the loopback server at `upstream`. `tls` is an SSLContext.

    Attributes that a test may set at any time: `latency` (seconds added to each request), `down` (drop every
    connection), `token_seconds` (files need a token from `token_url`, which lasts this long). It may read
    `requests` and `bytes` (Counters by path) and `ranges` (path, start, end of each body).
    """

    request_queue_size = 1024
    stall_seconds = 30
    retry_after = 1

    def __init__(self, folder=".", *, latency=0.0, token_seconds=None, upstream=None, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.folder, self.upstream = Path(folder).resolve(), upstream
        self.latency, self.token_seconds, self.down = latency, token_seconds, False
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.token_url = self.url + TOKEN_PATH
        self.lock, self.stopping = threading.Lock(), threading.Event()
        self.tokens = {}
        self.reset()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.down = True  # Kept-alive connections outlive the listening socket.
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def reset(self):
        """Forget the counts and the planned faults."""
        self.requests, self.bytes, self.ranges, self.faults = Counter(), Counter(), [], []

    def fail(self, fault, times=1, match="", after=0):
        """Spoil `times` requests (None: all) whose path holds `match`, once `after` of them have passed.

        The fault is a status such as "429" or "503", "stall" (no answer), "stall-body" (half the body, then
        nothing), "short" (half the body, then close), "whole" (ignore the range) or "down" (close at once).
        """
        times = float("inf") if times is None else times
        self.faults.append({"fault": str(fault), "times": times, "match": match, "after": after})

    def count(self, path):
        with self.lock:
            self.requests[path] += 1
            for plan in self.faults:
                if plan["match"] in path and plan["times"] > 0:
                    plan["after"] -= 1
                    if plan["after"] < 0:
                        plan["times"] -= 1
                        return plan["fault"]
        return "down" if self.down else None

    def issue_token(self):
        """Answer as the Planetary Computer's token service does."""
        secret, expiry = f"secret{uuid.uuid4().hex}", time.time() + (self.token_seconds or 3600)
        self.tokens[secret] = expiry
        return {
            "token": f"sp=rl&sig={secret}",
            "msft:expiry": datetime.fromtimestamp(expiry, UTC).isoformat(),
        }


class FileServerProcess:
    """A `FileServer` that shares no interpreter lock with what is being timed."""

    def __init__(self, folder, *, latency=0.0):
        self.command = [sys.executable, __file__, str(folder), str(latency)]

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().strip()
        return self

    def __exit__(self, *error):
        self.process.communicate()

    def _ask(self, query=""):
        with urllib.request.urlopen(f"{self.url}{CONTROL_PATH}?{query}") as answer:
            return json.load(answer)

    def reset(self, latency=0.0):
        """Forget the counts and set the latency."""
        self._ask(f"latency={latency}")

    requests = property(lambda self: Counter(self._ask()["requests"]))
    bytes = property(lambda self: Counter(self._ask()["bytes"]))
    ranges = property(lambda self: self._ask()["ranges"])


if __name__ == "__main__":
    with FileServer(sys.argv[1], latency=float(sys.argv[2])) as running, suppress(KeyboardInterrupt):
        print(running.url, flush=True)
        sys.stdin.read()  # Ends with the parent, however that ends.
