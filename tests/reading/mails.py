"""Small mails for the tests of reading."""

from mailgate.mail.parse.read import read_mail

WROTE = "On Mon, Jan 5, 2026 at 9:30 AM Opus <opus@example.com> wrote:"
FIELDS = (
    "From: Customer <customer@example.com>\nSent: Monday, January 5, 2026 9:30 AM\n"
    "To: me@example.com\nSubject: Export"
)


def mail(body="", subject="Export", kind="text/plain; charset=utf-8", header=""):
    top = f"From: me@example.com\nSubject: {subject}\nContent-Type: {kind}\n{header}\n"
    return top.encode() + (body if isinstance(body, bytes) else body.encode())


def multipart(*parts, boundary="b"):
    return "".join(f"--{boundary}\n{part}\n" for part in parts) + f"--{boundary}--\n"


def mixed(*parts, subtype="mixed", **options):
    return mail(multipart(*parts), kind=f"multipart/{subtype}; boundary=b", **options)


def reply(body, subject="Re: Export", **options):
    return read_mail(mail(body, subject, header="In-Reply-To: <1@example.com>\n", **options))


def forward(body, subject="Fwd: Export", **options):
    return reply(body, subject, **options)


def quote(text):
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
