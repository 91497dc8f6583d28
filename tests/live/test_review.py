"""Review by reply, answered as mail clients answer."""

import re
import textwrap
from html import escape

import pytest

from mailgate.review.report import reports_in
from tests.live.conftest import Session, report
from tests.reading.mails import FIELDS
from tests.rig.gateway import CAT, attached, git, kind, repository, shell, text, tool, until
from tests.rig.length import wide
from tests.rig.quoting import QUOTE, typed_into

ATTRIBUTION = "On Thu, Dec 31, 2026 at 9:14 AM desk <desk@mailgate.internal> wrote:"
TOPICS = "apple birch cedar daisy elder fern gorse hazel iris juniper kelp larch maple nettle oak"
STEPS = {
    topic: f"The {topic} step takes whatever the step before it has left in the queue, checks "
    f"it against the totals of the day, and hands it on as {topic}-{number}."
    for number, topic in enumerate(TOPICS.split())
}
PLAN = "# Plan\n\n" + "\n\n".join(STEPS.values()) + "\n"


def rewrapped(gateway, mail, above, under):
    """The plain part quoted whole at 60 columns, with words under the lines that match."""
    lines, left = [above, "", ATTRIBUTION], dict(under)
    for line in text(mail).splitlines():
        lines += [f"> {piece}" for piece in textwrap.wrap(line, 60) or [""]]
        if key := next((key for key in left if re.search(key, line)), None):
            lines += ["", left.pop(key), ""]
    assert not left
    return gateway.compose(mail, "\n".join(lines))


def flowed(gateway, mail, above, under):
    """As Thunderbird sends it (RFC 3676): a line that goes on ends in a space."""
    lines, left = [above, "", ATTRIBUTION], dict(under)
    for line in text(mail).partition("\n-- \n")[0].splitlines():
        lines.append("> " + " \n> ".join(textwrap.wrap(line, 60, break_on_hyphens=False)))
        lines[-1] = lines[-1].rstrip()
        if key := next((key for key in left if re.search(key, line)), None):
            lines.append(left.pop(key))
    assert not left
    reply = gateway.compose(mail, "\n".join(lines))
    reply.set_param("format", "flowed")
    return reply


def html_only(gateway, mail, above, under):
    """As Apple Mail sends it: our HTML in a quote, which is broken where the reader types."""
    page = typed_into(mail.get_body(("html",)).get_content(), under)
    reply = gateway.compose(mail, "")
    opening = f"<div>{above}</div>{QUOTE}<div>{escape(ATTRIBUTION)}</div><br>"
    reply.set_content(f"<html><body>{opening}{page}</body></html>", "html")
    return reply


def unmarked(gateway, mail, above, under):
    """As Outlook sends it: our HTML below header fields, with nothing to set the words apart."""
    page = typed_into(mail.get_body(("html",)).get_content(), under)
    fields = escape(FIELDS).replace("\n", "<br>")
    page = page.replace(QUOTE, "").replace("</blockquote>", "")
    reply = gateway.compose(mail, "")
    reply.set_content(f"<div>{above}</div><hr><div>{fields}</div><br>{page}", "html")
    return reply


def invitation(gateway, path, count=1):
    def look():
        mails = [mail for mail in gateway.inbox() if path.name in mail["Subject"]]
        return [mail for mail in mails if "asks you to review" in text(mail)][count - 1 :]

    return until(look, "the invitation")[0]


def reviewing(gateway, path, document, name="desk"):
    path.write_text(document)
    assert gateway.run("review", path, "--as", name).returncode == 0
    return invitation(gateway, path)


def test_a_file_saved_by_notepad(gateway, work):
    (plan := work / "plan.md").write_text("# 計画\r\n", "utf-16")
    assert gateway.start().run("review", plan, "--as", "cat").returncode == 0
    assert "計画" in text(invitation(gateway, plan))


def line_of(path, words):
    return next(n for n, line in enumerate(path.read_text().split("\n"), 1) if words in line)


def outcomes(mail):
    found = re.findall(r"^\[#(\d+)\] (.*)", text(mail), re.M)
    return {int(number): state for number, state in found}


