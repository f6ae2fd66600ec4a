"""A STAC API (rustac) on loopback, behind a `FileServer` that counts its requests and can spoil them."""

import json
import socket
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers.files import FileServer


@contextmanager
def stac_api(items, folder):
    """Serve the items, and yield the front server, whose `url` is the API's root."""
    path = Path(folder) / "served-items.json"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host, port = spare.getsockname()
    with FileServer(upstream=f"http://{host}:{port}") as front:
        program = Path(sysconfig.get_path("scripts")) / "rustac"
        command = [
            program,
            "serve",
            path,
            "--create-collections",
            "--addr",
            front.url,
            "--bind",
            f"{host}:{port}",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                while True:
                    assert process.poll() is None, process.stderr.read().decode()
                    with socket.socket() as probe:
                        if not probe.connect_ex((host, port)):
                            break
                    time.sleep(0.02)
                yield front
            finally:
                process.kill()
