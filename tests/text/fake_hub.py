"""The few routes of the hub that a download uses, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.text.folders import as_bytes

_LISTING = re.compile(r"/api/models/([^/]+/[^/?]+)(?:/(revision|tree)/([^/?]+))?")
_FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.gated = set()
        self.downloads = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, repository, files, branch="main"):
        files = {name: as_bytes(content) for name, content in files.items()}
        commit = _digest(repr(files).encode())
        self.commits.setdefault(repository, {}).update(dict.fromkeys([branch, commit], (commit, files)))

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if listing := _LISTING.match(self.path):
            (repository, kind, revision), file = listing.groups(), None
        elif download := _FILE.match(self.path):
            kind, (repository, revision, file) = None, download.groups()
        else:
            return self._refuse(404, "")
        if repository not in self.server.commits:
            return self._refuse(401, "RepoNotFound")
        if (revision or "main") not in self.server.commits[repository]:
            return self._refuse(404, "RevisionNotFound")
        commit, files = self.server.commits[repository][revision or "main"]
        if kind == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": _digest(content)}
                for name, content in files.items()
            ]
            return self._send(200, {}, json.dumps(tree).encode())
        if file is None:
            return self._send(200, {}, json.dumps({"id": repository, "sha": commit}).encode())
        if repository in self.server.gated:
            return self._refuse(401, "GatedRepo")
        if self.command == "GET":
            self.server.downloads.append(f"{repository}/{file}")
        return self._send(200, {"X-Repo-Commit": commit, "ETag": _digest(files[file])}, files[file])

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _refuse(self, status, code):
        self._send(status, {"X-Error-Code": code}, b"{}")

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
