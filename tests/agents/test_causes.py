"""Each back end names a failure's true cause, and says whether the session can go on."""

import time

import pytest

from mailgate.agents.base import Failure, SessionLost, TooLong, Unavailable
from tests.rig.bench import bench_for, tool
from tests.rig.length import wide
from tests.rig.model_api import SUMMARY, too_long, usage_limit

BAD_HISTORY = (400, "messages.1: text content blocks must be non-empty", {})


def on(*names):
    return pytest.mark.parametrize("bench", names, indirect=True)


def with_each(name, first, second):
    """Both values on each back end. A plain run gives one to Claude Code and one to Codex."""
    cases = [("claude", first), ("codex", second), wide("claude", second), wide("codex", first)]
    cases += [wide("acp", first), wide("acp", second)]
    return pytest.mark.parametrize(("bench", name), cases, indirect=["bench"])


@pytest.fixture(params=["claude", "codex", wide("acp")])  # the ACP agent is slow to start
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        yield bench


def failure(bench, *lines, **fields):
    with pytest.raises(Failure) as caught:
        bench.run(*lines, **fields)
    advice = caught.value.advice
    assert "/retry" not in advice and "new thread" not in advice
    return caught.value


@on("claude", wide("codex"), wide("acp"))
def test_a_history_that_the_api_refuses_loses_the_session(bench, api):
    bench.run("Remember the heron.")
    api.refuse = lambda request: BAD_HISTORY if request.mentions("heron") else None
    assert type(failure(bench, "Go on.")) is SessionLost
    assert not bench.progress.worked and not bench.progress.said
    assert bench.run("!!say Anew.", session=None).text == "Anew."


@with_each("refusal", "long", "400")
def test_a_turn_that_has_run_a_tool_is_never_offered_for_a_rerun(bench, api, refusal):
    refuse = too_long if refusal == "long" else lambda request: BAD_HISTORY
    bench.run("Hello")
    api.refuse = lambda request: refuse(request) if (bench.workdir / "ran").exists() else None
    error = failure(bench, bench.shell("touch ran"))
    assert not isinstance(error, SessionLost | TooLong) and bench.progress.worked
    assert type(failure(bench, "Go on.")) is SessionLost


@on("claude", "codex", wide("acp"))
def test_a_refusal_in_a_new_session_is_a_plain_failure(bench):
    error = failure(bench, "!!fail 400 No such parameter")
    assert type(error) is Failure and "refused" in error.cause and "No such param" in error.detail


@with_each("remains", b"\0garbage\n", b"")
def test_a_ruined_transcript_loses_the_session(bench, remains):
    bench.run("Remember the heron.")
    (transcript,) = bench.user.glob(f".c*/**/*{bench.progress.session}.jsonl")
    transcript.write_bytes(remains)
    assert type(failure(bench, "!!recall")) is SessionLost


@on("claude", "codex", wide("acp"))
def test_a_prompt_that_does_not_fit_a_new_session_is_too_long(bench, api):
    api.refuse = too_long
    assert type(failure(bench, "Hello")) is TooLong
    assert not bench.progress.worked and not bench.progress.said


@on("codex")
def test_a_prompt_that_codex_will_not_take_is_too_long(bench):
    assert type(failure(bench, "x" * 1_100_000)) is TooLong


def full_until_compacted(then=None):
    def refuse(request):
        if request.compacts:
            return None
        return then if request.mentions(SUMMARY) else too_long(request)

    return refuse


@on("claude", wide("codex"), wide("acp"))
def test_a_full_context_is_compacted_and_the_summary_is_not_the_answer(bench, api):
    bench.run("One")
    bench.run("Two")
    session = bench.progress.session
    api.refuse = full_until_compacted()
    assert bench.run("!!say Three").text == "Three" and bench.progress.session == session


