"""Which replies approve a request. tests/gateway/test_approvals.py has the real claude obey."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.core.world import DAY, OWNER
from tests.rig.gateway import kind, text

ASK = "task 0 ask"


def runs(world):
    return world.approved.total()


def button(request):
    """The address and the text of the request's first reply link."""
    link = urlsplit(re.search(r"mailto:[^\s>]+", text(request))[0])
    return unquote(link.path), parse_qs(link.query)["body"][0]


def test_a_yes_with_a_condition_declines_and_stop_withdraws(world):
    request = world.start().ask("one", ASK)
    answer = world.ask(request, "yes, but use the other server")
    assert "request was declined" in text(answer) and "the other server" in world.prompts[-1]
    assert "approves nothing" in text(world.ask(request, "yes"))
    request = world.ask(answer, ASK)
    world.ask(request, "/stop")
    assert "withdrawn" in text(world.ask(request, "yes")) and not runs(world)


def test_yes_works_above_a_signature_that_earlier_mail_has_shown(world):
    signature = "\nthe owner\nno calls after six"
    world.ask(world.start().ask("one", f"{ASK}\n{signature}"), f"yes\n{signature}")
    assert runs(world) == 1


def test_plain_affirmatives_approve(world):
    world.start()
    for count, word in enumerate(("ok", "Go ahead\n\nOwner", "{button}"), 1):
        request = world.ask("one", ASK)
        flattened = button(request)[1].replace("\r\n", " ")
        world.ask(request, word.format(button=flattened), From=f"The Owner <{OWNER}>")
        assert runs(world) == count


def test_anything_typed_with_a_yes_runs_nothing(world):
    request = world.start().ask("one", ASK)

    def reply(words):
        quote = "\n".join(f"> {line}" for line in text(request).splitlines())
        history = f"On Mon, 4 Jan 2027 at 10:00, one <bot+one@example.com> wrote:\n{quote}"
        return world.ask(request, words.format(history=history))

    for words in (
        "yes\nUse Staging",
        "yes\nhttps://example.org/first",
        "yes\n-- \nwait, do not run it yet",
        "ok\nUse Staging",
        "ok\nUse Staging",
        "yes\n> but only after the backup\n\n{history}",
        "After the backup:\nyes",
        "👍",
        "yes\n\n{history}\n> echo staging instead",
    ):
        request = reply(words)
        assert kind(request) == "approval" and "Nothing has run" in text(request), words
    assert not runs(world)
    reply("yes\n\n{history}")
    assert runs(world) == 1


def test_a_providers_banner_is_passed_over(world):
    banner = "CAUTION: external mail\nDo not click links unless you know the sender.\n\n"
    answer = world.ask(world.start().ask("one", banner + ASK), banner + "yes")
    assert runs(world) == 1
    assert "Nothing is running" in text(world.ask(answer, banner + "/stop"))
    assert world.ask(answer, banner + "@two Hello")["X-Mailgate-Agent"] == "two"
    assert "Hello" in world.prompts[-1].partition("New mail")[2]


@pytest.mark.parametrize("change", ["project", "workdir", "read", "full"])
def test_a_request_lapses_when_its_directory_or_access_changes(world, tmp_path_factory, change):
    other = str(tmp_path_factory.mktemp("prod"))
    agents = world.settings["agents"]
    agents["one"]["access"] = "edit"
    request = world.configure(projects={"prod": {"path": other}}).start().ask("one", ASK)
    if change == "project":
        world.ask(request, "What is there?", To="bot+two.prod@example.com")
    else:
        agents["one"] |= {"workdir": other} if change == "workdir" else {"access": change}
        world.configure()
    answer = world.ask(request, "always")
    assert kind(answer) == "answer" and "The request lapsed" in text(answer)
    assert kind(world.ask(answer, "Go on")) == "answer" and not runs(world)
    if change in ("project", "workdir"):
        assert not world.specs[-1].commands


def test_lines_that_were_shown_and_sent_again_are_a_signature(world):
    request = world.start().ask("one", ASK)
    again = world.ask(request, "Yes\n\nOops!\nWrong thread, ignore that.")
    assert kind(again) == "approval" and "Oops!" in text(again) and "deploy 1" in text(again)
    assert "approves nothing" in text(world.ask(request, "yes"))
    answer = world.ask(again, "no")
    assert not runs(world) and "Wrong thread" in world.prompts[-1]

    signed = "yes\n\n담당자\n견본 회사"
    again = world.ask(world.ask(answer, ASK), signed)
    assert not runs(world)
    answer = world.ask(again, signed)
    assert kind(world.ask(world.ask(answer, ASK), signed)) == "answer" and runs(world) == 2


def test_a_reply_link_works_in_a_client_that_drops_in_reply_to(world):
    address, body = button(world.start().ask("one", ASK))
    world.ask("one", body, To=address)
    assert runs(world) == 1


def test_mail_sent_before_a_request_waits_for_its_answer(world):
    first = world.start().send("one", f"task 1 hang\n{ASK}\n\nCheers,\nQuince")
    later = world.send("one", "The later one", In_Reply_To=first["Message-ID"])
    (request,) = world.release().replies(first)
    assert "later mail waits" in text(request) and not world.replies(later)
    world.ask(request, "yes\n\nCheers,\nQuince")
    assert kind(world.replies(later)[0]) == "answer" and "The later one" in world.prompts[-1]
    assert runs(world) == 1


def test_a_request_expires_after_a_week(world):
    request = world.start().ask("one", ASK)
    world.stop()
    world.now += 8 * DAY
    assert "expired" in text(world.start().ask(request, "yes")) and not runs(world)
