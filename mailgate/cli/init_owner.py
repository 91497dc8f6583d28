"""The last steps of `mailgate init`: who may write, and what is left ready for the gateway."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote

from mailgate.cli import directions
from mailgate.cli.common import fail, note
from mailgate.cli.dialogue import agrees, busy, is_interactive, say, show_qr_code
from mailgate.cli.init_account import MailboxSetup
from mailgate.config.base import ConfigError, fold
from mailgate.config.home import Home
from mailgate.config.leaks import SECRET_LENGTH, current_secret, random_word, read_leaks
from mailgate.config.mailbox import Mailbox, Sender
from mailgate.config.providers import provider_of
from mailgate.gateway.api.client import Client
from mailgate.gateway.api.setup import start_reading_at, welcome
from mailgate.mail.addressing import canonical
from mailgate.transports.base import Refused, Temporary
from mailgate.transports.mailbox import checks
from mailgate.transports.mailbox.addresses import addressing
from mailgate.transports.mailbox.pairing import Paired, Pairing

UNATTENDED_SECONDS = 600
HINT_SECONDS = 60
DNS_PAUSE = 5
SECRET_FILE = "sender-secret-"  # and a random word

T = TypeVar("T")

_PROOFS = {
    "dkim": "its DKIM signature",
    "verdict": "the provider's check of its DKIM signature",
    "tenant": "coming from inside the Microsoft 365 tenant",
}
_NO_SECRETS = (
    'That needs a secret address, and this account has no place for one (aliases = "none"). Write '
    "from this account itself, or from one whose mail is signed, such as Gmail or Fastmail."
)
_HINT = (
    "Nothing yet. If you sent it, look in the agents' Junk folder and move it to the inbox. "
    "If it bounced, the provider may not deliver to addresses of this form."
)


def admit(
    setup: MailboxSetup,
    owner: str | None,
    *,
    pair: bool | None,
    secret: bool,
    seconds: float | None,
) -> str | None:
    """Add or update a sender, and give the address. None if the senders stay as they are."""
    if pair is None and not (owner or setup.senders) and _has_one_account(setup):
        # The login has shown whose account it is. Only an unknown provider's aliases need a trial.
        owner = setup.settings.address
        pair = setup.settings.preset.aliases is None and setup.settings.aliases != "none"
    if pair is None:
        pair = not (_entry(setup, owner) if owner else setup.senders) or (secret and not owner)
        if not (pair or owner):
            say(f"\nAllowed to write: {', '.join(s.address for s in setup.settings.senders)}")
            pair = agrees("Pair another address, or one of these again?", default=False)
    paired = _pair_with_user(setup, owner, seconds) if pair else None
    if not (address := owner or (paired and paired.address)):
        return None
    if not (entry := _entry(setup, address)):
        setup.senders.append(entry := {"address": address})
    elif not (paired or secret):
        return None
    has_secret = "secret_env" in entry or "secret_file" in entry
    itself = _is_account(setup, address)
    unsigned = None if paired else _known_unsigned(address, setup.settings)
    if itself and setup.settings.aliases == "none" and not secret:
        entry["proof"] = "sent-copy"
        say(
            "\nThis account has no plus addresses to tell your agents' mail from your own. So only "
            "your replies to mailgate's mail reach the agents, and your mail client must keep a "
            "copy of each in Sent."
        )
    elif secret or (paired.proof == "secret" if paired else itself or unsigned):
        if setup.settings.aliases == "none":
            fail(f"{address} cannot be proven by a signature. {_NO_SECRETS} Nothing was changed.")
        if secret or not has_secret:
            _issue_secret(setup, entry)
        entry["proof"] = "secret"
        why = ""
        if itself:
            why = " Mail that an account sends to itself has no signature to prove it."
        elif paired and paired.why:
            why = f" {paired.why}. Nothing else can prove its mail."
        elif unsigned:
            why = f" {unsigned}, so nothing else can prove its mail."
        elif paired:
            why = f" Without --secret, its mail would be proven by {_PROOFS[paired.proof]}."
        say(
            f"\n{address} writes to secret addresses.{why} This is weaker than a signature: anyone "
            "who sees one, in To or Cc or in a forward, can run your agents. Keep them to yourself."
        )
        if has_secret and secret:
            say("The secret is new, and replaces the old one. Update your address book.")
        elif has_secret:
            say("The secret is the same as before. --secret issues a new one.")
    elif paired:
        for key in ("secret_env", "secret_file"):
            entry.pop(key, None)
        entry |= {"proof": paired.proof} | ({"signer": paired.signer} if paired.signer else {})
        signer = f" The signer {paired.signer} now counts for this address." * bool(paired.signer)
        say(f"\nPaired with {address}. Its mail is proven by {_PROOFS[paired.proof]}.{signer}")
        if has_secret:
            say("That replaces its secret, which no longer proves anything.")
    else:
        say(f"\n{address} may write. Its mail needs a DKIM signature, which was not tried.")
    return address


def _is_account(setup: MailboxSetup, address: str) -> bool:
    return canonical(address) == canonical(setup.settings.address)


def _has_one_account(setup: MailboxSetup) -> bool:
    question = f"\nWill you write to your agents from {setup.settings.address} itself?"
    return is_interactive() and agrees(question, default=True)


def _pair_with_user(setup: MailboxSetup, owner: str | None, seconds: float | None) -> Paired:
    """Pair, each time with a new code, until the mail is from the person at the terminal."""
    while True:
        paired = _despite_outages(lambda: _pair(setup, owner, seconds))
        unusable = paired.proof == "secret" and setup.settings.aliases == "none"
        if unusable and is_interactive() and not (owner or _is_account(setup, paired.address)):
            say(f"{paired.why}. {_NO_SECRETS}")
        elif owner or agrees(f"The code came from {paired.address}. Is that you?", default=True):
            return paired


def _despite_outages(step: Callable[[], T]) -> T:
    """Run a step that needs the server. At a terminal, an outage does not cost the answers."""
    while True:
        try:
            return step()
        except Temporary as error:
            if not (is_interactive() and agrees(f"{error}\nTry again?", default=True)):
                raise


def _known_unsigned(address: str, mailbox: Mailbox) -> str | None:
    """Why no signature will do for this sender, where the address alone tells."""
    provider = provider_of(address)
    neighbours = address.partition("@")[2] == mailbox.address.partition("@")[2]
    if provider == "outlook" or (provider == "microsoft365" and not neighbours):
        return "Microsoft does not sign To"
    if provider == mailbox.provider == "proton":
        return "Mail from Proton to Proton is not signed"
    return None


def _issue_secret(setup: MailboxSetup, entry: dict[str, Any]) -> None:
    """A file of ours is written over. The user's own file or variable is only let go of."""
    name = str(entry.get("secret_file"))
    if not re.fullmatch(rf"{SECRET_FILE}\w+", name):
        name = SECRET_FILE + random_word(4)
    entry.pop("secret_env", None)
    entry["secret_file"] = name
    setup.keep(name, random_word(SECRET_LENGTH))