@with_each("trouble", "limit", "outage")
def test_a_session_goes_on_after_a_compaction_and_a_failure(bench, api, trouble):
    bench.subscribe()
    bench.run("One")
    session = bench.progress.session
    limit = usage_limit("codex" if bench.name == "codex" else "five_hour")
    api.refuse = full_until_compacted(then=limit if trouble == "limit" else (500, "down", {}))
    assert not isinstance(failure(bench, "Two"), SessionLost | TooLong)
    assert not bench.progress.worked
    api.refuse = lambda request: None
    assert bench.run("!!say Three").text == "Three" and bench.progress.session == session
    # The ACP agent may ask for the session's title last, in a request without tools.
    assert [request for request in api.requests if request.tools][-1].mentions(SUMMARY)


@on("claude")
def test_a_rewind_to_a_message_that_is_gone_is_given_up(bench):
    bench.run("Remember the heron.")
    failure(bench, "!!fail 500")
    bench.progress.bookmarks["last"] = "5e0c1f0a-0000-4000-8000-000000000000"
    assert "heron" in bench.run("!!recall").text


@pytest.mark.parametrize(
    ("bench", "kind", "model_only"),
    [
        ("claude", "five_hour", False),
        wide("claude", "seven_day", False),
        ("claude", "seven_day_opus", True),
        wide("claude", "seven_day_sonnet", True),
        ("codex", "codex", False),
        ("codex", "codex_spark", True),
    ],
    indirect=["bench"],
)
def test_a_usage_limit_says_whom_it_concerns_and_until_when(bench, api, kind, model_only):
    bench.subscribe()
    resets = int(time.time()) + 7200
    api.refuse = lambda request: usage_limit(kind, resets)
    error = failure(bench, "Hello")
    assert (type(error), error.model_only, error.until) == (Unavailable, model_only, resets)


@pytest.mark.wide
@on("acp")
def test_an_acp_agents_limit_holds_only_its_model(bench):
    bench.subscribe()
    assert failure(bench, "!!limit seven_day_opus").model_only
    assert not bench.progress.worked and not bench.progress.said


@on("claude")
@pytest.mark.parametrize(
    ("then", "budget", "cause"),
    [("!!fail 500", None, "busy or down"), wide("!!fail 429", None, "busy"), ("", 0.001, "budget")],
)
def test_paid_overage_is_not_a_usage_limit(bench, then, budget, cause):
    bench.subscribe()
    headers = usage_limit("five_hour").headers
    headers["anthropic-ratelimit-unified-overage-status"] = "allowed"
    lines = [f"!!header {name} {value}" for name, value in headers.items()]
    error = failure(bench, *lines, tool("Glob", pattern="*"), then, budget=budget)
    assert type(error) is Failure and cause in error.cause


@on("claude")
def test_a_later_budget_stop_on_paid_overage_is_not_a_usage_limit(bench):
    bench.subscribe()
    headers = usage_limit("five_hour").headers
    headers["anthropic-ratelimit-unified-overage-status"] = "allowed"
    lines = [f"!!header {name} {value}" for name, value in headers.items()]
    # The budget outlasts the first call: a stop within it comes before the limit is reported.
    error = failure(bench, *lines, *[tool("Glob", pattern="*")] * 6, budget=0.014)
    assert type(error) is Failure and "budget" in error.cause


@on("codex")
def test_a_spent_window_does_not_prolong_a_brief_rate_limit(bench):
    resets = time.time() + 86400
    lines = [f"!!header {k} {v}" for k, v in usage_limit("codex", resets).headers.items()]
    assert failure(bench, *lines, tool("git_log"), "!!fail 429").until < resets - 3600


@pytest.mark.parametrize(("status", "advice"), [(500, "Wait"), (402, "balance")])
def test_the_advice_fits_the_cause(bench, status, advice):
    assert advice in failure(bench, f"!!fail {status}").advice


@on("claude", "codex", wide("acp"))
def test_an_unknown_model_points_to_the_setting(bench):
    assert "`model`" in failure(bench, "!!fail 404").advice
