"""An emoji reaction starts nothing, and answers no request."""

from tests.rig.gateway import kind, text, tool, until
from tests.rig.length import remote_if_wide
from tests.rig.parts import program


def from_gmail(gateway, mail):
    reaction = gateway.compose(mail, "👍\n\nMe reacted via Gmail")
    part = '{"emoji": "👍", "version": 1}'
    reaction.add_alternative(part, subtype="vnd.google.email-reaction+json")
    return gateway.submit(reaction)


def from_outlook(gateway, mail):
    fields = f"From: {mail['From']}\nSent: Monday, January 5, 2026 9:30 AM\nTo: {gateway.owner}"
    history = f"{'_' * 32}\n{fields}\nSubject: {mail['Subject']}\n\n{text(mail)}"
    return gateway.send(mail, f"[like]  Me reacted to your message:\n{history}")


@remote_if_wide
def test_a_reaction_to_an_answer_is_only_logged(either):
    answer = either.start().ask("cat", "Hello")
    before = len(either.inbox())
    from_gmail(either, answer)
    from_outlook(either, answer)
    either.settle()
    assert either.log.count("turn started") == 1
    assert len(either.inbox()) == before + 1  # the help that `settle` asks for
    assert either.run("log").stdout.count("the rule reaction") == 2
    prompt = text(either.ask(answer, "Go on"))
    assert "Go on" in prompt and "reacted" not in prompt


def test_a_providers_banner_does_not_hide_a_reaction(gateway):
    banner = "CAUTION: external mail\n\n"
    answer = gateway.start().ask("cat", banner + "Hello")
    gateway.send(answer, banner + "[like]  Me reacted to your message:")
    gateway.settle()
    assert "the rule reaction" in gateway.run("log").stdout


def test_a_request_stays_open(gateway, tmp_path):
    program("bwrap", "bubblewrap")
    gateway.configure(agents={"coder": {"access": "edit"}}).start()
    ran = tmp_path / "ran"
    command = tool("Bash", command=f"touch {ran}", dangerouslyDisableSandbox=True)
    request = gateway.ask("coder", command + "!!say finished")
    for react in (from_gmail, from_outlook):
        (notice,) = gateway.replies(react(gateway, request))
        assert kind(notice) == "notice" and "A reaction approves nothing" in text(notice)
    assert not ran.exists()
    gateway.send(request, "yes")
    until(ran.exists, "the approved command")
