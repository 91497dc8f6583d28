"""A day's mail in the real Thunderbird, with the real gateway and claude on the scripted model.

With MAILGATE_SCREENSHOT set to a path, the run leaves the README's picture there.
"""

import json
import os
import re
import threading
from copy import deepcopy
from pathlib import Path

import pytest

from tests.rig.gateway import repository, tool, until
from tests.rig.model_api import ModelAPI
from tests.rig.parts import program
from tests.rig.thunderbird import Thunderbird

EXPORT = """def pages(rows, size=500):
    for number in range(len(rows) // size):
        yield rows[number * size : (number + 1) * size]
"""
DIAGNOSIS = """**The last page is dropped unless it is full.** `pages()` in `export.py` rounds \
the number of pages down, so the newest orders never reach the file.

| Orders | Pages written | Exported | Lost |
|--:|--:|--:|--:|
| 499 | 0 | 0 | **499** |
| 1,000 | 2 | 1,000 | 0 |
| 1,203 | 2 | 1,000 | **203** |

Stepping through the rows needs no page count:

```python
def pages(rows, size=500):
    # The last slice may be short.
    for start in range(0, len(rows), size):
        yield rows[start : start + size]
```

Should an empty export still have a header row?

Do last month's files need to be made again?

Nothing else calls this function."""
FIXED = "**The last page is now written,** also when it is not full."


class Prompter(ModelAPI):
    """Takes each agent's script from the test, so that the mails read like anyone's."""

    def __init__(self):
        super().__init__()
        self.scripts = {}  # by agent: directives, or a function from the prompt to them

    def record(self, request):
        super().record(deepcopy(request))
        prompt = request.user_texts[-1]
        script = self.scripts[agent_of(request)]
        script = script(prompt) if callable(script) else script
        messages = json.dumps(request.body["messages"])
        swapped = messages.replace(json.dumps(prompt), json.dumps(script))
        request.body["messages"] = json.loads(swapped)

    def last(self, agent):
        return next(r for r in reversed(self.requests) if agent_of(r) == agent)

    def prompt(self, agent):
        return self.last(agent).user_texts[-1]


def agent_of(request):
    return re.search(r"You are (\w+), and you are reached by e-mail", request.system)[1]


def say(words):
    return "!!say " + words.replace("\n", r"\n")


def words_in(prompt):
    """What follows the header of the new mail."""
    return prompt.partition("New mail for you.")[2].partition("\n\n")[2].strip()


@pytest.fixture
def api():
    with Prompter() as server:
        yield server


@pytest.fixture
def client(gateway, tmp_path):
    program("bwrap", "bubblewrap")
    shop = {"workdir": str(repository(tmp_path / "shop", export_py=EXPORT))}
    agents = {name: {"model": name, **shop} for name in ("opus", "sonnet", "haiku")}
    gateway.configure(agents=agents | {"coder": {"access": "edit", **shop}}).start()
    with Thunderbird(gateway) as thunderbird:
        yield thunderbird


def test_a_days_mail(client, gateway, api, tmp_path):
    (welcome,) = client.mails()
    assert "coder@mailgate.internal" in client.show(welcome)

    diagnosis = ask(client, api)
    answer = reply_inline(client, api, diagnosis)
    by_sonnet = ask_three(client, api, answer)
    forward(client, api, diagnosis, tmp_path / "März orders.csv")
    approve(client, api, tmp_path / "deployed")
    fix = comment_on_a_diff(client, api, by_sonnet, tmp_path / "shop/export.py")

    if picture := os.environ.get("MAILGATE_SCREENSHOT"):
        client.show(fix)
        Path(picture).write_bytes(client.screenshot())

    client.archive(by_sonnet)
    maildir = gateway.home / "maildir"
    (archived,) = until(lambda: list(maildir.glob(".Archive*/cur/*")), "the archived mail")
    assert f"Message-ID: <{by_sonnet['id']}>" in archived.read_text()
    assert f"<{by_sonnet['id']}>" not in [mail["Message-ID"] for mail in gateway.inbox()]
    assert gateway.log.count("turn started") == 14  # none for copies in Sent or the archive

    keyword, *_ = client.colours_in_the_dark(diagnosis, "pre span[style]")
    assert keyword == "rgb(255, 123, 114)"


def ask(client, api):
    question = "Finance says that the newest orders are missing from the CSV. Why?"
    noticed = threading.Event()
    api.scripts["opus"] = lambda _: noticed.wait(90) and say(DIAGNOSIS)
    client.write()
    client.type(question)
    sent = client.send(to="opus@mailgate.internal", subject="Orders missing from the export")
    (working,) = until(lambda: [mail for mail in client.mails() if mail["answers"] == sent])
    # Let Thunderbird finish fetching, during which it may miss the news of another mail.
    until(lambda: all(mail["downloaded"] for mail in client.mails() if mail["answers"] == sent))
    noticed.set()
    assert working["read"]
    (answer,) = client.answers(sent, only_pushed=True)
    until(lambda: working["id"] not in [mail["id"] for mail in client.mails()], "its withdrawal")
    assert words_in(api.prompt("opus")) == question
    assert "1,203\t2\t1,000\t203" in client.show(answer)  # a table, so the HTML part is shown
    return answer


