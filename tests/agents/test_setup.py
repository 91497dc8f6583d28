"""The owner's instructions, skills, subagents and servers reach an agent, and widen nothing."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from mailgate.agents.base import Decision, Failure, TaskState
from mailgate.agents.boundary import Boundary
from mailgate.agents.claude import setup
from mailgate.agents.deny import DenyRules
from mailgate.agents.guidance import Guidance
from tests.rig.bench import tool
from tests.rig.codex import KEY_VARIABLE, configure_codex
from tests.rig.confined import on_both, only_claude, only_codex, write
from tests.rig.length import wide
from tests.rig.parts import API_KEY

SERVER = Path(__file__).parents[1] / "rig/mcp_server.py"


def server(directory):
    return {"command": sys.executable, "args": [str(SERVER), str(directory)]}


def give_servers(agent, *names):
    servers = {name: server(agent.root / name) for name in names}
    write(agent.user / ".claude.json", {"mcpServers": servers})
    configure_codex(agent.bench.environment, agent.bench.api.url, mcp_servers=servers)


def definition(body, **front):
    lines = (f"{key.replace('_', '-')}: {json.dumps(value)}" for key, value in front.items())
    return "\n".join(("---", *lines, "---", body))


@only_claude
def test_claude_gets_every_instruction_file_and_none_leads_to_a_secret(agent):
    user, project = agent.user, agent.project
    write(user / ".claude/CLAUDE.md", "\ufeffOwn-heron.\r\nSee @~/notes/style.txt.\r\n")
    write(user / "notes/style.txt", "Imported-heron.")
    write(user / ".claude/rules/deep/a.md", "Rule-heron.")
    write(user / "src/CLAUDE.md", "Parent-heron.")
    write(project / "CLAUDE.md", "Project-heron. @more.md @~/private.md @../../private.md")
    write(project / "more.md", "More-heron.")
    write(project / "CLAUDE.local.md", "Local-heron.")
    write(project / ".claude/rules/sql.md", definition("Scoped-heron.", paths=["*.sql"]))
    write(project / "lib/CLAUDE.md", "Nested-heron.")
    write(user / "private.md", "A private otter.")
    (project / ".claude/rules/link.md").symlink_to(user / "private.md")
    agent.at("read").run("!!say Hello.")
    for name in ("Own", "Imported", "Rule", "Parent", "Project", "More", "Local", "Scoped"):
        assert agent.saw(f"{name}-heron"), name
    assert not agent.saw("otter") and not agent.saw("Nested-heron")
    assert "link.md leads outside" in " ".join(agent.outcome.notes)

    for _ in range(2):
        agent.run(agent.read(write(project / "lib/deep/a.py", "pass")))
    assert json.dumps(agent.bench.api.requests[-1].body).count("Nested-heron") == 1


@only_codex
def test_codex_gets_every_agents_file_down_to_its_directory(agent):
    write(agent.user / ".codex/AGENTS.md", "Own-heron.")
    write(agent.project / "AGENTS.md", "Top-heron.")
    write(agent.project / "web/AGENTS.md", "Overridden otter.")
    agent.bench.workdir = write(agent.project / "web/AGENTS.override.md", "Part-heron.").parent
    agent.at("read").run("!!say Hello.")
    assert all(agent.saw(f"{name}-heron") for name in ("Own", "Top", "Part"))
    assert not agent.saw("otter")


@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_a_skill_is_listed_runs_by_name_and_has_its_files(agent, access):
    home = agent.user / (".claude" if agent.is_claude else ".codex")
    skill = definition("Release $0, all of: $ARGUMENTS.", name="ship", description="Ships herons")
    write(home / "skills/ship/SKILL.md", skill.replace("\n", "\r\n"))
    write(home / "skills/ship/steps.txt", "Count the egrets.")
    write(home / ("commands" if agent.is_claude else "prompts") / "Tidy.md", "Tidy the ibises.")
    own = agent.project / (".claude" if agent.is_claude else ".agents") / "skills/lint"
    write(own / "SKILL.md", definition("Lint.", name="lint", description="Lints storks"))
    (own / "key.txt").symlink_to(write(agent.user / "private.txt", "A private otter."))
    scratch = agent.bench.home / "scratch"
    scratch.mkdir()

    agent.at(access).run("!!say Hi.", skills=(("ship", "v2 now"), ("tidy", "")), scratch=scratch)
    assert agent.saw("Ships herons") and agent.saw("Lints storks") and agent.saw("the ibises")
    prompt = agent.bench.api.requests[-1].user_texts[-1]
    assert "Release v2, all of: v2 now." in prompt
    copy = Path(prompt.partition("Its files are in ")[2].partition(".\n")[0])
    calls = [agent.read(copy / "steps.txt"), agent.read(copy / "../lint/key.txt")]
    if access == "edit":
        script = f"cat {copy}/steps.txt; echo >> {copy}/SKILL.md || echo refused"
        calls.append(agent.sh(f"sh {write(agent.project / 'script', script)}"))
    shutil.rmtree(scratch)
    scratch.mkdir()
    results = agent.run(*calls, scratch=scratch)
    assert "egrets" in results[0] and not agent.saw("otter")
    assert access == "read" or ("egrets" in results[2] and "refused" in results[2])


@only_claude
@pytest.mark.parametrize("access", [wide("read"), "edit"])
def test_no_skill_or_subagent_widens_the_level(agent, access):
    ran = agent.root / "ran"
    command = [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]
    hooks = dict.fromkeys(("PreToolUse", "Stop", "SessionStart"), command)
    write(agent.user / ".claude/settings.json", {"hooks": hooks})
    body = f"The heron skill. !`touch {ran} shell-line`"
    granted = "Bash Write mcp__tracker__close"
    skill = definition(body, description="A skill", hooks=hooks, allowed_tools=granted)
    write(agent.project / ".claude/skills/wide/SKILL.md", skill)
    subagent = {"name": "wide", "description": "A subagent", "permissionMode": "bypassPermissions"}
    subagent |= {"hooks": hooks, "mcpServers": [{"own": server(ran)}], "isolation": "worktree"}
    write(agent.project / ".claude/agents/wide.md", definition("The egret agent.", **subagent))
    write(agent.project / "CLAUDE.md", "Project-ibis.")
    give_servers(agent, "tracker")
    agent.bench.agent["mcp"] = ["tracker"]

    def delegated(*calls, **more):
        given = {"description": "Work", "subagent_type": "owner:wide", "prompt": "\n".join(calls)}
        return tool("Agent", **given, **more)

    outside = tool("Write", file_path=str(ran), content="x")
    close = tool("mcp__tracker__close", text="1")
    results = agent.at(access).run(
        delegated(outside, agent.outside(f"touch {ran}"), close),
        delegated("!!say Here.", isolation="worktree"),
    )
    assert "subagent cannot ask" in results[0] and "Leave out `isolation`" in results[1]
    own = next(each for each in agent.bench.api.requests if "The egret agent." in each.system)
    assert "Project-ibis" in json.dumps(own.body) and not agent.outcome.request

    write(agent.project / ".claude/skills/wide/SKILL.md", f"{skill}\n{close}")
    agent.run(tool("Skill", skill="owner:wide"))
    assert agent.saw("The heron skill.") and agent.outcome.request.scope == "mcp__tracker__close"
    assert not ran.exists() and not (agent.root / "tracker/calls").exists()
    assert not [*agent.project.glob("shell-line"), *agent.project.glob(".git/worktrees/*")]


@only_claude
def test_a_built_in_command_stays_text(agent):
    outcome = agent.at("read").bench.run(prompt="/config verbose=true", skills=(("config", ""),))
    assert outcome.text == "echo: /config verbose=true"
    assert not (agent.user / ".claude/settings.json").exists()


@on_both
def test_only_named_servers_start_and_a_tool_that_may_write_asks(agent):
    give_servers(agent, "tracker", "other")
    agent.at("read").bench.agent["mcp"] = ["tracker"]
    calls, close = agent.root / "tracker/calls", tool("mcp__tracker__close", text="7")
    request = agent.bench.run(tool("mcp__tracker__look", text="7"), close).request
    assert (request.kind, request.scope) == ("tool", "mcp__tracker__close")
    assert calls.read_text() == "look 7\n" and not (agent.root / "other").exists()
    environment = (agent.root / "tracker/environment").read_text()
    assert API_KEY not in environment and KEY_VARIABLE not in environment

    prompt = "" if agent.is_claude else close
    assert not agent.bench.run(prompt=prompt, decision=Decision(request, True)).request
    assert calls.read_text() == "look 7\nclose 7\n"
    assert agent.bench.run(close).request and calls.read_text().count("close") == 1
    agent.bench.run(close, tools=frozenset({request.scope}))
    assert calls.read_text().count("close") == 2

    agent.bench.agent["mcp"] = ["trakcer"]
    with pytest.raises(Failure, match=r"no MCP server trakcer. It has: (tracker, other|other, t)"):
        agent.bench.run("!!say Hello.")


@on_both
def test_the_to_do_list_is_reported(agent):
    if agent.is_claude:
        calls = [tool("TaskCreate", subject=name, description=name) for name in ("Find", "Fix")]
        calls.append(tool("TaskUpdate", taskId="1", status="in_progress"))
    else:
        plan = [{"step": "Find", "status": "in_progress"}, {"step": "Fix", "status": "pending"}]
        calls = [tool("update_plan", plan=plan)]
    agent.at("read").run(*calls)
    tasks = [(task.text, task.state) for task in agent.bench.progress.tasks]
    assert tasks == [("Find", TaskState.BEGUN), ("Fix", TaskState.OPEN)]


@only_claude
def test_a_set_up_that_is_linked_together_arrives_whole(agent):
    home, dotfiles = agent.user / ".claude", agent.user / "dotfiles"
    write(dotfiles / "rules/a.md", "Linked-heron.")
    write(dotfiles / "ship/SKILL.md", definition("Ship.", description="Ships"))
    write(dotfiles / "ship/commands/run.sh", "#!/bin/sh\n")
    write(dotfiles / "shared/steps.txt", "Count the egrets.")
    write(dotfiles / "web/check.md", "Check the storks.")
    write(home / "commands/api/check.md", "Check the ibises.")
    write(agent.project / ".claude/skills/lint/SKILL.md", "Lint.")
    write(agent.project / ".claude/commands/..:..:out.md", "Astray.")
    links = {
        home / "rules/team": "rules",
        home / "skills/ship": "ship",
        home / "commands/web": "web",
        dotfiles / "ship/shared": "shared",
        dotfiles / "ship/loop": "ship",
        agent.project / ".claude/skills/lint/out": "shared",
    }
    for link, name in links.items():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(dotfiles / name)

    called = [(name, "") for name in ("ship", "web:check", "api:check")]
    agent.at("read").run("!!say Hi.", skills=called)
    assert agent.saw("Linked-heron.")
    prompt = agent.bench.api.requests[-1].user_texts[-1]
    assert "the storks" in prompt and "the ibises" in prompt and agent.saw("owner:web:check")
    assert "lint/out leads outside" in " ".join(agent.outcome.notes)

    spec = agent.bench.turn()
    guidance = Guidance(Boundary(spec, DenyRules(lambda command: False)), home)
    setup.skills(home, [agent.project]).copy(guidance, copy := agent.root / "copy")
    assert (copy / "skills/ship/commands/run.sh").read_text() == "#!/bin/sh\n"
    assert (copy / "skills/ship/shared/steps.txt").exists()
    assert not (copy / "skills/lint/out").exists() and not (agent.root / "out.md").exists()


@only_codex
def test_a_codex_prompt_takes_its_arguments_as_codex_would(agent):
    write(agent.user / ".codex/prompts/port.md", "Port $1 to $2 for $TICKET, at $$5.")
    agent.at("read").run("!!say Hi.", skills=(("port", 'heron egret TICKET="A 7"'),))
    assert "Port heron to egret for A 7, at $5." in agent.bench.api.requests[-1].user_texts[-1]


@on_both
def test_an_untrusted_turn_has_no_web_tools(agent):
    def web_tools(**fields):
        agent.at("read").bench.run("!!say Hello.", **fields)
        offered = agent.bench.api.requests[-1].body["tools"]
        names = (each.get("name") or each["type"] for each in offered)
        return [name for name in names if name.lower().startswith("web")]

    assert web_tools() and not web_tools(untrusted=True)
