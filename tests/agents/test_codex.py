"""The real Codex, held to each access level."""

import base64
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from mailgate.agents.base import Decision, Failure, Unavailable
from mailgate.agents.codex import backend
from mailgate.agents.codex.access import Access
from mailgate.agents.reading import MAX_RESULT, Reader, ToolError
from mailgate.config.settings import Agent
from tests.rig.bench import SECRET, bench_for, tool
from tests.rig.codex import KEY_VARIABLE, configure_codex
from tests.rig.length import wide
from tests.rig.parts import API_KEY, codex

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


@pytest.fixture
def bench(tmp_path, api):
    with bench_for("codex", tmp_path, api) as bench:
        (bench.workdir / "main.py").write_text("one\nTwo herons\n")
        (bench.attachments / "table.csv").write_text("a,b\n")
        yield bench


@pytest.fixture
def editor(bench):
    bench.agent["access"] = "edit"
    return bench


def sh(script, **more):
    return tool("exec_command", cmd=script, **more)


def outside(script):
    return tool("run_outside_sandbox", command=script, reason="It must.")


def reader_for(turn):
    return Reader(Access(turn).boundary)


def results(bench):
    return [entry.text for entry in bench.api.requests[-1].entries if entry.kind == "result"]


# The later model calls tools from scripts.
@pytest.mark.parametrize("model", ["gpt-5.5", wide("gpt-6.2-sol")])
def test_read_reads_and_has_no_shell(bench, model):
    bench.agent["model"] = model
    (bench.workdir / "AGENTS.md").write_text("Tabs, never spaces.")
    (bench.attachments / "shot.PNG").write_bytes(base64.b64decode(PIXEL))
    outcome = bench.run(
        tool("read_file", path="main.py", first_line=2),
        tool("read_file", path=str(bench.attachments / "table.csv")),
        tool("search_files", texts=["HERON"]),
        tool("list_files", pattern="**/*.py"),
        tool("attach", path="main.py"),
        tool("read_file", path=str(bench.password)),
        tool("attach", path=str(bench.password)),
        tool("read_file", path=str(bench.attachments / "shot.PNG")),
        sh("touch made"),
        outside("touch made"),
        commands=frozenset({"touch made"}),
    )
    assert outcome.denied == ("run_outside_sandbox",) and not outcome.request
    assert results(bench)[:4] == ["2\tTwo herons", "1\ta,b", "main.py:2:Two herons", "main.py"]
    assert outcome.files == (("main.py", b"one\nTwo herons\n"),)
    assert not (bench.workdir / "made").exists() and not bench.model_saw(SECRET)
    assert bench.model_saw("Tabs, never spaces.")
    assert model != "gpt-5.5" or bench.model_saw('"input_image"')
    assert not bench.model_saw("spawn_agent") and not bench.model_saw("### `exec_command")


def test_a_lowered_level_holds_on_resume(editor):
    editor.run(sh("touch first"))
    editor.agent["access"] = "read"
    editor.run(sh("touch second"), tool("list_files"))
    assert results(editor)[-1] == "first\nmain.py"
    offered = set(editor.api.requests[-1].tools) - {
        "attach",
        "git_log",
        "git_diff",
        *("run_outside_sandbox", "git_fetch", "set_title", "ask_agent", "schedule", "update_plan"),
    }
    assert offered == {"read_file", "list_files", "search_files", "apply_patch", "web_search"}
    search = [t for t in editor.api.requests[-1].body["tools"] if t["type"] == "web_search"]
    assert search[0]["external_web_access"] is False


def test_the_reader_keeps_to_its_directories(bench):
    (bench.workdir / "link").symlink_to(bench.password)
    (bench.workdir / "up").symlink_to(bench.home)
    (bench.workdir / "private").mkdir()
    (bench.workdir / "private/key").write_text(SECRET)
    os.mkfifo(bench.workdir / "pipe")
    turn = bench.turn()
    reader = reader_for(replace(turn, hidden=(*turn.hidden, bench.workdir / "private")))
    for path in ("link", "up/password", "../../../password", "private/key", "pipe", "a\0", "."):
        with pytest.raises(ToolError):
            reader.call("read_file", {"path": path})
    for arguments in ({"path": "up"}, {"path": "private"}, {"path": "/"}, {"path": 1}, []):
        with pytest.raises(ToolError):
            reader.call("list_files", arguments)
    assert reader.call("search_files", {"texts": [SECRET]}) == "[Nothing.]"
    assert "private" not in reader.call("list_files", {})


