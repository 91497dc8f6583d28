"""The whole loop in Chromium, with the real `claude` on the scripted model."""

import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.live.test_review import flowed
from tests.live.test_terminals import WAIT, Follower
from tests.rig.codex import configure_codex
from tests.rig.gateway import attached, fetching, repository, tool, until
from tests.rig.parts import API_KEY, claude, codex
from tests.rig.terminal import Terminal

PRICING = Path(__file__).with_name("pricing.html").read_text()


class Model(Follower):
    """Plays `plan` for the next batch, so that comments can read as a person's would."""

    plan = ""

    def next_step(self, request, latest):
        if self.plan:
            step = re.match(r"!!tool .*\n|(?s:.*)", self.plan)[0]
            self.plan = self.plan.removeprefix(step)
            return step
        return super().next_step(request, latest) if self.rearms else None


@pytest.fixture
def api():
    with Model() as server:
        yield server


def test_a_review_begins_in_the_browser_and_ends_by_mail(gateway, work, api, preview):
    gateway.configure(agents={"coder": {"access": "edit"}})  # and no gateway runs
    file = repository(work / "app", pricing_html=PRICING) / "pricing.html"
    page = preview.open(file).page
    preview.comment("section:last-child button", "Make this one stand out.")
    preview.select("#lead", "whenever you like")
    preview.write("Shorter.")
    page.get_by_role("button", name="Suggest text").last.click()
    page.keyboard.insert_text("any time")
    preview.comment("svg", "Add the months.")
    api.plan = tool("Read", file_path=str(file))
    for old, new in (
        ("whenever you like", "any time"),
        ("of projects.</p><button>", 'of projects.</p><button style="background: #c2410c">'),
    ):
        api.plan += tool("Edit", file_path=str(file), old_string=old, new_string=new)
    api.plan += "!!say #1 done: It is orange now.\\n#2 done: Replaced.\\n#3 skipped: Which months?"
    preview.send()
    preview.expect_state("stand out", "resolved")
    preview.expect_state("Shorter.", "resolved", "orphaned")
    preview.expect_state("Which months?", "dismissed")
    expect(preview.frame.locator("#lead")).to_contain_text("Cancel any time.")
    prompt = next(t for r in api.requests for t in r.user_texts if "comments, numbered" in t)
    button = "body > div:nth-of-type(1) > section:nth-of-type(2) > button:nth-of-type(1)"
    assert f"#1 on {file} (line 16)\n> [button: Choose] at {button}\n" in prompt
    assert (
        "(line 13)\n> whenever you like\n  Shorter.\n  \n  Replace it with:\n  any time" in prompt
    )
    assert f"#3 on {file} (line 19)\n> [svg] at body > svg:nth-of-type(1)" in prompt
    if picture := os.environ.get("PREVIEW_SCREENSHOT"):  # the manual's
        preview.comment("h1", "Name the product here.")
        expect(preview.frame.get_by_role("button", name="D1")).to_be_visible()
        page.screenshot(path=picture)
        preview.button("Discard").click()
    preview.button("Changes").click()
    expect(page.locator("#diff .added").first).to_contain_text("Cancel any time.")
    page.keyboard.press("Escape")

    (outcome,) = until(lambda: [m for m in gateway.inbox() if "pricing.html" in m["Subject"]])
    assert attached(outcome)["pricing.html"].replace(b"\r", b"") == file.read_bytes()
    under = {"Which months": "!!say #3 done: January to June."}
    gateway.replies(gateway.submit(flowed(gateway, outcome, "", under)))
    preview.expect_state("January to June", "resolved")
    expect(preview.card("January to June")).to_contain_text("Round 2")


@pytest.mark.wide
def test_a_request_is_answered_and_a_failed_turn_is_tried_again(gateway, work, api, preview):
    gateway.start()
    (file := work / "plan.md").write_text("# Plan\n")
    preview.open(file, "--as", "opus").comment("h1", fetching("https://localhost:9/"))
    preview.send()
    preview.expect_status("opus waits for your answer")
    expect(preview.page).to_have_title("opus waits for your answer · plan.md")
    expect(preview.page.locator(".badge")).to_have_text("in progress")
    expect(preview.page.locator(".request pre").first).to_have_text("https://localhost:9/")
    expect(preview.page.locator(".request")).to_contain_text("Always approves this host for")
    preview.button("No").click()
    preview.expect_status("opus is ready")
    assert gateway.sql("SELECT state FROM approvals") == [("denied",)]

    preview.comment("h1", "!!fail 400")
    preview.send()
    preview.expect_status("The turn of opus has failed")
    expect(preview.page.locator("#status p")).to_contain_text("400")
    api.plan = "!!say #2 done: At last."
    preview.button("Try again").click()
    preview.expect_state("opus At last.", "resolved")


