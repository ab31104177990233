"""huggingface_hub's real client, against a mock of the Hub on loopback."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import gymnasium
import pytest
import torch
from huggingface_hub import constants

import evalkit
from evalkit._util.errors import InputError
from evalkit.checkpoints.hub import fetch
from tests.checkpoints.sb3.models import normalized_model, saved
from tests.toys import codes, mlp

COMMITS = {"main": "a" * 40, "v1": "b" * 40, "refs/pr/1": "c" * 40}


class Hub(BaseHTTPRequestHandler):
    """Serves owner/repo, with a subfolder of ``server.folder`` for each revision."""

    def do_GET(self):
        parts = list(map(unquote, urlsplit(self.path).path.removeprefix("/api/models").split("/", 5)))
        self.server.asked.append(parts[3])
        if self.server.status != 200:
            return self.reply(self.server.status, b"{}", {})
        if parts[1:3] != ["owner", "repo"]:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision = next((name for name, commit in COMMITS.items() if parts[4] in (name, commit)), None)
        if revision is None:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        root = self.server.folder / revision
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        ids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if parts[3] == "resolve":
            return self.reply(200, files[parts[5]], {"ETag": ids[parts[5]], "X-Repo-Commit": COMMITS[revision]})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": ids[name]} for name in files]
        info = {"id": "owner/repo", "sha": COMMITS[revision], "siblings": [{"rfilename": name} for name in files]}
        return self.reply(200, json.dumps(tree if parts[3] == "tree" else info).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, endpoint = tmp_path / "hub", f"http://127.0.0.1:{server.server_port}"
        server.status, server.asked = 200, []
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(hub, *names, revision="main"):
    for name in names:
        path = hub.folder / revision / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{name} at {revision}")


def test_an_agent_from_the_hub_scores_as_its_local_files_do(hub):
    model = normalized_model(gymnasium.make("Pendulum-v1"))
    path = saved(model, hub.folder / "main", "ppo-Pendulum-v1.zip", "vec_normalize.pkl")
    path.with_name("args.yml").write_text("env: Pendulum-v1")
    remote, local = (evalkit.evaluate(name, episodes=2) for name in (f"hf://owner/repo/{path.name}", path))
    assert remote.episodes.returns.tolist() == local.episodes.returns.tolist()
    assert remote.policy["sha256"] == local.policy["sha256"]


@pytest.mark.parametrize(
    "name, companions",
    [
        ("run/net[1].onnx", ["run/net[1].onnx", "run/net[1].onnx.data", "run/net[1].onnx.yaml"]),
        ("run/Ant.zip", ["run/Ant.zip", "run/Ant/args.yml", "run/Ant/config.yml", "run/Ant/vecnormalize.pkl"]),
        ("run/folder", ["run/folder/manifest.json", "run/folder/components/weights"]),
    ],
)
def test_only_the_files_that_belong_with_it_are_fetched(name, companions, hub):
    publish(hub, *companions, "run/other.zip", "run/replay.mp4", "elsewhere/vecnormalize.pkl")
    root = fetch(f"hf://owner/repo/{name}").parent.parent
    assert {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()} == set(companions)


@pytest.mark.parametrize(
    ("typed", "revision"), [("v1", "v1"), ("refs/pr/1", "refs/pr/1"), ("refs%2Fpr%2F1", "refs/pr/1")]
)
def test_a_revision_can_be_pinned(hub, typed, revision):
    publish(hub, "a.pt")
    publish(hub, "a.pt", revision=revision)
    assert fetch(f"hf://owner/repo@{typed}/a.pt").read_text() == f"a.pt at {revision}"


def test_the_revision_is_resolved_once_and_its_commit_recorded(hub, cli):
    evalkit.save_policy(mlp(4, 2), hub.folder / "main" / "a.pt", "cartpole")
    address = "hf://owner/repo/a.pt"
    rows = cli(
        "run", "-m", f"policy={address}", f"baseline={address}", "seed=0,1", "episodes=2", "out=o", "--json"
    ).json
    result = evalkit.load_result(f"o/{rows['rows'][1]['folder']}")
    assert result.policy["commit"] == result.details["baseline"]["policy"]["commit"] == COMMITS["main"]
    assert hub.asked.count("revision") == 1


@pytest.mark.parametrize("status", [401, 503])
def test_the_cache_is_played_only_when_asked_for_and_then_with_a_warning(hub, monkeypatch, status):
    evalkit.save_policy(mlp(4, 2), hub.folder / "main" / "a.pt", "cartpole")
    assert "hub_cache" not in codes(evalkit.evaluate("hf://owner/repo/a.pt", episodes=2))
    hub.status = status
    with pytest.raises(InputError):
        evalkit.evaluate("hf://owner/repo/a.pt", episodes=2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "hub_cache" in codes(evalkit.evaluate("hf://owner/repo/a.pt", episodes=2))


def test_statistics_of_any_name_and_those_that_the_settings_name_are_fetched(hub):
    publish(hub, "run/a.zip", "run/env_stats.pkl", "run/replay_buffer.pkl", "shared/moments.npz")
    (hub.folder / "main/run/a.zip.yaml").write_text("policy: {normalizer: ../shared/moments.npz}")
    root = fetch("hf://owner/repo/run/a.zip").parent.parent
    assert {path.name for path in root.glob("*/*")} == {"a.zip", "a.zip.yaml", "env_stats.pkl", "moments.npz"}


def test_a_fetched_file_is_found_again_offline(hub, monkeypatch):
    publish(hub, "a.pt", "b.pt")
    path = fetch("hf://owner/repo/a.pt")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("hf://owner/repo/a.pt") == path
    with pytest.raises(InputError, match="b.pt"):
        fetch("hf://owner/repo/b.pt")


@pytest.mark.parametrize(
    "url, problem",
    [
        ("hf://owner/repo", "hf://owner/repo/file"),
        ("hf://owner/repo/../a.pt", "hf://owner/repo/file"),
        ("hf://owner/other/a.pt", "no repository owner/other"),
        ("hf://owner/repo@v2/a.pt", "no revision v2"),
        ("hf://owner/repo/b.pt", "no file b.pt"),
        ("hf://own er/repo/a.pt", "cannot fetch"),
    ],
)
def test_a_wrong_address_says_which_part_is_wrong(url, problem, hub):
    publish(hub, "a.pt")
    with pytest.raises(InputError, match=problem):
        fetch(url)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="'hub' extra"):
        fetch("hf://owner/repo/a.pt")


def test_an_opponent_is_fetched_and_pinned_like_a_policy(hub):
    (hub.folder / "v1").mkdir(parents=True)
    torch.save(mlp(14, 8, 5), hub.folder / "v1/prey.pt")
    remote, local = (
        evalkit.evaluate("random", "simple_tag", env__agents="adversary_*", opponent=name, episodes=3)
        for name in ("hf://owner/repo@v1/prey.pt", hub.folder / "v1/prey.pt")
    )
    assert (remote.episodes, remote.env) == (local.episodes, local.env)
    assert remote.config["opponent"]["commit"] == COMMITS["v1"]
