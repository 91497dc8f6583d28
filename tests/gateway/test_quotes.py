"""What the sender does to the quoted answer reaches the agent."""

from tests.reading.mails import WROTE, quote
from tests.rig.gateway import shell, text

CODE = "```\nfor row in rows:\n    count(row)\n    log(rows)\n```"


def answer_with(gateway, markdown):
    (gateway.scratch / "answer").write_text(markdown)
    return gateway.configure(agents={"fixed": shell(f"cat {gateway.scratch}/answer")}).start()


def new_mail(prompt):
    return text(prompt).partition("New mail for you")[2]


def test_a_dedented_line_of_quoted_code(gateway):
    answer = answer_with(gateway, CODE).ask("fixed", "Count them")
    edited = quote(text(answer).replace("    log(rows)", "log(rows)"))
    prompt = gateway.ask("cat", f"Use my version.\n\n{WROTE}\n{edited}", answering=answer)
    assert "> log(rows)" in new_mail(prompt)


def test_words_that_are_only_made_bold(gateway):
    answer = answer_with(gateway, "Drop the **old** table and its index.").ask("fixed", "Tidy up")
    html = answer.get_body(("html",)).get_content().replace("its index", "<b>its index</b>")
    reply = gateway.compose("cat", f"Not this.\n\n{WROTE}\n{quote(text(answer))}", answering=answer)
    reply.add_alternative(f"Not this.<blockquote type=cite>{html}</blockquote>", subtype="html")
    prompt = new_mail(gateway.replies(gateway.submit(reply))[0])
    assert "“its index” (bold)" in prompt and "“old”" not in prompt
