"""A small Hugging Face Hub on loopback, which the real client talks to."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import yaml
from huggingface_hub import constants, file_download

USER, WRITE_TOKEN, READ_TOKEN = "someone", "hf_write", "hf_read"
REPO = r"([\w.-]+/[\w.-]+?)"


class Refusal(Exception):
    """A status, and the Hub's code for the error."""


def sha(content, kind="sha256"):
    return hashlib.new(kind, content).hexdigest()


def is_large(name):
    return name.endswith(".safetensors")


@dataclass
class Repository:
    private: bool = False
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)

    def __post_init__(self):
        self.commit({".gitattributes": b"*.safetensors filter=lfs"})

    def head(self, revision="main"):
        if (commit := self.branches.get(revision, revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return commit

    def files(self, revision="main"):
        return self.commits[self.head(revision)] if self.commits else {}

    def commit(self, changes, branch="main"):
        """None deletes a file."""
        commit, files = sha(b"%d %d" % (id(self), len(self.commits)), "sha1"), self.files(branch) | changes
        self.commits[commit] = {name: content for name, content in files.items() if content is not None}
        self.branches[branch] = commit
        return commit


class Request(BaseHTTPRequestHandler):
    """Each route gives JSON, or a body and its headers."""

    def answer(self):
        hub, path = self.server, urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        hub.requests.append(f"{self.command} {path}")
        if not hub.is_up:
            return None  # which drops the connection
        fault = hub.fault if re.search(hub.faulty, f"{self.command} {path}") else None
        if fault == "silence":
            return hub.is_closing.wait()
        try:
            if isinstance(fault, int):
                raise Refusal(fault, "Fault")
            for pattern, route in ROUTES.items():
                if match := re.fullmatch(pattern, f"{self.command} {path}"):
                    status, result = 200, route(self, *(unquote(part or "main") for part in match.groups()))
                    break
            else:
                raise Refusal(404, "NoRoute")
        except Refusal as refusal:
            status, code = refusal.args
            result = json.dumps({"error": code, "errors": [{"message": code}]}).encode(), {"X-Error-Code": code}
        body, headers = result if isinstance(result, tuple) else (json.dumps(result).encode(), {})
        if fault == "lost answer":
            return None
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        spoilt = {"cut short": body[: len(body) // 2], "wrong bytes": body[:-4] + b"oops"}
        return self.wfile.write(b"" if self.command == "HEAD" else spoilt.get(fault, body))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass

    def readable(self, name):
        found, known = self.server.repositories.get(name), self.token in (WRITE_TOKEN, READ_TOKEN)
        if not found or (found.private and not known):
            raise Refusal(404 if known else 401, "RepoNotFound")
        return found

    def require_writer(self, name):
        if self.token != WRITE_TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, "Forbidden")

    def whoami(self):
        if self.token not in (WRITE_TOKEN, READ_TOKEN):
            raise Refusal(401, "Unauthorized")
        return {"name": USER}

    def create(self):
        asked = json.loads(self.body)
        self.require_writer(name := f"{asked['organization']}/{asked['name']}")
        if name in self.server.repositories:
            raise Refusal(409, "Conflict")
        self.server.repositories[name] = Repository(asked.get("private") or asked.get("visibility") == "private")
        return {"url": f"{self.server.url}/{name}"}

    def branch(self, name, branch):
        self.require_writer(name)
        repository = self.readable(name)
        repository.branches[branch] = repository.head(json.loads(self.body).get("startingPoint", "main"))
        return {}

    def delete(self):
        asked = json.loads(self.body)
        self.require_writer(name := f"{asked['organization']}/{asked['name']}")
        del self.server.repositories[name]
        return {}

    def delete_branch(self, name, branch):
        self.require_writer(name)
        del self.readable(name).branches[branch]
        return {}

    def history(self, name, revision):
        commits = list(self.readable(name).commits)
        commits = commits[: commits.index(self.readable(name).head(revision)) + 1]
        details = {"authors": [], "date": "2020-01-01T00:00:00.000Z", "title": "", "message": ""}
        return [{"id": commit, **details} for commit in reversed(commits)]

    def tree(self, name, revision):
        entries = []
        for path, content in self.readable(name).files(revision).items():
            lfs = {"oid": sha(content), "sha256": sha(content), "size": len(content), "pointerSize": 130}
            entry = {"type": "file", "path": path, "rfilename": path, "size": len(content), "oid": sha(content, "sha1")}
            entries.append(entry | ({"lfs": lfs} if is_large(path) else {}))
        return entries

    def info(self, name, revision):
        found = self.readable(name)
        return {
            "id": name,
            "sha": found.head(revision),
            "private": found.private,
            "siblings": self.tree(name, revision),
        }

    def download(self, name, revision, path):
        repository = self.readable(name)
        if (content := repository.files(revision).get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        self.server.downloaded.add(path)
        etag = sha(content, "sha256" if is_large(path) else "sha1")
        return content, {"X-Repo-Commit": repository.head(revision), "ETag": f'"{etag}"'}

    def validate(self):
        metadata = yaml.safe_load(json.loads(self.body)["content"].split("\n---\n")[0])
        if metadata.get("license") not in (None, "mit"):
            raise Refusal(400, "license must be one of [mit]")
        return {}

    def preupload(self, name, revision):
        self.require_writer(name)
        self.readable(name).head(revision)
        modes = {one["path"]: "lfs" if is_large(one["path"]) else "regular" for one in json.loads(self.body)["files"]}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def batch(self, name):
        self.require_writer(name)
        objects = json.loads(self.body)["objects"]
        return {"objects": [one | {"actions": {"upload": {"href": f"{self.server.url}/lfs"}}} for one in objects]}

    def store(self):
        self.server.large_files[sha(self.body)] = self.body
        self.server.while_uploading()
        return {}

    def commit(self, name, branch):
        self.require_writer(name)
        repository, changes = self.readable(name), {}
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit") not in (None, repository.head(branch)):
            raise Refusal(412, "PreconditionFailed")
        for key, value in ((line["key"], line["value"]) for line in lines):
            large = self.server.large_files[value["oid"]] if key == "lfsFile" else None
            changes[value["path"]] = base64.b64decode(value["content"]) if key == "file" else large
        commit = repository.commit(changes, branch)
        return {"commitOid": commit, "commitUrl": f"{self.server.url}/{name}/commit/{commit}"}


ROUTES = {
    "GET /api/whoami-v2": Request.whoami,
    "POST /api/repos/create": Request.create,
    "DELETE /api/repos/delete": Request.delete,
    f"DELETE /api/models/{REPO}/branch/([^/]+)": Request.delete_branch,
    f"GET /api/models/{REPO}/commits/([^/]+)": Request.history,
    "POST /api/validate-yaml": Request.validate,
    f"GET /api/models/{REPO}(?:/revision/([^/]+))?": Request.info,
    f"GET /api/models/{REPO}/tree/([^/]+)": Request.tree,
    f"POST /api/models/{REPO}/branch/([^/]+)": Request.branch,
    f"POST /api/models/{REPO}/preupload/([^/]+)": Request.preupload,
    f"POST /api/models/{REPO}/commit/([^/]+)": Request.commit,
    f"POST /{REPO}\\.git/info/lfs/objects/batch": Request.batch,
    "PUT /lfs": Request.store,
    f"(?:GET|HEAD) /{REPO}/resolve/([^/]+)/(.+)": Request.download,
}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url, self.is_up = f"http://127.0.0.1:{self.server_port}", True
        self.repositories, self.large_files, self.downloaded = {}, {}, set()
        self.while_uploading = lambda: None
        self.requests, self.is_closing = [], threading.Event()
        self.fail(None)

    def fail(self, fault, requests=""):
        """Answer the requests that match a pattern with a status, or in one of the ways that `answer` names."""
        self.fault, self.faulty = fault, requests

    def upload(self, name, folder, branch="main"):
        """Commit a folder's files to a repository, which is made if it is missing. Returns the commit."""
        files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        return self.repositories.setdefault(name, Repository()).commit(files, branch)


@contextmanager
def running_hub(monkeypatch, home):
    """From here on the client talks only to this Hub, as `USER`, and keeps its files in `home`."""
    with Hub() as hub:
        # The client reads HF_ENDPOINT and the like into these constants when it is imported.
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
            if name in vars(file_download):  # older releases copy some into it
                monkeypatch.setattr(file_download, name, value)
        if "HF_HUB_DISABLE_XET" in vars(constants):  # which the oldest release lacks
            monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
        monkeypatch.setenv("SIGMASPACE_CACHE", str(home / "sigmaspace"))
        assert huggingface_hub.HfApi().endpoint == hub.url
        assert huggingface_hub.hf_hub_url("a/b", "c").startswith(hub.url)
        threading.Thread(target=hub.serve_forever, args=[0.002], daemon=True).start()
        try:
            yield hub
        finally:
            hub.is_closing.set()
            hub.shutdown()
