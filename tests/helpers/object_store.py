"""A real S3 server on loopback, and a proxy in front of it that fails now and then."""

import http.client
import json
import random
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import s3fs

from helpers.processes import free_ports, service
from helpers.support import TOOLS, wait_for

BUCKET = "mill"
KEY, SECRET = "dummy-key", "dummy-secret"


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder):
    """Yields a client, which also has the server's `port` and a command's `environment`."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    settings = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": 0,
    }
    arguments = [
        TOOLS / "services/bin/weed",
        "server",
        "-s3",
        *(f"-{name}={value}" for name, value in settings.items()),
    ]
    with service(arguments, folder / "log", cwd=folder) as server:
        port = ports["s3.port"]
        client = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False
        )

        def takes_writes():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(Exception):
                client.mkdir(BUCKET)
            with suppress(Exception):
                client.pipe_file(f"{BUCKET}/ready", b"ready")
                return True

        wait_for(takes_writes, pause=0.5)
        assert server.listening() == {"127.0.0.1"}
        client.port, client.environment = port, environment(port)
        yield client


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.next_fault()
        self.server.requests.append((self.command, self.path, self.headers.get("Range"), fault))
        if fault == "busy":
            return self.send_error(503)
        store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        store.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        reply = store.getresponse()
        content = reply.read()
        store.close()
        self.close_connection = fault != ""
        if fault == "no reply":
            return None
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        if reply.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(content))
        self.end_headers()
        return self.wfile.write(content[: len(content) // 2] if fault == "half a reply" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *message):
        pass


@contextmanager
def proxy(store_port, failing_share=0.0):
    """Yields a server with a command's `environment` and the `requests` so far."""
    rng = random.Random(0)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as server:
        server.socket.listen(128)
        server.store_port, server.requests, server.environment = store_port, [], environment(server.server_port)
        server.next_fault = lambda: rng.choice(["busy", "no reply", "half a reply"]) * (rng.random() < failing_share)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
