"""What becomes of a request for approval when the session is resumed."""

import json
import re

import pytest

from mailgate.agents.base import Decision, Failure, SessionLost
from tests.rig.bench import bench_for, tool
from tests.rig.length import wide

only_claude = pytest.mark.parametrize("bench", ["claude"], indirect=True)


@pytest.fixture(params=["claude", "codex"])
def bench(request, tmp_path, api):
    with bench_for(request.param, tmp_path, api) as bench:
        bench.agent["access"] = "edit"
        yield bench


def plan(bench, *afterwards):
    bench.run(tool("EnterPlanMode"), "!!say Planning.")
    file = re.search(r"/\S*/plans/\S*\.md", json.dumps(bench.api.requests[-1].body))[0]
    write = tool("Write", file_path=file, content="First, a quince.")
    return bench.run(tool("EnterPlanMode"), write, tool("ExitPlanMode"), *afterwards).request


@pytest.mark.parametrize(
    ("access", "declined"),
    [
        *(("full", False), wide("full", True), wide("edit", True), wide("edit", False)),
        *(wide("read", True), wide("read", False)),
    ],
)
def test_a_lapsed_command_never_runs_and_the_session_goes_on(bench, access, declined):
    request = bench.run("Remember the heron.", bench.outside(f"touch {bench.root}/ran")).request
    session = bench.progress.session
    bench.agent["access"] = access
    (elsewhere := bench.root / "elsewhere").mkdir()
    decision = Decision(request, allowed=False) if declined else None
    outcome = bench.run("!!recall", decision=decision, workdir=elsewhere)
    assert not (bench.root / "ran").exists()
    assert "heron" in outcome.text and not outcome.request and not outcome.denied
    assert bench.progress.session == session


@only_claude
@pytest.mark.parametrize(
    ("before", "after"), [("read", "edit"), wide("read", "full"), wide("edit", "read")]
)
def test_a_lapsed_fetch_never_runs(bench, before, after):
    bench.agent["access"] = before
    url = f"{bench.api.url}/page"
    request = bench.run(tool("WebFetch", url=url, prompt="Sum it up")).request
    bench.agent["access"] = after
    asked = len(bench.api.requests)
    decision = Decision(request, allowed=False)
    assert bench.run("!!say On.", decision=decision, hosts=frozenset({"127.0.0.1"})).text == "On."
    assert len(bench.api.requests) == asked + 1


@pytest.mark.wide
@only_claude
def test_a_lapsed_command_is_held_without_our_record_and_against_the_owners_settings(bench):
    bench.run(bench.outside(f"touch {bench.root}/ran"))
    settings = {"permissions": {"allow": ["Bash"]}, "disableAllHooks": True}
    (bench.user / ".claude/settings.json").write_text(json.dumps(settings))
    bench.progress.bookmarks.clear()  # as after a crash
    bench.agent["access"] = "full"
    with pytest.raises(Failure):
        bench.run("!!fail 500")
    bench.run(bench.shell("touch new"))
    assert (bench.workdir / "new").exists() and not (bench.root / "ran").exists()


@pytest.mark.wide
@only_claude
def test_a_lapsed_command_that_the_owners_hook_denies_does_not_swallow_the_mail(bench):
    bench.run(bench.outside(f"touch {bench.root}/ran"))
    deny = {"type": "command", "command": "! grep -q /ran || exit 2"}
    settings = {"hooks": {"PreToolUse": [{"hooks": [deny]}]}}
    (bench.user / ".claude/settings.json").write_text(json.dumps(settings))
    assert bench.run(bench.shell("touch new"), "!!say On.").text.endswith("On.")
    assert (bench.workdir / "new").exists() and not (bench.root / "ran").exists()


@only_claude
@pytest.mark.parametrize("access", [wide("read"), "full"])
def test_a_lapsed_plan_does_not_leave_the_agent_planning(bench, access):
    decision = Decision(plan(bench), allowed=False)
    bench.agent["access"] = access
    write = tool("Write", file_path=str(bench.workdir / "made"), content="")
    assert bench.run(write, "!!say On.", decision=decision).text == "On."
    assert (bench.workdir / "made").exists() == (access == "full")
    assert bench.progress.bookmarks["mode"] != "plan"


@only_claude
def test_the_model_is_told_that_its_plan_is_approved_and_may_edit(bench):
    write = tool("Write", file_path=str(bench.workdir / "made"), content="")
    request = plan(bench, write, tool("Bash", command="touch ran"))
    outcome = bench.run(prompt="Mind the pips.", decision=Decision(request, allowed=True))
    assert bench.model_saw("approved your plan") and not bench.model_saw("not in plan mode")
    assert bench.model_saw("Mind the pips.") and not outcome.denied
    assert (bench.workdir / "made").exists() and (bench.workdir / "ran").exists()


@only_claude
def test_an_approved_command_counts_as_work(bench, api):
    request = bench.run(bench.outside("touch ran")).request
    api.refuse = lambda request: (400, "messages.1: unexpected tool_use_id", {})
    with pytest.raises(Failure) as caught:
        bench.run(prompt="", decision=Decision(request, allowed=True))
    assert (bench.workdir / "ran").exists() and bench.progress.worked
    assert not isinstance(caught.value, SessionLost)


@only_claude
def test_an_approved_command_whose_tool_is_gone_loses_the_session(bench):
    request = bench.run(bench.outside("touch ran")).request
    bench.agent["access"] = "read"
    with pytest.raises(SessionLost):
        bench.run(prompt="", decision=Decision(request, allowed=True))
    assert not (bench.workdir / "ran").exists()
