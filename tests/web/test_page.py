"""The page in Chromium, with the test as the live session."""

import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.live.conftest import report
from tests.rig.gateway import attached, text, until
from tests.web.test_loop import PRICING

DOT = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><circle r="9"/></svg>'
PLAN = """# Plan

Ship the **importer** first, then ship the rest, and then ship the docs.

| Step | Days |
|---|---|
| Import | 3 |

```python
def run(): ...
```

![A dot](img/dot.svg)
""" + "".join(f"\nParagraph number {n}.\n" for n in range(60))


@pytest.fixture
def plan(work):
    (work / "img").mkdir()
    (work / "img/dot.svg").write_text(DOT)
    (work / "plan.md").write_text(PLAN)
    return work / "plan.md"


def test_markdown_from_a_draft_to_a_reopened_comment(gateway, desk, plan, preview):
    page, frame = preview.open(plan, "--as", "desk").page, preview.frame
    expect(frame.locator("pre .k")).to_have_text("def")
    expect(frame.locator("img")).to_have_js_property("naturalWidth", 9)
    preview.select("p:has(strong)", "ship")
    preview.write("<b>Which</b> docs?")
    preview.comment("td >> text=Import", "Too long.")
    preview.comment("text=Paragraph number 50.", "Half")
    scrolled = frame.locator("body").evaluate("() => scrollY")
    plan.write_text(PLAN.replace("# Plan", "# Steps").replace("number 50", "fifty"))
    expect(frame.locator("h1")).to_have_text("Steps")
    assert frame.locator("body").evaluate("() => scrollY") == scrolled > 0
    page.keyboard.type(" typed.")
    page.reload()
    expect(page.locator("#drafts textarea:visible").last).to_have_value("Half typed.")
    preview.send()
    preview.expect_state("<b>Which</b> docs?", "requested")
    preview.expect_state("Half typed.", "requested", "orphaned")

    words, row, gone = desk.next()
    assert (words["text"], words["anchor"]["quote"]) == ("<b>Which</b> docs?", "ship")
    assert words["anchor"]["suffix"].startswith(" the docs")
    assert (row["anchor"]["quote"], row["anchor"]["line"]) == ("| Import | 3 |", 7)
    assert (gone["text"], gone["anchor"]["state"]) == ("Half typed.", "orphaned")
    preview.expect_state("Too long.", "in progress")
    desk.done(report(words), report(row, "<i>No</i>.", "skipped"), report(gone))
    preview.expect_state("<i>No</i>.", "dismissed")
    preview.card("Too long.").get_by_role("button", name="Answer").click()
    preview.write("Two days.")
    page.keyboard.press("Control+Enter")
    (again,) = desk.next(30)
    assert (again["id"], again["generation"]) == (row["id"], 2) and "Two days." in again["text"]

    preview.button("Share").click()
    with page.expect_download() as download:
        preview.button("Download").click()
    copy = download.value.path().read_bytes()
    assert b'src="data:image/svg+xml;base64,' in copy and b"Too long" not in copy
    preview.button("Mail it to me").click()
    (mail,) = until(lambda: [m for m in gateway.inbox() if "plan.html" in attached(m)])
    assert attached(mail)["plan.html"].replace(b"\r", b"") == copy and "long" not in text(mail)


def test_an_element_is_followed_or_orphaned_and_never_taken_for_its_like(desk, work, preview):
    (file := work / "pricing.html").write_text(PRICING)
    page, frame = preview.open(file, "--as", "desk").page, preview.frame
    preview.comment("section:first-child button", "On Solo")
    preview.comment("section:last-child button", "On Team")
    expect(frame.locator("#chosen")).to_be_empty()
    preview.button("Use").click()
    expect(frame.get_by_role("button", name="D1")).to_have_count(0)
    frame.locator("section:first-child button").click()
    preview.button("Comment").click()
    expect(frame.get_by_role("button", name="D1")).to_have_count(1)
    preview.comment("text=You chose Solo.", "On a script's words")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    preview.write("By keyboard")
    preview.send()
    preview.expect_state("On Solo", "requested")
    file.write_text("\n".join(line for line in PRICING.split("\n") if "<h2>Solo" not in line))
    preview.expect_state("On Solo", "requested", "orphaned")
    solo, team, scripted, chart = (item["anchor"] for item in desk.next())
    assert solo["state"] == "orphaned" and chart["label"] == "svg"
    assert (team["line"], team["label"]) == (15, "button: Choose")
    assert (scripted["selector"], scripted["quote"]) == ("#chosen", "You chose Solo.")
    preview.expect_state("On Team", "in progress")