@pytest.mark.parametrize("client", [rewrapped, wide(flowed), html_only, wide(unmarked)])
def test_sixteen_comments_over_two_rounds(gateway, desk, work, client):
    plan = work / "plan.md"
    invited = reviewing(gateway.start(), plan, PLAN)
    assert attached(invited) == {"plan.md": PLAN.encode()}
    under = {f"The {topic} step": f"Why {topic}?" for topic in STEPS}
    reply = gateway.submit(client(gateway, invited, "Too long.", under))

    whole, *others = items = desk.next(30)
    assert [item["text"] for item in items] == ["Too long.", *under.values()]
    assert whole["anchor"]["kind"] == "file"
    first = dict(zip(STEPS, others, strict=True))
    for topic, item in first.items():
        anchor = item["anchor"]
        assert (anchor["file"], anchor["quote"]) == (str(plan), STEPS[topic])
        assert (anchor["state"], anchor["line"]) == ("attached", line_of(plan, topic))

    revised = PLAN.replace(STEPS["birch"] + "\n\n", "").replace(STEPS["cedar"] + "\n\n", "")
    plan.write_text(f"{revised}\n{STEPS['birch']}\n")
    reports = {topic: report(item, f"Explained {topic}.") for topic, item in first.items()}
    reports["birch"]["note"] = f"Moved to the end.\n\nIt still says: {STEPS['birch']}"
    reports["daisy"] = report(first["daisy"], "It is needed.", "skipped")
    assert set(desk.done(report(whole), *reports.values())) == {"accepted"}
    (outcome,) = gateway.replies(reply)
    states = outcomes(outcome)
    files = attached(outcome)
    assert f"-{STEPS['cedar']}".encode() in files.pop("desk-1.patch")
    assert len(states) == 16 and files == {"plan.md": plan.read_bytes()}
    assert states[first["birch"]["id"]] == f"resolved (line {line_of(plan, 'birch')})"
    assert states[first["cedar"]["id"]] == "resolved"
    assert states[first["daisy"]["id"]] == f"dismissed (line {line_of(plan, 'daisy')})"

    under = {"It still says": "Not there.", "It is needed": "By whom?", "Plan$": "Rename."}
    reply = gateway.submit(client(gateway, outcome, "", under))
    birch, daisy, title = items = desk.next(30)
    assert [(item["id"], item["generation"]) for item in items[:2]] == [
        (first["birch"]["id"], 2),
        (first["daisy"]["id"], 2),
    ]
    assert daisy["text"].startswith("Why daisy?") and daisy["text"].endswith("Reopened: By whom?")
    assert birch["anchor"]["line"] == line_of(plan, "birch")
    assert (title["text"], title["generation"], title["anchor"]["line"]) == ("Rename.", 1, 1)
    assert desk.done(reports["daisy"], *map(report, items)) == ["stale", *["accepted"] * 3]
    (last,) = gateway.replies(reply)
    assert list(outcomes(last)) == [item["id"] for item in items]
    assert [(mail["To"], mail["Cc"]) for mail in gateway.inbox()[1:]] == [(gateway.owner, None)] * 3


def test_no_word_is_lost_and_nobody_else_is_answered(gateway, desk, work):
    invited = reviewing(gateway.start(), work / "plan.md", PLAN)
    under = {"The birch step": "Why?\n\n> Never said\n\nWho said this?"}
    body = text(rewrapped(gateway, invited, "", under))
    body = body.replace("apple-0.", "apple-0. TYPED ABOVE").replace(
        "oak-14.", "oak-14. TYPED BELOW"
    )
    reply = gateway.compose(invited, body, cc=["customer@example.com"])
    with gateway.smtp() as smtp:
        smtp.send_message(reply, to_addrs=[gateway.address("desk")])
    why, who = desk.next(30)
    assert why["text"] == "Why?" and who["text"].startswith("Who said this?")
    assert (who["anchor"]["state"], who["anchor"]["quote"]) == ("orphaned", "Never said")
    assert "TYPED ABOVE" in who["text"] and "TYPED BELOW" in who["text"]

    # A report on part of a mail is not held back for ever.
    gateway.configure(live={"report_timeout": 0.1})
    desk.done(report(why))
    replies = {kind(mail): mail for mail in gateway.replies(reply, 2)}
    assert list(outcomes(replies["answer"])) == [why["id"]] and "notice" in replies
    assert {(mail["To"], mail["Cc"]) for mail in replies.values()} == {(gateway.owner, None)}

    gateway.configure(live={}).send(invited, "> # Plan\n\nRename.\n\n-- \nMe\nP.S. By Friday.")
    (item,) = desk.next(30)
    assert item["text"].startswith("Rename.") and "P.S. By Friday." in item["text"]

    # Outlook marks no quote, so what is typed into it stands among our own lines.
    fields = "From: desk <desk@mailgate.internal>\nSent: Thursday, December 31, 2026 9:14 AM\n"
    fields += f"To: {gateway.owner}\nSubject: Review: plan.md\n"
    history = text(invited).replace("kelp-10.", "kelp-10.\nDrop kelp.")
    gateway.send(invited, f"See below.\n\n{'_' * 32}\n{fields}\n{history}")
    assert [item["text"] for item in desk.next(30)] == ["See below.", "Drop kelp."]


