"""What the gateway may expect of every back end, shown with the real programs."""

import asyncio
import json
import time
import uuid

import pytest

from mailgate.agents.base import Failure, SessionLost, Unavailable
from mailgate.agents.registry import backend
from tests.rig.bench import SECRET, bench_for, working_in

with_sessions = pytest.mark.parametrize("bench", ["claude", "codex", "acp"], indirect=True)


@pytest.fixture(params=["claude", "codex", "acp", "command"])
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        yield bench


def recalled(outcome):
    return "\n".join(json.loads(outcome.text.removeprefix("recall: ")))


def test_mail_arrives_as_text(bench):
    (bench.workdir / "notes.txt").write_text("what the notes say")
    lines = ["/clear", f"See @notes.txt and @{bench.password} now", "!ls $HOME", "Grüße, 日本語"]
    assert backend(bench.name).objection(bench.turn().agent) is None
    assert "\n".join(lines) in bench.run(*lines).text
    assert not bench.model_saw(SECRET) and not bench.model_saw("what the notes say")
    assert bool(bench.progress.session) == backend(bench.name).capabilities.remembers
    assert not working_in(bench.root)


def test_commands_run_in_the_directory_without_our_secrets(bench):
    bench.run(bench.shell("env > seen"))
    seen = (bench.workdir / "seen").read_text()
    assert "HOME=" in seen and SECRET not in seen


def test_a_missing_program_is_named(bench):
    bench.agent["command"] = [str(bench.root / "absent")]
    with pytest.raises(Failure) as caught:
        bench.run("Hello")
    assert "absent" in caught.value.cause and caught.value.advice
    assert not bench.progress.heard


def test_a_program_that_dies_is_quoted(bench):
    bench.agent["command"] = ["sh", "-c", "echo out of order >&2; exit 3"]
    with pytest.raises(Failure) as caught:
        bench.run("Hello")
    assert "out of order" in caught.value.detail and caught.value.advice


def test_stopping_ends_every_process_and_keeps_the_session(bench):
    spec = bench.turn("Remember the heron.", bench.shell("touch begun; sleep 600"))

    async def stop():
        task = asyncio.create_task(backend(bench.name).run(spec))
        while not (task.done() or ((bench.workdir / "begun").exists() and told())):
            await asyncio.sleep(0.02)
        assert working_in(bench.root)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    def told():
        return bench.name == "command" or (spec.progress.heard and spec.progress.activity)

    asyncio.run(stop())
    assert not working_in(bench.root)
    if backend(bench.name).capabilities.remembers:
        assert "heron" in recalled(bench.run("!!recall"))


@with_sessions
def test_a_session_resumes_with_its_own_answer_and_usage(bench):
    assert bench.run("Remember the heron.", "!!say First answer").text == "First answer"
    first = bench.progress
    assert first.heard and bench.model_saw("You answer by mail.")
    outcome = bench.run("!!recall")
    assert outcome.text.startswith("recall: ") and recalled(outcome).count("heron") == 1
    assert bench.progress.session == first.session
    for usage in (first.usage, bench.progress.usage):
        assert (usage.input_tokens, usage.output_tokens) == (1000, 100)
    if bench.name != "codex":
        assert 0 < bench.progress.usage.cost <= first.usage.cost * 1.01


@with_sessions
def test_changed_instructions_reach_a_resumed_session(bench):
    bench.run("Hello")
    bench.run("Hello again", instructions="Now you translate.")
    assert bench.model_saw("Now you translate.")


@with_sessions
def test_a_fork_leaves_the_original_alone(bench):
    bench.run("Remember the heron.")
    original = bench.progress.session
    assert "heron" in recalled(bench.run("And the otter.", "!!recall", fork=True))
    assert bench.progress.session != original
    assert "otter" not in recalled(bench.run("!!recall", session=original))


@with_sessions
def test_a_lost_session_runs_nothing(bench):
    with pytest.raises(SessionLost):
        bench.run("Remember the heron.", session=str(uuid.uuid4()))
    assert not bench.model_saw("heron") and not bench.progress.heard


@with_sessions
def test_a_refused_login_holds_the_back_end(bench):
    with pytest.raises(Unavailable) as caught:
        bench.run("!!fail 401")
    assert caught.value.until is None and "log" in caught.value.advice.lower()


@pytest.mark.parametrize("bench", ["codex", "acp"], indirect=True)
def test_a_rate_limit_holds_the_back_end_for_a_while(bench):
    with pytest.raises(Unavailable) as caught:
        bench.run("!!fail 429")
    assert caught.value.until > time.time()


@with_sessions
def test_heard_tells_whether_a_failed_prompt_is_in_the_session(bench):
    bench.run("Hello")
    with pytest.raises(Failure) as caught:
        bench.run("Remember the heron.", "!!fail 500")
    assert not isinstance(caught.value, Unavailable | SessionLost)
    assert caught.value.advice and caught.value.detail
    heard = bench.progress.heard
    assert recalled(bench.run("!!recall")).count("heron") == int(heard)
