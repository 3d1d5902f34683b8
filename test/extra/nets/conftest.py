import hashlib
from http.server import BaseHTTPRequestHandler

import pytest

from test.server import Server


class Handler(BaseHTTPRequestHandler):
    """Answers /OWNER/NAME/resolve/REVISION/FILE as the Hugging Face hub does."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        name, _, rest = self.path[1:].partition("/resolve/")
        folder = self.server.models.get(name)
        found = folder and (path := folder / rest.partition("/")[2]).is_file()
        content = path.read_bytes() if found else b""
        self.send_response(200 if found else 404)
        if not found:
            self.send_header("X-Error-Code", "EntryNotFound" if folder else "RepoNotFound")
        self.send_header("X-Repo-Commit", self.server.COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    """A loopback hub that serves the folders in `models`, to a process that is started with `env`."""
    with Server(handler=Handler) as server:
        server.models, server.COMMIT = {}, "c0ffee" * 6 + "0123"
        server.env = {"HF_ENDPOINT": server.base, "HF_HUB_CACHE": tmp_path / "hub"}
        server.env |= {"HF_HUB_OFFLINE": None, "HF_TOKEN": None}
        yield server