def _entry(setup: MailboxSetup, address: str) -> dict[str, Any] | None:
    same = (s for s in setup.senders if canonical(str(s.get("address"))) == canonical(address))
    return next(same, None)


def _pair(setup: MailboxSetup, owner: str | None, seconds: float | None) -> Paired:
    pairing = Pairing(setup.settings, owner)
    if seconds is None and not is_interactive():
        seconds = UNATTENDED_SECONDS

    async def wait() -> Paired:
        async with checks.watch(setup.settings, setup.tokens) as arrivals, asyncio.timeout(seconds):
            say(f"\nNow send a new mail from {owner or 'your own address'}:\n")
            print(f"  To:      {pairing.address}\n  Subject: {pairing.code}\n")
            link = f"mailto:{quote(pairing.address, '@')}?subject={quote(pairing.code)}"
            print(f"  {link}\n")
            show_qr_code(link, "Or point your phone's camera at this, and send the mail it opens:")
            loop = asyncio.get_running_loop()
            loop.call_later(HINT_SECONDS, note, _HINT)
            with busy("Waiting for that mail. Ctrl-C gives up."):
                while True:
                    try:
                        if paired := await pairing.judge(arrival := await arrivals.get()):
                            return paired
                    except Refused as refusal:
                        note(f"A mail came, but {refusal.detail}. Send another.")
                    except Temporary as error:
                        note(f"The mail came, but {error}. Trying again.")
                        loop.call_later(DNS_PAUSE, arrivals.put_nowait, arrival)

    try:
        return asyncio.run(wait())
    except TimeoutError:
        fail(f"pairing did not finish in {seconds:g} seconds. Nothing was changed.")


