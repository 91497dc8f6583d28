"""Telling an unmarked auto-responder from people and scripts, on a store with a false clock."""

import random
import string
import uuid
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from mailgate.gateway.inbound.responders import MAX_REPEATS, is_responding
from mailgate.store.messages import Message
from mailgate.store.senders import EXCERPT, Received
from mailgate.store.store import Store
from mailgate.store.threads import new_thread
from tests.rig.gateway import kind, shell
from tests.rig.length import wide

ME = "me@example.com"
SIGNATURE = "\n\nBest regards,\nThe Owner\nHead of Engineering, Example Trading Company"


class Mailbox:
    def __init__(self, path):
        self.store = Store(path, nullcontext)
        self.db = self.store.arrivals._db
        self.db.run("PRAGMA synchronous=OFF")
        self.chance, self.now = random.Random(1), 0.0
        self.thread = self.store.threads.save(new_thread("local")).id

    def word(self):
        return "".join(self.chance.choices(string.ascii_lowercase, k=7))

    def answer(self):
        """Write a mail of ours, in words never used before."""
        self.now += 1
        body = " ".join(self.word() for _ in range(20))
        ours = Message(0, self.thread, "answer", self.now, "opus", "", "Export", (ME,), body=body)
        return self.store.messages.add(ours)

    def receive(self, text, parent=None, subject="Re: Export", after=1, files=()):
        """Whether the mail may run."""
        self.now += after
        number = parent and parent.id
        mail = Received(0, self.now, subject, text[:EXCERPT], "", files, number, bool(parent))
        runs = not is_responding(self.store.senders, ME, mail)
        arrival = self.store.arrivals.add("local", b"", 0, self.now)
        rule = "accepted" if runs else "loop"
        self.db.update("arrivals", arrival, taken_at=self.now, rule=rule, sender=ME)
        stored = Message(0, self.thread, "mail", self.now, ME, "", subject, (ME,), text=text)
        self.store.messages.add(replace(stored, arrival_id=arrival, parent_id=number, files=files))
        return runs

    def exchange(self, write, rounds, threaded=True, **options):
        """How many replies, one to each answer, run before the first that does not."""
        for number in range(rounds):
            ours = self.answer()
            if not self.receive(write(self, number, ours), ours if threaded else None, **options):
                return number
        return rounds


@pytest.fixture
def box(tmp_path):
    box = Mailbox(tmp_path)
    box.receive("Why does the export fail?" + SIGNATURE, subject="Export")
    yield box
    box.db.close()


def date(number):
    return f"{datetime.fromtimestamp(number * 86400 * 40, UTC):%A, %d %B %Y}"


RESPONDERS = {
    "ticket": lambda box, n, ours: f"Thank you for your mail. Your ticket number is #{998 + n}.",
    "date": lambda box, n, ours: f"Your message of {date(n)} has been received by our team.",
    "id": lambda box, n, ours: (
        f"We will be in touch with you shortly. Ref: {uuid.UUID(int=box.chance.getrandbits(128))}"
    ),
    "capitals": lambda box, n, ours: (
        f"Please keep your reference {box.word().upper()} close at hand."
    ),
    "copy below": lambda box, n, ours: f"Hi, we have received the following message:\n{ours.body}",
    "copy above": lambda box, n, ours: f'"{ours.body}"\nhas reached us and will be read very soon.',
    "only a quote": lambda box, n, ours: f"> {ours.body}",
    "japanese": lambda box, n, ours: f"お問い合わせを受け付けました。受付番号は{n}番です。",
}


@pytest.mark.parametrize("name", RESPONDERS)
@pytest.mark.parametrize(
    ("threaded", "after"), [(True, 300), (False, 1), wide(True, 1), wide(False, 300)]
)
def test_a_responder_runs_four_times(box, name, threaded, after):
    assert box.exchange(RESPONDERS[name], 9, threaded, after=after) == 4


def test_a_quick_one_may_be_short_or_have_an_id_of_plain_letters(box):
    assert box.exchange(lambda box, n, ours: f"Ticket {n} was received.", 9) == 4
    box.receive("Something else")
    letter = "Thank you for writing to us. We will answer within two days. Reference: "
    assert box.exchange(lambda box, n, ours: letter + box.word(), 9) == 4


def test_a_known_one_runs_no_more_when_its_owner_sets_it_off_again(box):
    assert box.exchange(RESPONDERS["ticket"], 9) == 4
    assert box.receive("And the import?", box.answer())
    assert box.exchange(RESPONDERS["ticket"], 9) == 0


@pytest.mark.parametrize("threaded", [True, False])
def test_even_the_shortest_loop_ends(box, threaded):
    assert box.exchange(lambda box, n, ours: f"Ticket {n}", 99, threaded) == MAX_REPEATS


PEOPLE = {
    "continue": lambda box, n, ours: "continue",
    "a choice": lambda box, n, ours: "2",
    "counting": lambda box, n, ours: f"fix test {n}",
    "signed": lambda box, n, ours: "continue" + SIGNATURE,
    "one word differs": lambda box, n, ours: f"Translate the README into {box.word()}, please.",
    "below a long quote": lambda box, n, ours: "> a line\n" * 900 + box.word(),
}


@pytest.mark.parametrize("name", PEOPLE)
@pytest.mark.parametrize("after", [1, 300])
def test_a_person_is_not_hindered(box, name, after):
    assert box.exchange(PEOPLE[name], 30, after=after) == 30


def test_a_person_who_takes_time_may_repeat_a_sentence(box):
    assert box.exchange(lambda *_: "Go on with the next step, please.", 30, after=60) == 30


def test_a_providers_banner_makes_no_form_letter(box):
    banner = "CAUTION: this mail comes from outside the organisation.\n"
    box.receive(f"> {banner}yes", box.answer())  # above a verdict, it is stored as a quote
    assert box.exchange(lambda *_: f"{banner}continue", 9) == 9


def test_the_same_note_may_go_with_other_files_or_subjects(box):
    note = "Please look into this one and tell me what you would do about it."
    assert all(box.receive(note, box.answer(), files=(f"1/{n}.pdf",)) for n in range(9))
    box.receive("Something else")
    assert all(box.answer() and box.receive(note, subject=box.word(), after=60) for _ in range(9))


@pytest.mark.parametrize(("mails_per_answer", "after"), [(2, 1), (30, 1), (1, 3600)])
def test_a_script_is_not_hindered(box, mails_per_answer, after):
    box.answer()
    for number in range(90):
        assert box.receive(f"Build {number} has failed. Find the cause and report it.", after=after)
        if number % mails_per_answer == mails_per_answer - 1:
            box.answer()


@pytest.mark.wide
def test_a_responder_with_a_ticket_number_gets_five_turns_of_a_real_gateway(gateway):
    mail = gateway.configure(agents={"brief": shell("echo Done.")}).start().ask("brief", "Hello")
    for number in range(5):
        mail = gateway.ask(mail, f"Thank you for your mail. Your ticket number is {1000 + number}.")
    assert kind(mail) == "notice" and gateway.log.count("turn started") == 5
