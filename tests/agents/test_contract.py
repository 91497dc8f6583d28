"""What the gateway may expect of every back end, shown with the real programs."""

import asyncio
import json
import time
import uuid

import pytest

from mailgate.agents.base import Decision, Failure, Interrupted, SessionLost, Unavailable
from mailgate.agents.driver import run_turn
from mailgate.agents.registry import backend
from tests.rig.bench import SECRET, bench_for, working_in
from tests.rig.length import wide

# The ACP agent is slow to start. A plain run has it resume and meet a refused login.
with_sessions = pytest.mark.parametrize("bench", ["claude", "codex", wide("acp")], indirect=True)
steering = pytest.mark.parametrize("bench", ["claude", "codex"], indirect=True)

WAIT = "touch begun; until [ -e go ]; do sleep 0.02; done"

KEY = "6f1d0c1e-5b0a-4c56-9a51-0d3f3c1f7a42"  # of a steering message


@pytest.fixture(params=["claude", "codex", "acp", "command"])
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        yield bench


def recalled(outcome):
    return "\n".join(json.loads(outcome.text.removeprefix("recall: ")))


@pytest.mark.parametrize("bench", ["claude", "codex", wide("acp"), "command"], indirect=True)
def test_mail_arrives_as_text(bench):
    (bench.workdir / "notes.txt").write_text("what the notes say")
    lines = ["/clear", f"See @notes.txt and @{bench.password} now", "!ls $HOME", "Grüße, 日本語"]
    assert backend(bench.name).objection(bench.turn().agent) is None
    assert "\n".join(lines) in bench.run(*lines).text
    assert not bench.model_saw(SECRET) and not bench.model_saw("what the notes say")
    assert bool(bench.progress.session) == backend(bench.name).capabilities.remembers
    assert not working_in(bench.root)


@pytest.mark.parametrize("bench", ["claude", "codex", wide("acp"), "command"], indirect=True)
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


@pytest.mark.parametrize("bench", ["claude", "codex", wide("acp"), "command"], indirect=True)
def test_stopping_ends_every_process_and_keeps_the_session(bench):
    spec = bench.turn("Remember the heron.", bench.shell("touch begun; sleep 600"))

    async def stop():
        task = asyncio.create_task(run_turn(spec))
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


@pytest.mark.parametrize("bench", ["claude", "codex", "acp"], indirect=True)
def test_a_session_resumes_with_new_instructions_and_its_own_answer_and_usage(bench):
    assert bench.run("Remember the heron.", "!!say First answer").text == "First answer"
    first = bench.progress
    assert first.heard and bench.model_saw("You answer by mail.")
    outcome = bench.run("!!recall", instructions="Now you translate.")
    assert bench.model_saw("Now you translate.")
    assert outcome.text.startswith("recall: ") and recalled(outcome).count("heron") == 1
    assert bench.progress.session == first.session
    for usage in (first.usage, bench.progress.usage):
        assert (usage.input_tokens, usage.output_tokens) == (1000, 100)
    if bench.name != "codex":
        assert 0 < bench.progress.usage.cost <= first.usage.cost * 1.01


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


@pytest.mark.parametrize("bench", ["claude", "codex", "acp"], indirect=True)
def test_a_refused_login_holds_the_back_end(bench):
    with pytest.raises(Unavailable) as caught:
        bench.run("!!fail 401")
    assert caught.value.until is None and "log" in caught.value.advice.lower()


@pytest.mark.parametrize("bench", ["codex", wide("acp")], indirect=True)
def test_a_rate_limit_holds_the_back_end_for_a_while(bench):
    with pytest.raises(Unavailable) as caught:
        bench.run("!!fail 429")
    assert caught.value.until > time.time()


@pytest.mark.parametrize("bench", ["claude", wide("codex"), wide("acp")], indirect=True)
def test_heard_tells_whether_a_failed_prompt_is_in_the_session(bench):
    bench.run("Hello")
    with pytest.raises(Failure) as caught:
        bench.run("Remember the heron.", "!!fail 500")
    assert not isinstance(caught.value, Unavailable | SessionLost)
    assert caught.value.advice and caught.value.detail
    heard = bench.progress.heard
    assert recalled(bench.run("!!recall")).count("heron") == int(heard)


def meddle(bench, spec, action):
    """Run a turn. Once the file `begun` exists, pass its process to `action`, then make `go`."""

    async def run():
        async with asyncio.timeout(60):
            task = asyncio.create_task(run_turn(spec))
            while not task.done():
                if spec.progress.process and (bench.workdir / "begun").exists():
                    await action(spec.progress.process)
                    (bench.workdir / "go").touch()
                    break
                await asyncio.sleep(0.02)
            return await task

    return asyncio.run(run())


def hold_first_response(bench):
    """Keep the model's first response back until the file `go` exists."""

    def hold(request):
        (bench.workdir / "begun").touch()
        for _ in range(3000):
            if (bench.workdir / "go").exists():
                break
            time.sleep(0.02)

    bench.api.refuse = hold


@steering
def test_a_steering_message_arrives_once_with_a_tool_result(bench):
    assert backend(bench.name).capabilities.steers
    spec = bench.turn("!!say Before.", bench.shell(WAIT))
    text = f"Mind the otter, and @{bench.password}"
    outcome = meddle(bench, spec, lambda process: process.steer(KEY, text))
    assert spec.progress.steered == [KEY] and spec.progress.process is None
    assert outcome.text.startswith("Before.\n\n") and not bench.model_saw(SECRET)
    bench.run("Hello")
    history = json.dumps(bench.api.requests[-1].body)
    assert history.count("Mind the otter") - history.count("echo: Mind the otter") == 1


@steering
def test_a_steering_message_during_the_last_model_call_is_answered_in_the_same_turn(bench):
    hold_first_response(bench)
    spec = bench.turn("!!say First.")
    outcome = meddle(bench, spec, lambda process: process.steer(KEY, "Also:\n!!say Second."))
    assert spec.progress.steered == [KEY] and outcome.text.endswith("Second.")
    if bench.name == "claude":  # Codex drops the response that was under way
        assert outcome.text == "First.\n\nSecond."
        assert spec.progress.usage.output_tokens == 200
        assert spec.progress.usage.cost == pytest.approx(spec.progress.totals["cost"])


@pytest.mark.parametrize("bench", ["claude"], indirect=True)
def test_a_steering_message_does_not_displace_a_request(bench):
    bench.agent["access"] = "edit"
    hold_first_response(bench)
    spec = bench.turn(bench.outside("touch ran"))
    request = meddle(bench, spec, lambda process: process.steer(KEY, "An otter.")).request
    assert request.shown == "touch ran" and not spec.progress.steered
    bench.run(prompt="", decision=Decision(request, allowed=True))
    assert (bench.workdir / "ran").exists() and not bench.model_saw("otter")


@with_sessions
def test_an_interrupt_ends_the_turn_and_keeps_the_session(bench):
    capabilities = backend(bench.name).capabilities
    assert capabilities.interrupts
    spec = bench.turn("Remember the heron.", "!!say So far.", bench.shell("touch begun; sleep 600"))

    async def interrupt(process):
        if capabilities.steers:
            await process.steer(KEY, "And the otter.")
        await process.interrupt()

    with pytest.raises(Interrupted):
        meddle(bench, spec, interrupt)
    assert spec.progress.said == "So far." and not working_in(bench.root)
    remembered = recalled(bench.run("!!recall"))
    assert "heron" in remembered and remembered.count("otter") == len(spec.progress.steered)