def test_an_edit_agent_works_through_the_comments(gateway, work, api):
    gateway.configure(agents={"coder": {"access": "edit"}}).start()
    plan = repository(work / "app") / "plan.md"
    invited = reviewing(gateway, plan, PLAN, "coder")
    script = tool("Read", file_path=str(plan))
    script += tool("Edit", file_path=str(plan), old_string="# Plan", new_string="# Steps\n\nNew.")
    script += "!!say Renamed.\\n\\n#1 done: It is Steps now.\\n#2 skipped: It is needed."
    under = {"# Plan": script, "The birch step": "Drop it.", "The oak step": "And this?"}
    (outcome,) = gateway.replies(gateway.submit(rewrapped(gateway, invited, "", under)))
    assert f"#2 on {plan} (line 5)\n> {STEPS['birch']}" in api.requests[-1].user_texts[-1]
    states = outcomes(outcome)
    assert states[1].startswith("resolved") and text(outcome).startswith("Renamed.\n")
    assert (states[2], states[3]) == ("dismissed (line 7)", "not reported on (line 33)")
    assert attached(outcome)["plan.md"].startswith(b"# Steps")

    under = {r"coder:\S* It is needed": "!!say #2 done: Dropped."}
    (last,) = gateway.replies(gateway.submit(flowed(gateway, outcome, "", under)))
    assert outcomes(last) == {2: "resolved (line 7)"}


def test_outcomes_are_read_as_models_dress_them():
    rest, reports = reports_in(
        "All set.\n\n1. #1 done: One,\n   and more.\n**#2** — skipped: Two.\n`#3 done: Three.`\n"
        "  - #4: Done. See `a`.\n  - [#5] done\n#9 done: Not ours.",
        range(1, 7),
    )
    assert rest == "All set.\n\n#9 done: Not ours."
    assert list(reports.values()) == [
        *((True, "One,\n   and more."), (False, "Two."), (True, "Three.")),
        *((True, "See `a`."), (True, "")),
    ]


def test_a_review_keeps_the_files_project_and_a_greeting_is_no_comment(gateway, work, tmp_path):
    project = {"path": str(work), "writable": [str(tmp_path / "cache")], "worktree": True}
    gateway.configure(agents={"coder": {"access": "edit"}}, projects={"app": project}).start()
    invited = reviewing(gateway, work / "plan.md", PLAN, "coder")
    under = {"# Plan": tool("Write", file_path=f"{tmp_path}/cache/made", content="")}
    (outcome,) = gateway.replies(gateway.submit(rewrapped(gateway, invited, "Hi coder,", under)))
    assert len(outcomes(outcome)) == 1 and (tmp_path / "cache/made").exists()
    assert "made in place" in text(gateway.ask(outcome, "/merge"))


def test_review_serves_by_itself_and_a_second_call_rejoins_its_thread(gateway, desk, work):
    page = work / "shop.html"
    page.write_text('<h1>Prices</h1>\n<p id="free">Free for <b>one</b></p>\n<button>Buy</button>')
    gateway.start("review", page, "--as", "desk")
    first = invitation(gateway, page)
    assert "Free for one" in text(first) and attached(first) == {"shop.html": page.read_bytes()}
    page.write_text("<p>Sale</p>\n" + page.read_text())
    assert gateway.run("review", "shop.html", cwd=work).returncode == 0
    second = invitation(gateway, page, 2)
    assert second["In-Reply-To"].strip() == first["Message-ID"].strip() and "Sale" in text(second)

    gateway.submit(html_only(gateway, first, "", {"Free for": "Two.", "Buy": "Bigger."}))
    free, buy = (item["anchor"] for item in desk.next(30))
    assert (free["kind"], free["selector"], free["line"]) == ("element", "#free", 3)
    assert "button" in buy["selector"] and "Buy" in buy["label"]


def test_a_review_goes_through_a_provider(remote, tmp_path):
    invited = reviewing(remote.start(), tmp_path / "plan.md", PLAN)
    reply = remote.submit(flowed(remote, invited, "", {"The oak step": "No."}))
    desk = Session(remote, "desk", tmp_path)
    (item,) = desk.next(30)
    desk.done(report(item))
    assert outcomes(remote.replies(reply)[0]) == {item["id"]: "resolved (line 31)"}