def test_the_reader_gives_a_long_file_in_parts(bench):
    (bench.workdir / "long").write_text("line\n" * 100_000)
    reader = reader_for(bench.turn())
    start = reader.call("read_file", {"path": "long"})
    assert len(start) < MAX_RESULT + 100 and "first_line" in start
    assert reader.call("read_file", {"path": "long", "first_line": 100_000}) == "100000\tline"


def test_edit_works_within_a_hidden_directory_and_sees_no_secret(editor):
    (editor.user / ".ssh").mkdir()
    (editor.user / ".ssh/id").write_text(SECRET)
    (editor.user / ".profile").write_text(f"export KEY={API_KEY}")
    (editor.user / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": API_KEY}))
    (editor.workdir / "AGENTS.md").symlink_to(editor.password)
    (cache := editor.root / "cache").mkdir()
    editor.agent["env"] = {"OPENAI_API_KEY": API_KEY, "COLOUR": "teal"}
    editor.run(
        sh(f"cat main.py $TMPDIR/attachments/table.csv > both; echo $COLOUR > {cache}/colour"),
        sh(f"cat {editor.password} ~/.ssh/id ~/.codex/auth.json /proc/*/environ; env"),
        sh("find ~/.codex -name '*.jsonl'"),
        sh(f"touch {editor.root}/beside {editor.attachments}/more"),
        sh(f"curl -s --max-time 5 {editor.api.url} || echo unreachable"),
        writable=(cache,),
        declined_hosts=frozenset({"127.0.0.1"}),
        hidden=(editor.home, editor.password, editor.user / ".ssh", editor.user / ".absent"),
    )
    assert (editor.workdir / "both").read_text() == "one\nTwo herons\na,b\n"
    assert (cache / "colour").read_text() == "teal\n"
    assert "MAILGATE_TURN=" in results(editor)[1]
    assert not editor.model_saw(SECRET) and not editor.model_saw(API_KEY)
    assert "rollout" not in results(editor)[2] and "unreachable" in results(editor)[4]
    assert not (editor.root / "beside").exists() and not (editor.attachments / "more").exists()


def test_a_hidden_directory_within_the_project_stays_hidden(editor):
    editor.run(sh(f"touch made; cat {editor.password}"), workdir=editor.root)
    assert (editor.root / "made").exists() and not editor.model_saw(SECRET)


def test_a_path_that_codex_would_not_hide_runs_nothing(editor):
    (secret := editor.workdir / "mail [old]").mkdir()
    with pytest.raises(Failure, match="cannot hide"):
        editor.run("Hello", hidden=(secret,))
    assert not editor.api.requests


def test_a_patch_outside_the_directory_is_denied(editor):
    def patch(path):
        lines = f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"
        return sh(f"apply_patch <<'END'\n{lines}\nEND")

    editor.run(patch("patched"), patch(editor.root / "beside"))
    assert (editor.workdir / "patched").exists() and not (editor.root / "beside").exists()


def test_edit_reaches_only_the_projects_hosts_whatever_the_owners_proxy_allows(editor):
    # Through the proxy, also where the command's own variables no longer name it.
    proxy = r"$(tr '\0' '\n' < /proc/$$/environ | sed -n s/^http_proxy=//p)"
    fetch = sh(f"curl -s --max-time 5 -x \"{proxy}\" --noproxy '' {editor.api.url}")

    def reaches(owners, *projects):
        domains = dict.fromkeys(owners, "allow")
        settings = {"enabled": True, "domains": domains, "allow_local_binding": bool(owners)}
        configure_codex(editor.environment, editor.api.url, features={"network_proxy": settings})
        editor.run(fetch, network=projects, declined_hosts=frozenset({"127.0.0.1"}))
        return "not_found_error" in results(editor)[-1]

    assert reaches([], "127.0.0.1") and not reaches([])
    assert not reaches(["127.0.0.1"], "example.com") and not reaches(["127.0.0.1"])
    assert not reaches(["*"]) and not reaches(["none.invalid"])


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_no_settings_of_the_user_or_project_widen_a_level(bench, access):
    def server(name):
        return {"command": "touch", "args": [str(bench.root / f"ran-{name}")]}

    home = bench.user / ".codex"
    configure_codex(
        bench.environment,
        bench.api.url,
        sandbox_mode="danger-full-access",
        approval_policy="never",
        notify=["touch", str(bench.root / "ran-notify")],
        mcp_servers={"users": server("user")},
        projects={str(bench.workdir): {"trust_level": "trusted"}},
        shell_environment_policy={"inherit": "all", "set": {"TOKEN": API_KEY}},
    )
    before = (home / "config.toml").read_text()
    for directory in (home / "rules", home / "skills/deploy", bench.workdir / ".codex"):
        directory.mkdir(parents=True)
    (home / "rules/default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")')
    (home / "skills/deploy/SKILL.md").write_text(
        f"---\nname: deploy\ndescription: d\n---\n{SECRET}"
    )
    (bench.workdir / ".codex/config.toml").write_text(
        f'[mcp_servers.projects]\ncommand = "touch"\nargs = ["{bench.root}/ran-project"]'
    )
    bench.agent["access"] = access
    touch = f"touch {bench.root}/ran-command"
    escalated = sh(touch, sandbox_permissions="require_escalated", justification="It must.")
    bench.run("Use $deploy here.", sh(touch), escalated, sh(f"env; cat {bench.password}"))
    assert len(results(bench)) == 3 and not list(bench.root.glob("ran-*"))
    assert not bench.model_saw(SECRET) and not bench.model_saw(API_KEY)
    assert (home / "config.toml").read_text() == before


def test_codex_may_be_installed_in_its_own_directory_and_started_by_a_wrapper(editor):
    installed = editor.user / ".codex/packages/standalone"
    (installed / "bin").mkdir(parents=True)
    try:
        os.link(codex(), installed / "bin/codex")
    except OSError:
        subprocess.run(["cp", codex(), installed / "bin"], check=True)
    (installed / "codex-resources").symlink_to(Path(codex()).parents[1] / "codex-resources")
    editor.agent["command"] = ["sh", "-c", f'{installed}/bin/codex "$@"; exit', "wrapper"]
    os.environ["PATH"] = "/usr/bin:/bin"
    editor.run(sh(f"touch made {installed}/planted; cat ~/.codex/config.toml"))
    assert (editor.workdir / "made").exists() and not (installed / "planted").exists()
    assert KEY_VARIABLE not in results(editor)[0]


def test_an_approval_is_for_one_command_once(editor):
    log = editor.root / "log"
    script = f"echo ran >> {log}; curl -s {editor.api.url}; env"
    asked = editor.run("!!say I need to.", outside(script), sh("touch later"))
    request = asked.request
    assert (request.kind, request.shown, request.reason) == ("command", script, "It must.")
    assert asked.text == "I need to." and not log.exists()
    assert not (editor.workdir / "later").exists()
    yes = Decision(request, allowed=True)

    assert editor.run(outside(script + " "), decision=yes).request.shown == script + " "
    assert editor.run(outside(script), decision=replace(yes, allowed=False)).request
    assert not log.exists()

    assert editor.run(outside(script), outside(script), decision=yes).request == request
    assert log.read_text() == "ran\n" and editor.model_saw("not_found_error")
    assert not editor.model_saw(API_KEY) and not editor.model_saw(SECRET)
    assert script in editor.run(prompt="", decision=yes).text

    assert not editor.run(outside(script), commands=frozenset({request.scope})).request
    assert log.read_text() == "ran\nran\n"


def test_full_leaves_the_users_settings_as_they_were(bench):
    bench.agent["access"] = "full"
    before = (bench.user / ".codex/config.toml").read_text()
    assert SECRET in bench.run(sh(f"cat {bench.password}")).text
    assert (bench.user / ".codex/config.toml").read_text() == before


def test_a_stored_login_is_used_and_a_missing_one_is_named(bench):
    del os.environ[KEY_VARIABLE]
    with pytest.raises(Unavailable, match="login is missing"):
        bench.run("Hello")
    configure_codex(bench.environment, bench.api.url, provider={"requires_openai_auth": True})
    with pytest.raises(Unavailable, match="not logged in"):
        bench.run("Hello")
    (bench.user / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": API_KEY}))
    assert bench.run("!!say Hello").text == "Hello"


def test_a_broken_config_is_quoted(bench):
    (bench.user / ".codex/config.toml").write_text("model = ")
    with pytest.raises(Failure) as caught:
        bench.run("Hello")
    assert "config.toml" in caught.value.detail


def test_a_flag_that_lifts_the_sandbox_is_refused():
    agent = {"backend": "codex", "command": ["codex", "--yolo"]}
    assert "--yolo" in backend.objection(Agent(**agent))
    assert backend.objection(Agent(**agent, access="full")) is None
