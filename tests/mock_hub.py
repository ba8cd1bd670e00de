"""A Hugging Face hub on loopback, whose large files come from a second port as they do from its CDN."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE = 100_000
PAGE = 2


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def entry(path, data):
    lfs = {"lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}} if len(data) > LARGE else {}
    return {"type": "file", "path": path, "size": len(data), "oid": git_hash(b"pointer" if lfs else data), **lfs}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def begin(self, status, size, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": size}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def answer(self, content, status=200, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.begin(status, len(data), **headers)
        self.wfile.write(data)

    def send_file(self, hub, path):
        data = hub.files[path]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.fetched.append((path, start))
        if hub.mishaps.get(path):
            hub.mishaps[path].pop(0)(self, data, start)
        else:
            self.answer(data[start:], 206 if start else 200)

    def send_page(self, hub, url):
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "onnx"}, *(hub.listed(entry(*file)) for file in hub.files.items())]
        link = {"Link": f'<{hub.url}{url.path}?recursive=true&cursor={first + PAGE}>; rel="next"'}
        self.answer(entries[first : first + PAGE], **(link if first + PAGE < len(entries) else {}))

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        token = self.headers.get("Authorization")
        api, files = f"/api/models/{hub.repository}", f"/{hub.repository}/resolve/{hub.commit}/"
        if self.server is hub.cdn:
            hub.tokens_at_cdn.append(token)
            self.send_file(hub, unquote(url.path[1:]))
        elif url.path in (f"{api}/revision/{revision}" for revision in ("main", "refs%2Fpr%2F1", hub.commit)):
            self.answer({"sha": hub.commit, "tags": ["en", "license:cc-by-nc-4.0"]})
        elif url.path.startswith(f"{api}/revision/"):
            self.answer({}, 404, X_Error_Code="RevisionNotFound")
        elif url.path == f"{api}/tree/{hub.commit}":
            self.send_page(hub, url)
        elif not url.path.startswith(files):
            self.answer({}, 401, X_Error_Code="RepoNotFound")
        elif hub.token and token != f"Bearer {hub.token}":
            self.answer({}, 403 if token else 401, X_Error_Code="GatedRepo")
        elif len(hub.files[path := unquote(url.path.removeprefix(files))]) > LARGE:
            self.answer(b"moved", 302, Location=f"http://127.0.0.1:{hub.cdn.server_port}/{quote(path)}")
        else:
            self.send_file(hub, path)


class Hub:
    """`mishaps` has, for a path, what happens to its next requests in place of a good answer."""

    def __init__(self, repository, files):
        self.repository, self.files, self.commit = repository, files, "a" * 40
        self.token, self.mishaps, self.listed = None, {}, lambda entry: entry
        self.fetched, self.tokens_at_cdn = [], []
        self.site, self.cdn = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        self.url = f"http://127.0.0.1:{self.site.server_port}"
        for server in self.site, self.cdn:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        for server in self.site, self.cdn:
            server.shutdown()
            server.server_close()