def test_a_stopped_review_waits_for_retry(gateway, work):
    gateway.configure(agents={"slow": shell("grep -c '^#1 on' && sleep 600; true")}).start()
    invited = reviewing(gateway, work / "plan.md", PLAN, "slow")
    gateway.send(invited, "Too long.")
    gateway.wait_for_process("sleep 600")
    stopped = gateway.ask(invited, "/stop")
    gateway.configure(agents={"slow": CAT})
    later = gateway.ask(invited, "> # Plan\n\nRename.")
    assert list(outcomes(later)) == [2]
    assert list(outcomes(gateway.ask(stopped, "/retry"))) == [1]


def test_comments_on_a_diff_in_an_answer(gateway, tmp_path):
    project = repository(tmp_path / "app", a_py="x = 1\ny = 2\n").resolve()
    desk = Session(gateway, "desk", project)
    desk.next()
    mail = gateway.start().send("desk", "Raise y")
    (project / "a.py").write_text("x = 1\ny = 3\n")
    (tmp_path / "private").write_text("guess\n")
    diff = git(project, "diff") + "--- a/../private\n+++ b/../private\n@@ -0,0 +1 @@\n+guess\n"
    desk.done(report(desk.next(30)[0], f"Raised.\n\n```diff\n{diff}```"))
    under = {r"\+y = 3": "Make it 4.", r"\+guess": "What is this?"}
    reply = gateway.submit(rewrapped(gateway, gateway.replies(mail)[0], "Nearly.", under))
    whole, line, outside = items = desk.next(30)
    assert whole["anchor"] == {"kind": "file", "file": None, "state": "attached"}
    assert (line["anchor"]["file"], line["anchor"]["line"]) == (str(project / "a.py"), 2)
    assert (outside["anchor"]["file"], outside["anchor"]["state"]) == (None, "orphaned")
    desk.done(*map(report, items))
    assert outcomes(gateway.replies(reply)[0])[line["id"]] == "resolved in a.py (line 2)"


@pytest.mark.parametrize(
    ("data", "why"),
    [(None, "No such file"), (b"\x89PNG\0", "not text"), (b"x" * 2**21, "too large")],
    ids=["missing", "binary", "large"],
)
def test_what_cannot_be_reviewed_is_refused(gateway, work, data, why):
    if data:
        (work / "file").write_bytes(data)
    result = gateway.run("review", work / "file")
    assert result.returncode == 1 and why in result.stderr


def test_words_below_the_whole_quote_are_about_the_whole_file(gateway, desk, work):
    mail = reviewing(gateway.start(), work / "plan.md", PLAN)
    for words in ("Too long.", "Thanks, ship it."):  # under the invitation, then under an answer
        quote = "".join(f"> {line}\n" for line in text(mail).splitlines())
        reply = gateway.send(mail, f"{ATTRIBUTION}\n{quote}\n{words}")
        (item,) = desk.next(30)
        anchor = item["anchor"]
        assert (item["text"], anchor["kind"], anchor["state"]) == (words, "file", "attached")
        desk.done(report(item))
        (mail,) = gateway.replies(reply)


def test_a_mistyped_agent_is_refused_and_a_reading_one_is_pointed_out(gateway, work):
    (plan := work / "plan.md").write_text(PLAN)
    gateway.configure(agents={"reader": {"access": "read"}}).start()
    typo = gateway.run("review", plan, "--as", "opsu")
    assert typo.returncode == 2 and "Did you mean opus?" in typo.stderr
    assert "opsu@" not in text(gateway.ask("help", ""))
    reading = gateway.run("review", plan, "--as", "reader")
    assert reading.returncode == 0 and "cannot revise the file" in reading.stderr


def test_outside_a_project_an_agent_gets_the_file_and_nothing_beside_it(gateway, api):
    (documents := gateway.user / "Documents").mkdir()
    (documents / "taxes.txt").write_text("private figures\n")
    gateway.configure(agents={"coder": {"access": "edit"}}).start()
    invited = reviewing(gateway, plan := documents / "plan.md", PLAN, "coder")
    plan.write_text(edited := PLAN.replace("# Plan", "# The plan"))
    script = f"cat taxes.txt {documents}/taxes.txt; sed -i s/oak/ash/g plan.md"
    calls = tool("Read", file_path=str(documents / "taxes.txt")) + tool("Bash", command=script)
    answer = gateway.ask(invited, calls)
    assert not any(request.mentions("private figures") for request in api.requests)
    assert plan.read_text() == edited.replace("oak", "ash") and "The ash step" in text(answer)
    gateway.ask(answer, "/undo")
    assert plan.read_text() == edited
