"""No thread dies, and a limit holds only what it concerns. With the real claude and codex."""

import pytest

from tests.rig.codex import configure_codex
from tests.rig.gateway import kind, text, tool
from tests.rig.length import wide
from tests.rig.model_api import too_long, usage_limit


# tests/agents/test_causes.py shows that both programs report these failures alike.
@pytest.fixture(params=["claude", wide("codex")])
def agent(request, gateway, api):
    gateway.env |= configure_codex(gateway.env, api.url)
    gateway.configure(agents={"bot": {"backend": request.param}}).start()
    return "bot"


@pytest.mark.parametrize("status", [wide(400), 500])
def test_a_history_that_is_refused_is_rebuilt_by_the_second_try(gateway, api, agent, status):
    first = gateway.ask(agent, "Remember the heron.\n!!say Noted.")

    def refuse(request):
        if any(entry.kind == "assistant" for entry in request.entries):
            return status, "messages.1: text content blocks must be non-empty", {}
        return None

    api.refuse = refuse
    reply = gateway.ask(first, "!!say Going on.")
    if kind(reply) == "failure":
        assert "`model`" not in text(reply)
        reply = gateway.ask(reply, "!!say Going on.")
    assert text(reply).startswith("Going on.") and "rebuilt from the thread" in text(reply)
    assert "heron" in api.requests[-1].user_texts[-1]


@pytest.mark.wide
def test_an_outage_does_not_cost_the_session(gateway, api, agent):
    reply = gateway.ask(agent, "!!say Noted.")
    api.refuse = lambda request: (500, "down", {})
    for _ in range(2):
        reply = gateway.ask(reply, "Hello?")
        assert kind(reply) == "failure"
    api.refuse = lambda request: None
    assert "rebuilt" not in text(gateway.ask(reply, "!!say Back."))
    assert any(entry.kind == "assistant" for entry in api.requests[-1].entries)


def test_a_thread_that_is_too_long_for_the_model_goes_on_from_a_file(gateway, api, agent):
    first = gateway.ask(agent, "ballast\n!!say Noted.")
    api.refuse = lambda r: too_long(r) if r.compacts or r.mentions("ballast") else None
    assert text(gateway.ask(first, "!!say Going on.")).startswith("Going on.")
    assert "ballast" in next(gateway.home.glob("threads/*/attachments/thread.txt")).read_text()


def test_a_failure_carries_what_the_agent_had_said(gateway):
    script = "!!say The cause is the cache.\n" + tool("Glob", pattern="*") + "!!fail 500"
    failure = gateway.start().ask("opus", script)
    assert kind(failure) == "failure" and "The cause is the cache." in text(failure)


def test_a_models_limit_and_a_refused_key_hold_nothing_else(gateway, api):
    gateway.env["CLAUDE_CODE_OAUTH_TOKEN"] = gateway.env.pop("ANTHROPIC_API_KEY")
    other = {"model": "sonnet", "env": {"CLAUDE_CODE_OAUTH_TOKEN": "revoked"}}
    gateway.configure(agents={"sonnet": {"model": "sonnet"}, "other": other}).start()

    def refuse(request):
        if "revoked" in request.key:
            return 401, "invalid token", {}
        return usage_limit("seven_day_opus") if "opus" in request.model else None

    api.refuse = refuse
    held = [gateway.send(name, "Hello") for name in ("opus", "other")]
    assert [kind(gateway.replies(mail)[0]) for mail in held] == ["notice", "notice"]
    assert kind(gateway.ask("sonnet", "Hello")) == "answer"
    notice = gateway.ask("opus", "In another thread")
    assert "has to wait" in text(notice)
    more = gateway.send(notice, "And this")
    assert kind(gateway.ask("sonnet", "Hello")) == "answer"
    assert not [mail for mail in gateway.inbox() if mail["In-Reply-To"] == more["Message-ID"]]

    gateway.configure(agents={"other": other | {"env": {"CLAUDE_CODE_OAUTH_TOKEN": "new"}}})
    assert kind(gateway.replies(held[1], 2)[1]) == "answer"


def test_the_agent_is_told_which_answer_a_reply_means(gateway, api):
    first = gateway.start().ask("opus", "!!say I could rename the module.")
    second = gateway.ask(first, "!!say I could also delete the tests.")
    gateway.ask(second, "Yes, do that")
    assert "I could" not in api.requests[-1].user_texts[-1]
    gateway.ask(first, "Yes, do that")
    assert "rename the module" in api.requests[-1].user_texts[-1]
