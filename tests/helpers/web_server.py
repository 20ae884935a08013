"""An HTTP server on loopback, whose abilities and failures a test chooses."""

import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.partition("?")[0].lstrip("/")
        server.requests += 1
        if server.failures.get(name):
            return self.answer(server.failures[name].pop(), headers=server.failure_headers)
        if name.endswith("/") and (
            below := [path.removeprefix(name) for path in server.files if path.startswith(name)]
        ):
            links = {"".join(path.partition("/")[:2]) for path in below} | {"../", "?C=N"}
            page = "".join(f'<a href="{link}">x</a>' for link in links)
            return self.answer(200, page.encode(), {"Content-Type": "text/html"})
        if name not in server.files:
            return self.answer(404)
        data = server.files[name]
        headers = {"ETag": f'"{zlib.crc32(data)}"'} if server.etags else {}
        if not (server.ranges and "Range" in self.headers):
            return self.answer(200, data, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.answer(206, data[first : last + 1][: server.longest_range], headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for field, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(field, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def web_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.failures, server.failure_headers, server.requests = {}, {}, {}, 0
        server.ranges, server.etags, server.longest_range = True, True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