def reply_inline(client, api, diagnosis):
    api.scripts["opus"] = say("Then the header is written first, and November is made again.")
    client.respond(diagnosis, "reply")
    client.type("Yes, always.", below="still have a header row?")
    client.type("Only November's.", below="need to be made again?")
    (answer,) = client.answers(client.send())
    assert (answer["thread"], answer["parent"]) == (diagnosis["thread"], diagnosis["id"])
    _, prompt = api.last("opus").user_texts  # the same session
    assert [line for line in prompt.splitlines() if line.strip("> ")][-4:] == [
        "> Should an empty export still have a header row?",
        "Yes, always.",
        "> Do last month's files need to be made again?",
        "Only November's.",
    ]
    return answer


def ask_three(client, api, answer):
    opinions = {
        "haiku": "Add a test with 501 orders.",
        "opus": "The import pages in the same way, but rounds up.",
        "sonnet": "Orders that arrive during an export can shift the pages.",
    }
    api.scripts |= {agent: say(opinion) for agent, opinion in opinions.items()}
    client.respond(answer, "reply")
    client.type("What else could go wrong?")
    answers = client.answers(client.send(cc="sonnet@mailgate.internal, haiku@mailgate.internal"), 3)
    assert {each["thread"] for each in answers} == {answer["thread"]}
    for agent, each in zip(opinions, answers, strict=True):
        assert opinions[agent] in client.show(each)
        assert words_in(api.prompt(agent)) == "What else could go wrong?"
    assert "November" not in api.prompt("opus")
    assert api.prompt("haiku").count("November is made again") == 1  # it joins late

    api.scripts |= dict.fromkeys(opinions, say("The shifting pages."))
    client.respond(answers[2], "replyall")
    client.type("Which of these matters most?")
    client.answers(client.send(), 3)
    for agent in opinions:
        assert words_in(api.prompt(agent)) == "Which of these matters most?"
        told = {name: api.prompt(agent).count(opinion) for name, opinion in opinions.items()}
        assert told == {name: int(name != agent) for name in opinions}
    return answers[2]


def forward(client, api, diagnosis, file):
    file.write_text("order,total\n1203,49.90 €\n")
    api.scripts["haiku"] = lambda prompt: tool("Read", file_path=prompt.rpartition("\n- ")[2])
    client.respond(diagnosis, "forwardInline")
    client.type("Does this file bear it out?")
    client.answers(client.send(to="haiku@mailgate.internal", attach=file))
    (prompt,) = api.last("haiku").user_texts  # a new session, although the forward has References
    note, _, material, files = re.fullmatch(
        r"(.*)<<< forwarded: [^\n]* until (\w+) >>>(.*)<<< end \2 >>>(.*)", words_in(prompt), re.S
    ).groups()
    assert note.strip().startswith("Does this file bear it out?\n\n(If the sender")
    before, code, after = re.split("```(?:python)?", DIAGNOSIS)
    rest = iter(re.findall(r"\w+", material))
    assert all(word in rest for word in re.findall(r"\w+", before + code + after))
    assert code in material  # to the last space, although it was coloured
    assert files.endswith("März orders.csv")
    assert "1203,49.90 €" in api.last("haiku").entries[-1].text


def approve(client, api, outside):
    command = f"echo deployed >> {outside}"
    api.scripts["coder"] = tool("Bash", command=command, dangerouslyDisableSandbox=True)
    api.scripts["coder"] += say("It is on staging.")
    client.write()
    client.type("Please deploy the current build.")
    (request,) = client.answers(
        client.send(to="coder@mailgate.internal", subject="Deploy to staging")
    )
    assert command in client.show(request) and not outside.exists()
    client.click(request, "Yes")
    (answer,) = client.answers(client.send())
    assert "It is on staging." in client.show(answer) and outside.read_text() == "deployed\n"
    assert answer["thread"] == request["thread"]


def comment_on_a_diff(client, api, earlier, file):
    fixed = re.search("```python\n(.*?)```", DIAGNOSIS, re.S)[1]
    api.scripts["coder"] = tool("Read", file_path=str(file))
    api.scripts["coder"] += tool("Write", file_path=str(file), content=fixed) + say(FIXED)
    client.respond(earlier, "reply")
    client.type("Please fix the last page.")
    (fix,) = client.answers(client.send(to="coder@mailgate.internal"))

    api.scripts["coder"] = say("#1 skipped: It is the page's **first** row.")
    client.respond(fix, "reply")
    client.type("Call it offset?", below="range(0, len(rows), size):")
    (outcome,) = client.answers(client.send())
    assert "[#1] dismissed in export.py (line 2)" in client.show(outcome)

    api.scripts["coder"] = say("Good.")
    client.respond(fix, "reply")
    client.type("Leave it so.")
    client.answers(client.send())
    assert words_in(api.prompt("coder")) == "Leave it so."  # the quoted diff is recognised

    client.click(fix, "/undo")
    client.answers(client.send())
    assert file.read_text() == EXPORT
    return fix
