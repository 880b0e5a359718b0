"""An HTTPS service that demands the token in argv[1], and a proxy that leads only to it.

It serves the current folder, with its git repositories as git-http-backend(1) describes. It prints
its addresses as JSON, and adds a line to `heard` for each request.
"""

import base64
import gzip
import hashlib
import json
import os
import ssl
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

TOKEN = sys.argv[1]
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain("../server.pem")


def hear(**fields):
    with open("heard", "a") as log:
        log.write(json.dumps(fields) + "\n")


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        self.request = TLS.wrap_socket(self.request, server_side=True)
        super().setup()

    def log_message(self, *args):
        pass

    def credential(self):
        text = self.headers["Authorization"] or self.headers["X-Api-Key"] or ""
        if text.startswith("Basic "):
            return base64.b64decode(text[6:]).decode().partition(":")[2]
        return text.rpartition(" ")[2]

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def send(self, status, body=b"", headers=(), reason=None):
        self.send_response(status, reason)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self):
        body = self.body()
        path, _, query = self.path.partition("?")
        has_token = self.credential() == TOKEN
        hear(
            request=f"{self.command} {self.headers['Host']}{path}",
            has_token=has_token,
            mentions_token=has_token or TOKEN in f"{self.path} {self.headers}" or TOKEN.encode() in body,
        )
        file = Path(path[1:] + "index.html" if path.endswith("/") else path[1:])
        if path == "/open":
            self.send(200, b"open")
        elif not has_token:
            self.send(401, b"no token", [("WWW-Authenticate", 'Basic realm="test"')])
        elif path.startswith("/echo/"):
            self.echo(file.name, self.headers["Authorization"].encode())
        elif path == "/redirect":
            self.send(307, headers=[("Location", unquote(query))])
        elif path == "/digest":
            self.send(200, hashlib.sha256(body).hexdigest().encode())
        elif ".git/" in path:
            self.git(path, query, body)
        elif file.is_file():
            kind = "text/html" if file.suffix == ".html" else "application/json"
            self.send(200, file.read_bytes(), [("Content-Type", kind)])
        else:
            self.send(200, b"welcome")

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = answer

    def echo(self, way, text):
        if way == "plain":
            self.send(200, text)
        elif way == "error":
            self.send(500, json.dumps({"bad": text.decode()}).encode())
        elif way == "base64":
            self.send(200, base64.b64encode(text))
        elif way == "gzip":
            self.send(200, gzip.compress(text), [("Content-Encoding", "gzip")])
        elif way == "deflate":
            self.send(200, zlib.compress(text), [("Content-Encoding", "deflate")])
        elif way == "unknown":
            self.send(200, text, [("Content-Encoding", "br")])
        elif way == "part":
            self.send(206, text[:20])
        elif way == "headers":
            self.send(200, headers=[("X-Echo", text.decode()), (TOKEN, "name")], reason=TOKEN)
        elif way == "chunks":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Echo\r\n\r\n")
            for byte in text:
                self.wfile.write(b"1\r\n%c\r\n" % byte)
            self.wfile.write(b"0\r\nX-Echo: %s\r\n\r\n" % text)
        elif way == "closing":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + text)
            self.close_connection = True
        elif way == "garbage":
            self.wfile.write(text + b"\r\n\r\n")
            self.close_connection = True

    def git(self, path, query, body):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        done = subprocess.run(["git", "http-backend"], env=variables, input=body, capture_output=True, check=False)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send(int(headers.pop("Status", "200")[:3]), content, headers.items())


class Proxy(BaseHTTPRequestHandler):
    """Whatever host is asked for, the tunnel ends at the service."""

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        hear(request=f"CONNECT {self.path}", has_token=False, mentions_token=TOKEN in str(self.headers))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        Service(self.request, self.client_address, self.server)


class Server(ThreadingHTTPServer):
    def server_bind(self):
        # HTTPServer's own would look up the name of the address.
        self.socket.bind(self.server_address)

    def handle_error(self, *args):
        # A connection on which no request comes is usual. Other failures show in the client.
        pass


addresses = {}
for name, address, handler in [
    ("host", "127.0.0.2", Service),
    ("other", "127.0.0.2", Service),
    ("local", "127.0.0.1", Service),
    ("proxy", "127.0.0.2", Proxy),
]:
    server = Server((address, 0), handler)
    addresses[name] = f"{address}:{server.socket.getsockname()[1]}"
    threading.Thread(target=server.serve_forever).start()
print(json.dumps(addresses), flush=True)
threading.Event().wait()
