"""Programs that answer mail, facing each other."""

import pytest

from tests.faults.rig import Victim, mailbox_if_wide
from tests.rig.gateway import kind, shell, text, until
from tests.rig.provider import Provider

MOST_ROUNDS = 12
# A prompt holds the thread so far, so the answers of `cat` would grow very long.
BRIEF = {"tail": shell("tail -c 500")}


def respond(victim, answer):
    """Have a robot of the owner's `answer` each mail from the gateway. Returns those mails."""
    victim.ledger.check()
    before = answered = len(victim.inbox())
    taken = len(victim.query("SELECT id FROM arrivals")) + 1
    victim.send("cat", "Hello")
    for _ in range(MOST_ROUNDS):
        until(lambda taken=taken: len(victim.query("SELECT id FROM arrivals")) == taken)
        victim.ledger.check()
        until(lambda: len(victim.inbox()) >= written(victim))
        mails = [mail for mail in victim.inbox() if kind(mail) != "working"]
        if len(mails) == answered:
            return mails[before:]
        for mail in mails[answered:]:
            answer(mail, 1000 + taken)
            answered, taken = answered + 1, taken + 1
    raise AssertionError("the loop does not end")


def written(victim):
    return len(victim.query("SELECT id FROM messages WHERE kind NOT IN ('mail', 'working')"))


def test_a_responder_that_marks_its_mail_starts_nothing(victim):
    def answer(mail, _):
        victim.send(mail, "I am away until Monday.", Auto_Submitted="auto-replied")

    assert [kind(mail) for mail in respond(victim.start(), answer)] == ["answer"]


@mailbox_if_wide
def test_an_unmarked_responder_is_cut_off_in_the_thread_or_out_of_it(victim):
    def in_the_thread(mail, number):
        victim.send(mail, f"Your ticket number is {number}. You sent us:\n\n{text(mail)}")

    def in_a_new_thread(mail, number):
        victim.send("cat", f"We have opened case A{number}.", subject=f"[Case {number}] Opened")

    def to_no_agent(mail, number):
        victim.send("help", f"Thank you, request {number} is with us.", subject="Thanks")

    victim.start()
    for answer, turns in ((in_the_thread, 5), (in_a_new_thread, 5), (to_no_agent, 1)):
        mails = respond(victim, answer)
        assert [kind(mail) for mail in mails].count("answer") == turns
        assert ("auto-responder" in text(mails[-1])) == (answer is in_the_thread)  # once an hour


@pytest.mark.wide
@mailbox_if_wide
def test_a_person_who_repeats_a_few_words_is_not_hindered(victim):
    mail = victim.configure(agents=BRIEF).start().ask("tail", "Hello")
    for words in ["continue"] * 10 + [f"fix test {number}" for number in range(6)]:
        mail = victim.ask(mail, words)
        assert kind(mail) == "answer", words


def test_a_person_who_is_caught_is_told_and_then_known(local):
    words = "Go on with the next item on the list, and run the tests."
    mail = local.configure(agents=BRIEF).start().ask("tail", "Hello")
    for _ in range(5):
        mail = local.ask(mail, words)
    assert kind(mail) == "notice" and "`/retry`" in text(mail)
    mail = local.ask(mail, "/retry")
    for _ in range(7):
        assert kind(mail) == "answer" and words in text(mail)
        mail = local.ask(mail, words)


def test_two_gateways_in_cc_each_answer_once(tmp_path):
    """The worst case: each gets the other's answers, and allows the other as a sender."""
    accounts = ("bot@example.com", "second@example.com")
    with (
        Provider(users=accounts[1:]) as provider,
        Victim(tmp_path / "first", provider) as first,
        Victim(tmp_path / "second", provider) as second,
    ):
        for gateway, (own, other) in ((first, accounts), (second, accounts[::-1])):
            senders = [{"address": provider.owner}, {"address": other}]
            gateway.settings["mailbox"] |= {"address": own, "senders": senders}
            gateway.configure().start()
        agents = ["bot+one@example.com", "second+two@example.com"]
        earlier = None
        for number in (1, 2):
            mail = first.send(agents, f"task {number} 0", cc=accounts, answering=earlier)
            earlier = first.replies(mail, 2)[0]
        for gateway in (first, second):
            refused = "SELECT id FROM arrivals WHERE rule = 'automatic'"
            until(lambda gateway=gateway, sql=refused: len(gateway.query(sql)) == 2)
            gateway.ledger.check()
        assert first.ledger.runs == ["1 one", "2 one"] and second.ledger.runs == ["1 two", "2 two"]
        assert len(provider.submitted) == len(provider.inbox(provider.owner)) == 4
