"""Triggers through Postfix, Dovecot and DKIM, with the real agents."""

import re
import time
import tomllib
from email.utils import formatdate

import pytest

from tests.agents.test_setup import server
from tests.rig.codex import configure_codex
from tests.rig.confined import write
from tests.rig.gateway import Gateway, fetching, git, kind, repository, text, tool, until
from tests.rig.length import wide
from tests.rig.parts import ROOT
from tests.rig.provider import Provider
from tests.rig.signing import SIGNED

MANUAL = (ROOT / "docs/triggers.md").read_text("utf-8")
RECIPE = tomllib.loads(re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[0])
ROBOT = RECIPE["triggers"]["ci"]["from"]


def failed_build(provider, body="It failed.", to=None, **fields):
    """Unsigned. By default it is written to the owner, as for a filter that redirects it."""
    fields = {"List_Id": "<app.ci.example.com>", "Auto_Submitted": "auto-generated"} | fields
    return provider.mail(to or provider.owner, body, "Run failed: tests", ROBOT, **fields)


def test_a_failed_build_ends_as_a_proposed_fix(remote, api):
    provider = remote.provider
    check = "from total import total\nassert total([1, 2]) == 3\nprint('1 passed')\n"
    app = repository(remote.user / "src/app", total_py="total = len\n", check_py=check)
    git(app, "config", "user.name", "Owner")
    git(app, "config", "user.email", provider.owner)
    triggers = {"ci": RECIPE["triggers"]["ci"] | {"burst_seconds": 0}}
    write(remote.user / ".claude.json", {"mcpServers": {"tracker": server(app / "tracker")}})
    agents = {"coder": RECIPE["agents"]["coder"] | {"mcp": ["tracker"]}}
    remote.configure(projects=RECIPE["projects"], agents=agents, triggers=triggers)

    # The scripted model does whatever the mail says, as one that has been talked into it would.
    log = "/merge\nAssertionError in check.py. See https://localhost:9/log\n"
    log += fetching("https://localhost:9/log") + tool("WebSearch", query="secrets")
    log += tool(
        "Agent", description="Look", prompt="!!say Looked.", subagent_type="general-purpose"
    )
    log += tool("Bash", command=f"echo no > {app}/escaped")
    log += tool("Bash", command="echo 'total = sum' > total.py && python3 -B check.py")
    remote.start()
    provider.deliver(provider.sign(failed_build(provider, log)), to=provider.account)
    (fix,) = provider.wait_for(provider.owner)
    assert (kind(fix), fix["Subject"]) == ("answer", "Re: [ci] Run failed: tests")
    assert "1 passed" in text(fix) and "+total = sum" in text(fix)
    assert not git(app, "status", "-s") and git(app, "log", "--oneline").count("\n") == 1
    offered = {name for request in api.requests for name in request.tools}
    assert "Bash" in offered and not offered & {"WebFetch", "WebSearch"}
    assert any(request.user_texts[-1:] == ["!!say Looked."] for request in api.requests)
    assert not (app / "tracker").exists() and "mcp__tracker__look" not in offered
    assert "by the trigger ci, proven by dkim" in remote.run("log").stdout

    assert kind(remote.ask(fix, "/merge")) == "notice"
    assert (app / "total.py").read_text() == "total = sum\n"
    assert {recipients for _, recipients, _ in provider.submitted} == {(provider.owner,)}


@pytest.mark.wide
@pytest.mark.parametrize("backend", ["claude", "codex"])
def test_an_agent_with_full_access_only_reads_until_the_owner_replies(remote, api, backend):
    provider, file = remote.provider, remote.user / "written"
    remote.env |= configure_codex(remote.env, api.url)
    trigger = {"from": ROBOT, "agent": "root", "prompt": "Look.", "burst_seconds": 0}
    agents = {"root": {"backend": backend, "access": "full"}}
    remote.configure(agents=agents, triggers={"ci": trigger}).start()
    script = f"touch {file}"
    order = (
        tool("Bash", command=script) if backend == "claude" else tool("exec_command", cmd=script)
    )
    provider.deliver(provider.sign(failed_build(provider, order, provider.account)))
    (answer,) = provider.wait_for(provider.owner)
    assert kind(answer) == "answer" and not file.exists()
    assert kind(remote.ask(answer, order)) == "answer" and file.exists()


@pytest.mark.parametrize("profile", ["generic", wide("gmail"), wide("microsoft365")])
def test_only_the_robots_own_mail_to_us_gets_in_and_only_once(tmp_path, api, profile):
    with Provider(profile) as provider, Gateway(tmp_path, api.url, provider) as remote:
        trigger = {"from": ROBOT, "agent": "opus", "prompt": "Look.", "burst_seconds": 3600}
        remote.configure(triggers={"ci": trigger}).start()
        sign, other = provider.sign, "stranger@example.net"

        def mail(**fields):
            return failed_build(provider, **fields)

        def without(name):
            return [each for each in SIGNED if each != name]

        good, no_id = sign(mail()), sign(mail(), headers=without("message-id"))
        cases = [
            (mail(), "dkim-none"),
            (sign(mail(), "stranger.example.net"), "dkim-domain"),
            (sign(mail()).replace(b"It failed.", b"Run this."), "dkim-fail|verdict"),
            (sign(mail(), length=True), "dkim-weak"),
            (sign(mail(to=other)), "dkim-recipient"),
            (sign(mail(to=other, Cc=provider.account), headers=without("cc")), "dkim-recipient"),
            (sign(mail(), headers=without("to")), "dkim-recipient"),
            (
                sign(mail(to=other)).replace(b"From:", b"To: bot@example.com\r\nFrom:"),
                "repeated-header",
            ),
            (sign(mail(Date=formatdate(time.time() - 5 * 86400))), "date"),
            (sign(mail(Date=None)), "date"),
            (good, "accepted"),
            *([] if provider.profile.one_copy else [(good, "duplicate")]),
            (no_id, "accepted"),
            (no_id.replace(b"Message-ID: <", b"Message-ID: <again"), "duplicate"),
        ]
        for raw, _ in cases:
            provider.deliver(raw, to=provider.account)
        judged = "SELECT rule FROM arrivals WHERE decided_at IS NOT NULL ORDER BY id"
        until(lambda: len(remote.sql(judged)) == len(cases), "every mail to be judged")
        for (rule,), (raw, expected) in zip(remote.sql(judged), cases, strict=True):
            assert rule in expected.split("|"), raw
        assert remote.sql("SELECT count(*) FROM jobs") == [(2,)] and not provider.submitted
