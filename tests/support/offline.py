"""Keep the tests on loopback.

Python's own sockets are checked by an audit hook. GDAL, obstore and child processes are sent to a
local proxy that refuses everything and fails the test that reached it.
"""

import socketserver
import sys
import threading

import pytest

LOOPBACK = ("127.0.0.1", "localhost", "::1")
attempts = []


def refuse_other_hosts(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] not in LOOPBACK:
        raise ConnectionRefusedError(f"tests stay on loopback, not {arguments[1][0]}")


class Refuse(socketserver.StreamRequestHandler):
    def handle(self):
        attempts.append(self.rfile.readline().decode().strip())
        self.wfile.write(b"HTTP/1.1 403 Tests stay on loopback\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture(scope="session", autouse=True)
def refusing_proxy():
    sys.addaudithook(refuse_other_hosts)
    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuse) as proxy,
        pytest.MonkeyPatch.context() as env,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            env.setenv(name, f"http://127.0.0.1:{proxy.server_address[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            env.setenv(name, ",".join(LOOPBACK))
        env.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
        proxy.shutdown()


@pytest.fixture(autouse=True)
def no_outside_requests():
    yield
    made, attempts[:] = list(attempts), []
    assert not made, f"the test tried to leave loopback: {made}"
