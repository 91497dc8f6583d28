"""A team's git host on loopback: a real bare repository, and GitHub's and GitLab's pull requests.

    with Forge(directory, app, owners_home) as forge:   # `origin` of app, with main pushed
        ...                                              # /pr
        (request,) = forge.pulls
        forge.git("show", f"{request['head']['ref']}:calc.py")

Git reaches it over HTTP with a password from the owner's credential store. The real `gh` reaches
it through its `http_unix_socket` setting, under the name that `gh` keeps for local development.
"""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, urlsplit

from tests.rig.gateway import git
from tests.rig.parts import program

HOST = "github.localhost"
TOKEN = "made-up-forge-token"
_PULLS = "/repos/team/app/pulls"
_MERGE_REQUESTS = "/api/v4/projects/team%2Fapp/merge_requests"


class Forge:
    def __init__(self, directory, project, home):
        program("gh", "gh")
        self.directory, self.bare = Path(directory), Path(directory) / "team/app.git"
        self.pulls = []  # as the API gives them
        self.refusal = None  # an HTTP status that the API answers everything with
        self.before_answer = lambda method, path: None  # runs once a request has had its effect
        self.bare.mkdir(parents=True)
        self.git("init", "-q", "--bare", "-b", "main")
        self.git("config", "http.receivepack", "true")
        git(project, "push", "-q", self.bare, "main")
        git(project, "remote", "add", "origin", f"http://{HOST}/team/app.git")

        self._sockets = Path(tempfile.mkdtemp(dir="/tmp"))  # a socket's path must be short
        self._servers = [
            ThreadingHTTPServer(("127.0.0.1", 0), _Handler),
            ThreadingUnixStreamServer(str(self._sockets / "api"), _Handler),
        ]
        for server in self._servers:
            server.forge = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self._log_in(Path(home), f"127.0.0.1:{self._servers[0].server_port}")

    def _log_in(self, home, address):
        with (home / ".gitconfig").open("a") as config:
            config.write(f'[url "http://{address}/"]\ninsteadOf = http://{HOST}/\n')
            config.write("[credential]\nhelper = store\n")
        (home / ".git-credentials").write_text(f"http://owner:{TOKEN}@{address}\n")
        (gh := home / ".config/gh").mkdir(parents=True)
        (gh / "config.yml").write_text(f"http_unix_socket: {self._sockets / 'api'}\n")
        (gh / "hosts.yml").write_text(f"{HOST}:\n  user: owner\n  oauth_token: {TOKEN}\n")

    def become_gitlab(self, home):
        """Log the owner out of `gh`, and in to `glab`."""
        (home / ".config/gh/hosts.yml").unlink()
        address = f"127.0.0.1:{self._servers[0].server_port}"
        host = {"token": TOKEN, "api_protocol": "http", "api_host": address}
        settings = {"check_update": False, "telemetry": False, "hosts": {HOST: host}}
        (config := home / ".config/glab-cli/config.yml").parent.mkdir()
        config.write_text(json.dumps(settings))
        config.chmod(0o600)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.go_offline()
        shutil.rmtree(self._sockets)

    def go_offline(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def git(self, *arguments):
        """Git in the bare repository."""
        return git(self.bare, *arguments)

    def push_as_teammate(self, branch, **files):
        """Add a commit to a branch, which starts from main if it is new. `a_py` names `a.py`."""
        with tempfile.TemporaryDirectory() as clone:
            git(clone, "clone", "-q", self.bare, ".")
            start = f"origin/{branch}" if self.git("branch", "--list", branch) else "origin/main"
            git(clone, "checkout", "-q", "--detach", start)
            for name, content in files.items():
                Path(clone, name.replace("_", ".")).write_text(content)
            git(clone, "add", "-A")
            git(clone, "commit", "-qm", "A teammate's commit")
            git(clone, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")

    def open(self, head, base="main", title="A teammate's pull request"):
        number = len(self.pulls) + 1
        url = f"http://{HOST}/team/app/pull/{number}"
        refs = {"head": {"ref": head}, "base": {"ref": base}}
        self.pulls.append(
            {"number": number, "html_url": url, "state": "open", "title": title} | refs
        )
        return self.pulls[-1]

    def api(self, method, path, fields):
        """The status and the JSON that GitHub documents for a request."""
        if path.startswith("/api/v4/"):
            return self._gitlab(method, path, fields)
        open_now = {f"team:{p['head']['ref']}": p for p in self.pulls if p["state"] == "open"}
        if (method, path) == ("GET", _PULLS):
            return 200, [pull for head, pull in open_now.items() if head == fields["head"]]
        if (method, path) == ("POST", _PULLS):
            head, base = fields["head"], fields["base"]
            if f"team:{head}" in open_now or not self.git("rev-list", f"{base}..{head}"):
                return 422, {"message": "Validation Failed"}
            return 201, self.open(head, base, fields["title"])
        if method == "PATCH" and path.startswith(_PULLS):
            pull = self.pulls[int(path.rpartition("/")[2]) - 1]
            pull["title"] = fields.get("title", pull["title"])
            pull["base"]["ref"] = fields.get("base", pull["base"]["ref"])
            return 200, pull
        return 404, {"message": "Not Found"}

    def _gitlab(self, method, path, fields):
        """The same in GitLab's words."""
        if not path.startswith(_MERGE_REQUESTS):
            return (200, {"username": "owner"}) if path == "/api/v4/user" else (404, {})
        names = {"source_branch": "head", "target_branch": "base"}
        fields = {names.get(name, name): value for name, value in fields.items()}
        if method == "GET":
            fields["head"] = f"team:{fields['head']}"
        path = path.replace(_MERGE_REQUESTS, _PULLS)
        status, answer = self.api(method.replace("PUT", "PATCH"), path, fields)

        def translated(pull):
            projects = {"source_project_id": 1, "target_project_id": 1}
            return {"iid": pull["number"], "web_url": pull["html_url"]} | projects

        return status, list(map(translated, answer)) if method == "GET" else translated(answer)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        forge, url, body = self.server.forge, urlsplit(self.path), self._body()
        given = self.headers.get("Authorization", "").rpartition(" ")[2]
        given = self.headers.get("Private-Token", given)
        if given not in (TOKEN, base64.b64encode(f"owner:{TOKEN}".encode()).decode()):
            status, fields, data = 401, {"WWW-Authenticate": 'Basic realm="forge"'}, b""
        elif url.path.startswith("/team/app.git/"):
            status, (fields, data) = 200, self._git(url, body)
        else:
            status, answer = forge.refusal, {"message": "Resource not accessible"}
            if not status:
                asked = json.loads(body) if body else dict(parse_qsl(url.query))
                status, answer = forge.api(self.command, url.path, asked)
            fields, data = {"Content-Type": "application/json"}, json.dumps(answer).encode()
        forge.before_answer(self.command, url.path)
        self.send_response(status)
        for name, value in (fields | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_PUT = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _git(self, url, body):
        """The header fields and the body with which git-http-backend(1) answers."""
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.forge.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, data = done.stdout.partition(b"\r\n\r\n")
        return dict(line.split(": ", 1) for line in head.decode().split("\r\n")), data

    def log_message(self, *_):
        pass