@pytest.mark.wide
def test_no_draft_is_lost_with_the_file_or_the_connection(gateway, desk, plan, preview):
    page = preview.open(plan, "--as", "desk").page
    troubles = page.locator("#troubles")
    assert gateway.run("preview", plan, "--no-open").stdout.startswith(f"{preview.url}\n")
    preview.comment("h1", "Kept")
    plan.unlink()
    expect(troubles).to_contain_text("plan.md has been deleted")
    for data, cause in ((b"\0", "is not text"), (b"x" * (2**20 + 1), "is too large")):
        plan.write_bytes(data)
        expect(troubles).to_contain_text(cause)
        assert cause in gateway.run("preview", plan, "--no-open").stderr
    plan.write_text(PLAN)
    expect(troubles).to_be_empty()
    preview.stop()
    expect(troubles).to_contain_text("The connection is lost")
    page.keyboard.type(" offline")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = gateway.run("preview", plan, "--port", taken.getsockname()[1])
    assert busy.returncode == 1 and "another program uses it" in busy.stderr
    preview.start(plan)
    expect(troubles).to_contain_text("This address is out of date")
    page.goto(preview.url)
    expect(troubles).to_be_empty()
    preview.send()
    assert [(i["text"], i["anchor"]["line"]) for i in desk.next()] == [("Kept offline", 1)]


@pytest.mark.wide
def test_a_long_document_keeps_its_place_and_no_link_loses_it(desk, plan, preview):
    links = "[Down](#the-end) [Away](http://127.0.0.1:9/a) [Beside](other.md)\n\n"
    long = "".join(f"Part {n}. {'Some words. ' * (n % 70)}\n\n" for n in range(500))
    plan.write_text(source := f"{links}{long}## The end\n\n{long}")
    page, frame = preview.open(plan, "--as", "desk").page, preview.frame
    preview.button("Use").click()
    frame.get_by_text("Away").click()
    expect(page.locator("#link a")).to_have_attribute("href", "http://127.0.0.1:9/a")
    frame.get_by_text("Beside").click()
    expect(page.locator("#link")).to_contain_text("other.md")
    frame.get_by_text("Down").click()
    expect(frame.locator("h2")).to_be_in_viewport()
    plan.write_text(source.replace("The end", "The middle"))
    expect(frame.locator("#the-middle")).to_be_in_viewport()
    expect(page.locator("iframe")).to_be_focused()
    frame.locator("body").evaluate("() => { location = 'other.md' }")
    preview.button("Go back").click()
    expect(frame.locator("#the-middle")).to_be_in_viewport()


def status_of(preview, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(preview.url).netloc)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path, "{}" if method == "POST" else None, headers)
    with connection.getresponse() as response:
        return response.status


