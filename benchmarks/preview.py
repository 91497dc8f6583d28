"""Measures `mailgate preview` in Debian's Chromium: python -m benchmarks.preview [ROUNDS].

Each file has 200 comments. A time ends when the page has been painted at its scroll position,
which is its middle. "Alone" is the browser's floor: the same HTML from a file, loaded whole into a
bare sandboxed frame. Exits 1 if a target is missed.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
from playwright.sync_api import sync_playwright

from mailgate.web.markdown import Markdown
from mailgate.web.rendering import render
from tests.rig.browser import Preview
from tests.rig.gateway import Gateway, until
from tests.rig.model_api import ModelAPI
from tests.rig.parts import program

COMMENTS = 200
USUAL, LARGE = 28_000, 2**20 - 1000  # bytes
WORDS = (
    "the of and to in is for on with as by at from that it be are this or an will not plan page "
    "import export server client report figure budget release customer schedule database quarter"
)
UNEMULATED = {
    "no_viewport": True,
    **dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null"),
}

# Runs in every frame, and notes the times on the clock that Python reads too.
PROBE = """
const painted = (then) => requestAnimationFrame(() => setTimeout(() => then(Date.now() / 1000)));
if (window === top) {
  window.times = {};
  addEventListener("message", ({ data, source }) => {
    if (["shown", "alone"].includes(data.type)) {
      times.shown ??= Date.now() / 1000;
      source.postMessage({ type: "probe" }, "*");
    }
    if (data.type === "painted") times.painted ??= data.at;
    if (data.type === "found" && data.keys.length) times.pinned ??= Date.now() / 1000;
  });
} else {
  const report = () => painted((at) => top.postMessage({ type: "painted", at }, "*"));
  addEventListener("message", ({ data }) => data.type === "probe" && report());
  if (location.protocol === "file:") addEventListener("DOMContentLoaded", () => {
    scrollTo(0, document.body.scrollHeight / 2);
    top.postMessage({ type: "alone" }, "*");
  });
}
"""
LOAD_ALONE = """(src) => {
  const frame = Object.assign(document.createElement("iframe"), { width: 820, height: 700 });
  frame.sandbox = "allow-scripts";
  document.body.replaceChildren(frame);
  frame.getBoundingClientRect();
  frame.src = src;
}"""


@contextmanager
def chromium():
    """Playwright sets the fonts for each new frame if the user agent says "Headless". The frame
    that is being replaced would then be laid out once more, which it is not for a user.
    """
    path = program("chromium", "chromium")
    arguments = ["--headless", "--user-agent=Chromium", "--window-size=1200,900"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, headless=False, args=arguments)


def report(size):
    """Markdown with headings, paragraphs, lists, tables and code."""
    chance, sections, length = random.Random(0), [], 0

    def words(count):
        return " ".join(chance.choices(WORDS.split(), k=count))

    while length < size:
        n = len(sections)
        rows = "".join(f"| {words(2)} | {chance.randrange(999)} |\n" for _ in range(3))
        extras = (
            "".join(f"- {words(9)}\n" for _ in range(4)),
            f"| Step | Days |\n|---|---|\n{rows}",
            f"```python\ndef step_{n}(plan):\n    return plan.days * {n}\n```\n",
        )
        sections.append(
            f"## Part {n}\n\nFinding {n} is that {words(60)}.\n\n"
            f"{words(30)} **{words(2)}** {words(20)} `{words(1)}`.\n\n{extras[n % 3]}\n"
        )
        length += len(sections[-1])
    return "".join(sections[:-1])


def page_of(size):
    """The same as a page that does nothing to be laid out sooner."""
    html = render("report.md", report(size), Markdown()).replace(' class="long"', "")
    return html[: html.rindex("\n<h2", 0, size)]


def add_comments(preview, text):
    """Through the calls that the page makes, on words that are spread over the file."""
    origin, token = preview.url.split("/#")
    version = until(lambda: preview.page.evaluate("times.version"))
    preview.page.goto("about:blank")  # or it would follow each draft

    def call(action, **body):
        headers = {"Origin": origin, "X-Token": token}
        urlopen(Request(f"{origin}/api/{action}", json.dumps(body).encode(), headers)).close()

    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if "Finding " in line]
    for number in range(COMMENTS):
        n, line = lines[number * len(lines) // COMMENTS]
        quote = line[line.index("Finding ") :][:60]
        pick = {"quote": quote, "unique": True, "lines": [n, n]}
        call("save", id=f"d{number}", kind="pick", text="Why?", pick=pick, version=version)
    call("send", ids=[f"d{number}" for number in range(COMMENTS)])
    preview.page.goto(preview.url)
    until(lambda: preview.page.evaluate("times.pinned"))


def timed(page, action, *, pins):
    """The seconds until the page is painted, and until it has its pins."""
    time.sleep(1)  # what the last round began is over
    page.evaluate("times = {}")
    began = time.time()
    action()
    wanted = "times.shown && times.painted" + (" && times.pinned" if pins else "")
    while not page.evaluate(f"Boolean({wanted})"):
        assert time.time() < began + 60, "the page did not show"
        time.sleep(0.2)
    times = page.evaluate("times")
    return max(times["shown"], times["painted"]) - began, times.get("pinned", began) - began


def measure(gateway, browser, name, text, rounds):
    """The medians for one file, by name."""
    file, bare = gateway.scratch / name, gateway.scratch / "alone.html"
    file.write_text(text)
    bare.write_text(render(name, text, Markdown()))
    (outer := gateway.scratch / "outer.html").write_text("<!doctype html><body>")
    with browser.new_context(**UNEMULATED) as context:
        context.add_init_script(PROBE)
        alone, page = context.new_page(), context.new_page()
        alone.goto(outer.as_uri())
        page.add_init_script(
            'addEventListener("message", ({ data }) => (times.version ??= data.version))'
        )
        preview = Preview(gateway, page).open(file, "--as", "desk")
        add_comments(preview, text)
        preview.frame.locator("body").evaluate("(body) => scrollTo(0, body.scrollHeight / 2)")
        server, found = psutil.Process(preview.process.pid), []
        for number in range(rounds):
            saved = text.replace("Part 1", f"Part one, take {number}", 1)
            used = sum(server.cpu_times()[:2])
            reload = timed(page, lambda saved=saved: file.write_text(saved), pins=True)
            used = sum(server.cpu_times()[:2]) - used
            opening = timed(page, page.reload, pins=True)
            floor = timed(alone, lambda: alone.evaluate(LOAD_ALONE, bare.as_uri()), pins=False)
            found.append((*reload, used, opening[1], floor[0]))
        preview.stop()
    names = ("reload", "pins", "cpu", "opening", "alone")
    return dict(zip(names, map(statistics.median, zip(*found, strict=True)), strict=True))


def main(rounds):
    files = (
        ("HTML, 28 KB", "usual.html", page_of(USUAL)),
        ("Markdown, 28 KB", "usual.md", report(USUAL)),
        ("HTML, 1 MiB", "large.html", page_of(LARGE)),
        ("Markdown, 1 MiB", "large.md", report(LARGE)),
    )
    print(
        "| File | Reloads in (300 ms) | The browser alone | Pins are back after "
        "| The server's CPU time | Opens with its pins in (1 s) |\n|---|---|---|---|---|---|"
    )
    missed = False
    with (
        ModelAPI() as api,
        tempfile.TemporaryDirectory() as scratch,
        Gateway(Path(scratch), api.url) as gateway,
        chromium() as browser,
    ):
        for what, name, text in files:
            seconds = measure(gateway, browser, name, text, rounds)
            cells = {key: f"{value * 1000:.0f} ms" for key, value in seconds.items()}
            for key, most in (("reload", 0.3), ("opening", 1)):
                if seconds[key] > most:
                    cells[key] += ": MISSED"
                    missed = True
            order = ("reload", "alone", "pins", "cpu", "opening")
            print(f"| {what} | {' | '.join(cells[key] for key in order)} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
