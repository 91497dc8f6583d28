"""Commands and signs of life around a running turn."""

import pytest

from mailgate.gateway.api import handovers
from mailgate.gateway.redaction import Redactor
from mailgate.gateway.settings import Config
from tests.core.world import DAY
from tests.rig.confined import write
from tests.rig.gateway import kind, text


def working(world):
    return [text(each) for each in world.inbox if kind(each) == "working"]


def test_the_working_mail_follows_the_agent_at_most_every_15_seconds(world):
    world.settings["agents"]["one"]["backend"] = "steerable"
    world.configure().start().send("one", "task 0 hang")
    assert "release 0" in working(world.wait(3))[-1]
    assert len(working(world.wait(16))) == 1  # nothing has changed
    world.send(world.inbox[-1], "task 1 hang")
    assert len(working(world.release().wait(5))) == 1
    assert "release 1" in working(world.wait(10))[-1]
    assert "release 1" in text(world.ask("help", "/status"))
    assert "covers 2 mails" in text(world.release().inbox[-1])


def test_mail_for_a_back_end_that_cannot_be_steered_is_told_why_it_waits(world):
    world.start().send("one", "task 0 hang")
    world.send(world.wait(3).inbox[-1], "task 1 answer")
    assert "cannot take mail during a turn" in working(world.wait(3))[-1]
    assert "cannot be compacted" in text(world.ask(world.release().inbox[-1], "/compact"))
    assert "has no `/model`" in text(world.ask(world.inbox[-1], "/model opus"))


def test_words_below_a_late_stop_do_not_run_and_those_beside_it_never_do(world):
    world.start().send("one", "task 0 hang")
    late = world.send(world.wait(3).inbox[-1], "/stop\ntask 1 answer", age=4 * DAY)
    assert {"stopped" in text(each) for each in world.replies(late)} == {True, False}
    world.send(world.inbox[-1], "task 2 hang")
    assert "put them below" in text(world.ask(world.wait(3).inbox[-1], "/stop it now"))
    assert len(world.prompts) == 2


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("/mrege", "/merge"), ("/Stpo", "/stop"), ("/login", ""), ("/tmp", ""), ("/mrege it", "")],
)
def test_a_near_miss_gets_a_suggestion_and_other_words_are_text(world, typed, meant):
    reply = world.start().ask("one", typed)
    assert (f"Did you mean `{meant}`?" in text(reply)) == bool(meant) != bool(world.prompts)


def test_a_skill_with_a_name_near_a_commands_is_no_slip(gateway):
    write(gateway.user / ".claude/commands/logs.md", "!!say Here are the logs of $ARGUMENTS.")
    write(gateway.user / ".claude/commands/web/logs.md", "!!say The web's.")
    answer = gateway.start().ask("opus", "/logs\nthe server\n\nSent from my iPhone")
    assert text(answer).startswith("Here are the logs of the server.")
    assert text(gateway.ask(answer, "/web:logs")).startswith("The web's.")


def test_help_lists_the_commands(world):
    assert "`/fork`" in text(world.start().ask("one", "/help")) and not world.prompts


def test_fork_takes_a_thread_back_from_a_terminal_with_the_mail_that_waits(world):
    assert "nothing to fork" in text(world.start().ask("one", "/fork"))
    answer = world.ask("one", "task 0 answer")
    thread = world.store.messages.find(answer["Message-ID"], "local").thread_id
    with handovers.holding(world.client, thread):
        waiting = world.send(answer, "task 1 answer")
        (notice,) = world.replies(waiting)
        assert "`/fork`" in text(notice) and "your terminal" in text(world.ask(notice, "/fork"))
        assert f"thread {thread + 1}" in text(world.replies(waiting)[-1])
    assert "> task 0 answer" in world.prompts[-1] and world.wait(10).runs[1, "one"] == 1


@pytest.mark.parametrize(
    "line",
    [
        "export GITHUB_TOKEN=s3cr3tvalue",
        '{"client_secret": "s3cr3t value"}',
        "  password: s3cr3tvalue",
        "  password: s3cr3t!p@ss.word\r\n",
        "SECRET_KEY_BASE=s3cr3tvalue",
        "API_TOKEN_PROD: 's3cr3tvalue'",
        "DB_PASS=s3cr3tvalue",
        "mysql --password s3cr3tvalue app",
        "curl -H 'Authorization: Bearer s3cr3t.value' https://example.com",
        "origin https://me:s3cr3t@example.com/a.git",
        "key ghp_s3cr3t0123456789abcdefghij",
        "-----BEGIN OPENSSH PRIVATE KEY-----\ns3cr3t\n",
    ],
)
def test_the_log_holds_no_secret(world, line):
    redact = Redactor(Config(world.home, world.client.settings))
    code = "def login(token: str, password=None):\n    tokens = split(text)\n"
    code += (
        "    token: Optional[str]\n    token = self.next_token()\nMAX_TOKENS=4096 PASS: a_test\n"
    )
    assert "s3cr3t" not in redact(line) and redact(code) == code


def test_a_choice_of_model_does_not_wait_for_another_threads_writer(world, app):
    answer = world.ask("one.app", "task 0 answer")
    world.send("coder.app", "task 1 hang")
    assert "has no `/model`" in text(world.ask(answer, "/model opus"))
