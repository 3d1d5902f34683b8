"""A loopback mirror. The first part of a URL's path says how it behaves, and the last names one of `files`."""

import contextlib
import gzip
import socketserver
import threading
import time
import urllib.parse
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIECE = 20_000  # bytes that a mirror sends before it cuts, stalls or pauses


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        manner, name = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path).strip("/").split("/")
        self.server.requests.append((manner, name, self.headers))
        if manner == "busy" and len(self.server.requests) == 1:
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.end_headers()
            return
        if manner in ("moves", "circles"):
            self.send_response(302)
            self.send_header("Location", self.server.elsewhere if manner == "moves" else self.path)
            self.end_headers()
            return
        if manner.isdecimal() or name not in self.server.files:
            self.send_error(int(manner) if manner.isdecimal() else 404)
            return
        content = self.server.files[name]
        headers = {"ETag": "W/" * (manner == "weak") + f'"{zlib.crc32(content)}"'}
        if manner in ("compresses", "describes"):
            headers["Content-Encoding"] = "gzip"
        others = {"html": b"<!DOCTYPE html><p>Log in", "wrong": content[::-1], "compresses": gzip.compress(content)}
        content = others.get(manner, content)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if manner == "ignores-range" or self.headers.get("If-Range", headers["ETag"]) != headers["ETag"]:
            start = 0
        if start >= len(content):
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{len(content)}")
            self.end_headers()
            return
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if manner != "endless":
            headers["Content-Length"] = str(len(content) - start)
        self.send_response(206 if start else 200)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with contextlib.suppress(OSError):
            self._send(manner, content[start:])

    def _send(self, manner, content):
        for at in range(0, len(content), PIECE):
            self.wfile.write(content[at : at + PIECE])
            if manner in ("cuts", "weak"):
                return
            if manner == "stalls":
                self.server.released.wait(60)
            time.sleep({"slow": 0.05, "slower": 0.1}.get(manner, 0))
        while manner == "endless":
            self.wfile.write(content)


class Server(ThreadingHTTPServer):
    def __init__(self, tls=None, handler=_Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.files, self.requests, self.released = {}, [], threading.Event()
        self.base = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """HTTPServer's own looks up the host's name, which can stall on macOS."""
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = self.server_address

    def url(self, *parts):
        return "/".join([self.base, *parts])

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()
