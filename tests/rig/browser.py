"""Debian's Chromium on the page of a real `mailgate preview`."""

import signal
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.rig.gateway import until
from tests.rig.parts import program

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    path = program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Preview:
    """The command, and a tab for its page."""

    def __init__(self, gateway, page):
        self.gateway, self.page, self.process = gateway, page, None
        self.frame = page.frame_locator("iframe:only-child")
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error))

    def start(self, file, *arguments):
        self.out, self.err = (self.gateway.scratch / name for name in ("out.log", "err.log"))
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = self.gateway.spawn(
                "preview", file, "--no-open", *arguments, stdout=out, stderr=err
            )

        def address():
            assert self.process.poll() is None, self.err.read_text()
            first, ended, _ = self.out.read_text().partition("\n")
            return ended and first

        self.url = until(address, "the address")
        return self

    def open(self, file, *arguments):
        self.page.goto(self.start(file, *arguments).url)
        expect(self.page.locator("#name")).to_have_text(file.name)
        expect(self.frame.locator("mailgate-layer")).to_be_attached()
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            assert self.process.wait(30) == 0
            assert "Traceback" not in self.err.read_text(), self.err.read_text()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def card(self, words):
        return self.page.locator(".card", has_text=words)

    def write(self, words):
        """Type into the draft that has just been opened."""
        expect(self.page.locator("textarea:focus")).to_have_value("")
        self.page.keyboard.insert_text(words)

    def comment(self, selector, words):
        self.frame.locator(selector).click()
        self.write(words)

    def select(self, selector, words):
        """Drag the mouse over the last place of some words in an element's own text."""
        boxes = """(element, words) => {
            const node = [...element.childNodes].findLast((each) => each.data?.includes(words));
            const range = new Range(), at = node.data.lastIndexOf(words);
            range.setStart(node, at);
            range.setEnd(node, at + words.length);
            return range.getBoundingClientRect().toJSON();
        }"""
        box = self.frame.locator(selector).evaluate(boxes, words)
        y = self.page.locator("iframe").bounding_box()["y"] + box["y"] + box["height"] / 2
        self.page.mouse.move(box["left"] + 1, y)
        self.page.mouse.down()
        self.page.mouse.move(box["right"] - 1, y, steps=3)
        self.page.mouse.up()

    def send(self):
        self.page.locator("#send").click()
        expect(self.page.locator("#drafts .card")).to_have_count(0)

    def expect_state(self, words, *badges):
        expect(self.card(words).locator(".badge")).to_have_text(list(badges))

    def expect_status(self, words):
        expect(self.page.locator("#status")).to_contain_text(words)
