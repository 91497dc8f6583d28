"""What is particular to ACP agents. The rest is in test_contract.py."""

import sys

import pytest

from mailgate.agents.acp import backend as acp
from mailgate.agents.base import Failure, SessionLost
from mailgate.config.settings import Agent
from tests.rig import scripted_acp
from tests.rig.bench import bench_for, tool, working_in


@pytest.fixture
def bench(tmp_path, api):
    with bench_for("acp", tmp_path, api) as bench:
        yield bench


@pytest.fixture
def scripted(bench):
    bench.agent["command"] = [sys.executable, scripted_acp.__file__]
    return bench


@pytest.mark.parametrize("access", ["read", "edit"])
def test_levels_below_full_are_refused(bench, access):
    objection = acp.objection(Agent(backend="acp", command=["agent", "acp"], access=access))
    assert f'cannot enforce access = "{access}"' in objection and 'access = "full"' in objection
    bench.agent["access"] = access
    with pytest.raises(Failure, match="cannot enforce"):
        bench.run("Hello")
    assert not bench.api.requests


def test_the_model_is_chosen(bench):
    bench.agent["model"] = "haiku"
    outcome = bench.run(tool("Bash", command="touch made"), "!!say Done.")
    assert outcome.text == "Done." and (bench.workdir / "made").exists()
    assert all("haiku" in r.body["model"] for r in bench.api.requests if r.tools)


def test_a_model_that_cannot_be_chosen_runs_nothing(scripted):
    scripted.agent["model"] = "unheard-of"
    with pytest.raises(Failure, match="unheard-of"):
        scripted.run("Hello")
    assert not scripted.progress.heard


def test_replayed_history_is_no_part_of_the_answer(scripted):
    assert scripted.run("Hello", session="one").text == "The question was cancelled"


def test_an_agent_that_cannot_fork_leaves_the_session_alone(scripted):
    with pytest.raises(SessionLost):
        scripted.run("Hello", session="one", fork=True)


def test_an_answer_that_was_cut_off_says_so(scripted):
    assert "cut off" in scripted.run("max_tokens").notes[0]


@pytest.mark.parametrize(("fault", "cause"), [("flood", "grew past"), ("die", "ended before")])
def test_a_fault_ends_the_turn(scripted, fault, cause):
    with pytest.raises(Failure, match=cause):
        scripted.run(fault)
    assert not working_in(scripted.root)