def finish(setup: MailboxSetup, person: str | None, owner: str | None) -> None:
    """Write everything, and say what comes next. `person` is new or changed; `owner` was named."""
    home, mailbox = setup.home, setup.settings

    def baseline() -> dict[str, str]:
        with busy("Noting where the old mail ends"):
            return asyncio.run(checks.baseline(mailbox, setup.tokens))

    cursors = _despite_outages(baseline)
    changed = setup.new_secrets or setup.before != setup.table | {"senders": setup.senders}
    new_login = setup.new_login
    setup.save()
    client, running = Client(home), home.serving()
    # Mail that came since an earlier set-up of this address is old mail.
    is_new = fold(setup.before.get("address")) != mailbox.address and not running
    start_reading_at(client, cursors, f"imap {mailbox.address} " if is_new else None)
    say(f"\nWrote {home.config}" if changed else "\nThe config is as it was.")

    settings = client.settings
    assert settings.mailbox
    senders = settings.mailbox.senders
    reader = next(
        (s for s in senders if canonical(s.address) == canonical(person or owner or "")), senders[0]
    )
    outdated = welcome(client, reader.address if person else None)
    say("\n".join(directions.places(settings)))
    then = " It mails you a welcome with your agents' addresses." * bool(person)
    if not running:
        say(f"\nNext: `mailgate serve`, or `mailgate service install` to keep it running.{then}")
    elif outdated or new_login:
        say(f"\nNext: restart the gateway (process {running}), which has the old [mailbox].{then}")
    elif changed:
        say(f"\nThe running gateway uses this from now on, without a restart.{then}")
    # A secret is shown only to a person. The welcome and `agents --vcard` also have it.
    secret = reader.secret_env or reader.secret_file
    configured = reader.secret() if is_interactive() and reader.secret_file else None
    shown = {reader.address: current_secret(configured or "SECRET", read_leaks(home))}
    book = replace(addressing(mailbox, secrets=False), secrets=shown if secret else {})
    agent = [*settings.agents, "help"][0]
    first, help_ = book.address(agent, reader.address), book.address("help", reader.address)
    if book.has_address(agent, reader.address):
        say(f"Write to {first}, or to {help_} for the list of agents.")
    elif book.replies_only:
        say(f"To start a thread, reply to the welcome, and start with @{agent} or another agent.")
    else:
        say(f"Write to {first}, and start with @{agent}, or with @help for the list of agents.")
    if secret and shown[reader.address] == "SECRET":
        say(_where_secret_is(home, reader))
    elif person and not book.replies_only:
        show_qr_code(f"mailto:{quote(first, '@')}", "Point your phone's camera at this to write:")
    say("`mailgate doctor` checks the rest, such as the agents' login.")
    if (program := directions.program()) != "mailgate":
        say(f"`mailgate` is not on your PATH. Type this for it: {program}")


def _where_secret_is(home: Home, sender: Sender) -> str:
    leaks = read_leaks(home)
    leaked = any(sender.address in leak.senders for leak in leaks)
    with suppress(ConfigError):  # its variable may be set for the gateway alone
        leaked = any(leak.secret == sender.secret() for leak in leaks)
    if leaked:
        command = f"mailgate agents --vcard --for {sender.address}"
        return f"SECRET was replaced after a leak. `{command}` prints the addresses."
    return f"SECRET is in {sender.secret_file or f'${sender.secret_env}'}"