def test_the_page_reaches_only_its_own_assets(gateway, desk, work, preview):
    (site := work / "site").mkdir()
    for name in ("site/a b.svg", "site/bg.svg", "site/unnamed.svg", "site/.dot.svg", "out.svg"):
        (work / name).write_text(DOT)
    (site / "link.svg").symlink_to(work / "out.svg")
    (site / "notes.txt").write_text("private")
    (site / "style.css").write_text("body { background: url(bg.svg) }")
    (site / "main.js").write_text('import "./part.js";')
    (site / "part.js").write_text('document.querySelector("h1").append(" ran");')
    refused = [".dot.svg", "link.svg", "notes.txt", "../out.svg", "%2e%2e/out.svg"]
    (file := site / "page.html").write_text(
        '<link rel=stylesheet href=style.css><script type=module src="main.js"></script><h1>It</h1>'
        + "".join(f'<img src="{name}">' for name in ["a%20b.svg", *refused])
    )
    page, frame = preview.open(file, "--as", "desk").page, preview.frame
    expect(frame.locator("h1")).to_have_text("It ran")
    base = page.locator("iframe").get_attribute("src").removesuffix("page.html")
    assert [status_of(preview, base + name) for name in ("a%20b.svg", "bg.svg")] == [200, 200]
    assert {status_of(preview, base + name) for name in ("unnamed.svg", *refused)} == {404}
    assert status_of(preview, "/page/wrong/page.html") == 404

    origin, token = preview.url.split("/#")
    right = {"Origin": origin, "X_Token": token}
    assert status_of(preview, "/api/send", "POST", **right) == 200
    for wrong in ({"Origin": "null"}, {"X_Token": base.split("/")[2]}, {"Host": "example.org"}):
        assert status_of(preview, "/api/send", "POST", **right | wrong) == 403
    assert status_of(preview, "/api/state", Origin=origin) == 403

    preview.button("On the whole file").click()
    preview.write("Not yet sent")
    with socket.create_server(("127.0.0.1", 0)) as other:
        host = f"http://127.0.0.1:{other.getsockname()[1]}"
        tries = """async (_, [origin, token, host]) => {
            for (const type of ["send", "answer", "allow"]) parent.postMessage({ type }, "*");
            parent.postMessage({ type: "pick" }, "*");
            const tries = [
                () => parent.location.hash,
                () => localStorage.length,
                () => fetch("bg.svg"),
                () => fetch(host, { mode: "no-cors" }),
                () => fetch(`${origin}/api/check`, { method: "POST", mode: "no-cors" }),
                () => open(host).name,
                () => new RTCPeerConnection(),
            ];
            const ends = await Promise.allSettled(tries.map(async (each) => each()));
            const knows = (location.href + document.referrer).includes(token);
            return [knows, ...ends.map((end) => end.status === "fulfilled")];
        }"""
        assert not any(frame.locator("body").evaluate(tries, [origin, token, host]))
        expect(page.locator("#blocked")).to_contain_text(host)
        with page.expect_console_message(lambda message: "frame-src" in message.text):
            frame.locator("body").evaluate("(_, host) => { location = host }", host)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
        expect(page.locator(".card")).to_have_count(1)
        assert desk.next() == []

        preview.button("Allow").click()
        expect(frame.locator("h1")).to_have_text("It ran")
        frame.locator("body").evaluate("(_, host) => { new Image().src = host }", host)
        other.settimeout(30)
        other.accept()[0].close()


@pytest.mark.fresh
@pytest.mark.wide
def test_a_gateway_does_not_load_the_page(gateway):
    gateway.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "mailgate.gateway.daemon" in gateway.log
    assert "mailgate.web" not in gateway.log and "aiohttp" not in gateway.log


@pytest.mark.wide
def test_the_token_is_in_no_command_line_and_no_sessions_output(gateway, desk, plan, preview):
    (browser := gateway.scratch / "browser").write_text('#!/bin/sh\necho "$1" > "$0.opened"\n')
    browser.chmod(0o755)
    preview.start(plan, "--as", "desk")
    ran = gateway.run("preview", plan, env={"BROWSER": str(browser), "CLAUDECODE": "1"})
    record = browser.with_suffix(".opened")
    opened = until(lambda: record.exists() and record.read_text().strip())
    assert preview.url.partition("#")[2] not in opened + ran.stdout + ran.stderr
    assert ran.returncode == 0 and ran.stdout.startswith(f"{opened}\n")
    preview.page.goto(opened)
    expect(preview.frame.locator("h1")).to_have_text("Plan")