@pytest.mark.wide
def test_a_live_claude_is_woken_by_a_batch(gateway, work, api, preview):
    api.rearms = True
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [API_KEY[-20:]]},
        "projects": {str(work): {"hasTrustDialogAccepted": True}},
    }
    (gateway.user / ".claude/.claude.json").write_text(json.dumps(state))
    allowed = {"permissions": {"allow": ["Bash(mailgate next *)", "Bash(mailgate done *)"]}}
    (gateway.user / ".claude/settings.json").write_text(json.dumps(allowed))
    (file := work / "pricing.html").write_text(PRICING)
    preview.open(file, "--as", "desk").expect_status("Nobody is listening as desk")
    listen = "Listen.\n" + tool("Bash", command=WAIT, run_in_background=True)
    with Terminal([claude(), "--permission-mode=manual", listen], gateway.env, work) as terminal:
        preview.expect_status("desk is listening")
        terminal.type("A typed line")
        terminal.expect("echo: A typed line")
        api.plan = tool("Bash", command="touch made") + "!!say It is made."
        terminal.type("Make a file")
        preview.expect_status("desk is asking you in its terminal")
        until(lambda: terminal.press("\r") or (work / "made").exists())
        terminal.expect("It is made.")
        preview.expect_status("desk is listening")
        preview.comment("h1", "louder")
        preview.send()
        preview.expect_state("It's LOUDER", "resolved")


@pytest.mark.wide
def test_a_request_is_approved_and_a_question_answered(gateway, work, api, preview):
    gateway.configure(agents={"coder": {"access": "edit"}}).start()
    file = repository(work / "app", plan_md="# Plan\n") / "plan.md"
    page = preview.open(file, "--as", "coder").page
    preview.comment("h1", fetching("https://localhost:9/"))
    preview.send()
    preview.button("Yes").click()
    preview.expect_status("coder is ready")
    assert gateway.sql("SELECT state FROM approvals") == [("approved",)]

    options = [{"label": name, "description": f"Use {name}"} for name in ("SQLite", "Postgres")]
    question = {"question": "Which?", "header": "Store", "multiSelect": False, "options": options}
    api.plan = tool("AskUserQuestion", questions=[question]) * 2 + "!!say #2 done: Chosen."
    preview.comment("h1", "Choose a store.")
    preview.send()
    page.locator(".request footer button").nth(1).click()
    until(lambda: any('"Which?"="Postgres"' in each.entries[-1].text for each in api.requests))
    until(lambda: len(gateway.sql("SELECT id FROM approvals")) == 3)
    page.reload()  # or the first question's card might still show
    page.get_by_label("Your answer").fill("Flat files")
    preview.button("Send the answer").click()
    preview.expect_state("Chosen.", "resolved")
    assert any("Flat files" in request.entries[-1].text for request in api.requests)


@pytest.mark.wide
def test_a_live_codex_is_woken_by_a_batch(gateway, work, api, preview):
    api.rearms = True
    trusted = {str(work): {"trust_level": "trusted"}}
    env = gateway.env | configure_codex(gateway.env, api.url, model="scripted", projects=trusted)
    (gateway.user / ".profile").write_text(f"PATH={env['PATH']}\n")  # Codex uses a login shell
    gateway.run("skill", "install", "--codex")
    (file := work / "pricing.html").write_text(PRICING)
    preview.open(file, "--as", "desk")
    listen = "Listen.\n" + tool("exec_command", cmd="mailgate next --as desk")
    with Terminal([codex(), "--no-daemon", listen], env, work) as terminal:
        terminal.expect("result: ")
        preview.expect_status("desk is listening")
        preview.comment("h1", "louder")
        preview.send()
        preview.expect_state("It's LOUDER", "resolved")
