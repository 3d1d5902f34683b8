"""A loopback stand-in for the Hugging Face hub."""

import hashlib
from http.server import BaseHTTPRequestHandler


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
