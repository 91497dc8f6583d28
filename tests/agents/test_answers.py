"""The whole answer comes back from every back end, however the model splits it up."""

import asyncio
import json

import pytest

from mailgate.agents.base import Failure
from mailgate.agents.driver import run_turn
from tests.rig.bench import bench_for, tool
from tests.rig.codex import configure_codex
from tests.rig.length import wide


def on(*names):
    return pytest.mark.parametrize("bench", names, indirect=True)


@pytest.fixture(params=["claude", "codex", wide("acp")])  # the ACP agent is slow to start
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        yield bench


def test_a_report_survives_tool_calls_and_a_closing_line(bench):
    outcome = bench.run(
        "!!think Private thoughts.",
        "!!repeat 3000 A line of the report.\\n",
        bench.shell("seq 100000"),
        "!!say A postscript",
        bench.shell("true"),
        "!!say done.",
    )
    assert outcome.text == "A line of the report.\n" * 3000 + "\nA postscript\n\ndone."


@on("claude", wide("acp"))
def test_pieces_cut_at_the_output_limit_join_mid_word(bench):
    pieces = ("!!say The fir", "!!cut", "!!think More.", "!!say st half and ", "!!cut")
    outcome = bench.run("!!say Before", bench.shell("true"), *pieces, "!!say the second.")
    assert outcome.text == "Before\n\nThe first half and the second."
    assert not outcome.notes


@on("claude", wide("codex"), wide("acp"))
def test_a_report_survives_a_compaction_later_in_the_turn(bench, api):
    bench.run("Hello")
    outcome = bench.run("!!tokens 990000", "!!say The report.", bench.shell("true"))
    assert any(request.compacts for request in api.requests)
    assert outcome.text.startswith("The report.\n\n")


@on("claude", "codex", wide("acp"))
def test_an_answer_that_never_fits_is_kept_as_far_as_it_got(bench):
    outcome = bench.run(*["!!say and on ", "!!cut"] * 8)
    assert outcome.text.startswith("and on") and "Error" not in outcome.text
    assert "cut off" in outcome.notes[0]


@on("claude", wide("acp"))
def test_a_stop_hook_does_not_replace_the_report(bench):
    bench.agent["access"] = "full"  # below that, hooks are shut out
    once = {"type": "command", "command": "test -e once || { touch once; echo Lint >&2; exit 2; }"}
    settings = {"hooks": {"Stop": [{"hooks": [once]}]}}
    (bench.user / ".claude/settings.json").write_text(json.dumps(settings))
    assert bench.run("!!say The report.", "!!end", "!!say Linted.").text == "The report.\n\nLinted."


@on("claude", wide("acp"))
def test_a_subagents_words_are_not_the_answer(bench):
    script = "\n".join(("!!say Aside.", bench.shell("touch made"), "!!say To my caller."))
    agent = tool("Agent", description="Look", prompt=script, run_in_background=False)
    assert bench.run("!!say First.", agent, "!!say Last.").text == "First.\n\nLast."
    assert (bench.workdir / "made").exists()


@on("claude", "codex")
def test_all_that_was_said_comes_with_a_request(bench):
    bench.agent["access"] = "edit"
    outcome = bench.run(
        "!!say The report.",
        tool("git_log") if bench.name == "codex" else tool("Glob", pattern="*"),
        "!!phase commentary Now I must push.",
        bench.outside("git push"),
    )
    assert outcome.request and outcome.text == "The report.\n\nNow I must push."


@on("codex")
def test_codex_mails_its_answer_without_its_commentary(bench):
    features = {"send_message_to_user_async": True}
    configure_codex(bench.environment, bench.api.url, features=features)
    outcome = bench.run(
        "!!phase partial_answer Part one.",
        tool("send_message_to_user_async", message="Part two."),
        "!!phase commentary Let me look.",
        bench.shell("true"),
        "!!phase commentary Nearly there.",
        "!!phase final_answer Part three.",
    )
    assert outcome.text == "Part one.\n\nPart two.\n\nPart three."


def test_what_was_said_outlives_a_failure(bench):
    with pytest.raises(Failure):
        bench.run("!!say The report.", bench.shell("true"), "!!fail 500")
    assert bench.progress.said == "The report." and bench.progress.worked


@on("claude", "codex", wide("acp"), "command")
def test_what_was_said_outlives_a_stop(bench):
    spec = bench.turn("!!say The report.", bench.shell("echo The report.; touch begun; sleep 600"))

    async def stop():
        task = asyncio.create_task(run_turn(spec))
        async with asyncio.timeout(60):
            while not (spec.progress.said and (bench.workdir / "begun").exists()):
                await asyncio.sleep(0.02)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(stop())
    assert spec.progress.said.strip() == "The report." and spec.progress.worked


def test_no_tool_promises_work_after_the_turn(bench):
    bench.agent["access"] = "full"
    bench.run("Hello")
    offered = json.dumps([[r.tools, r.body.get("messages")] for r in bench.api.requests])
    later = ("Workflow", "ScheduleWakeup", "CronCreate", "Monitor", "ReportFindings", "create_goal")
    # A tool that is loaded on demand is named on a line of its own.
    assert not [name for name in later if f'"{name}"' in offered or f"\\n{name}\\n" in offered]
    assert not bench.model_saw('"run_in_background": {')
