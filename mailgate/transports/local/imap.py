"""One IMAP connection (RFC 3501): its states, the login, and the commands about folders.

A command that fails is answered NO or BAD and the connection stays. Commands about the mails of
the selected folder are in `selection`.
"""

import asyncio
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from functools import partial
from ssl import SSLError

import structlog

from mailgate.mail.model import MAX_SIZE
from mailgate.transports.local.folder import CommandRefused
from mailgate.transports.local.listener import Client
from mailgate.transports.local.logins import MAX_FAILURES, Logins
from mailgate.transports.local.maildir import DISK_ERRORS, SPECIAL, Maildir
from mailgate.transports.local.selection import Selection
from mailgate.transports.local.smtp import ascii_only
from mailgate.transports.local.wire import BadCommand, Bye, ImapCommand, Wire, string

log = structlog.get_logger()

BUSY = b"* BYE [UNAVAILABLE] Too many connections; try again later\r\n"
_EXTENSIONS = (
    f"APPENDLIMIT={MAX_SIZE} CHILDREN IDLE MOVE NAMESPACE SORT SPECIAL-USE "
    "THREAD=ORDEREDSUBJECT THREAD=REFERENCES UIDPLUS UNSELECT"
)

# A handler returns the response code of its OK, if there is one.
Handler = Callable[[ImapCommand], Awaitable[str | None]]


def matches(pattern: str, name: str) -> bool:
    """Whether a LIST pattern fits a name (RFC 3501 §6.3.8), without a regex's backtracking."""
    if name == "INBOX":
        pattern = pattern.upper()
    reached = {0}  # the lengths of the name's prefixes that match the pattern so far
    for token in re.findall(r"[*%]+|.", pattern, re.DOTALL):
        if "*" in token:
            reached = set(range(min(reached), len(name) + 1))
        elif "%" in token:
            for at in range(len(name)):
                if at in reached and name[at] != ".":
                    reached.add(at + 1)
        elif not (reached := {at + 1 for at in reached if name[at : at + 1] == token}):
            return False
    return len(name) in reached


def _parents(names: list[str]) -> set[str]:
    return {name[:at] for name in names for at, letter in enumerate(name) if letter == "."}


class ImapConnection:
    def __init__(self, client: Client, logins: Logins, maildir: Maildir) -> None:
        self._client, self._logins, self._maildir = client, logins, maildir
        self._wire = Wire(client)
        self._needs_tls = client.tls is not None and not client.implicit_tls
        self._failures = 0
        self._selection: Selection | None = None

    async def serve(self) -> None:
        await self._wire.open()
        goodbye = "* BYE Closing the connection\r\n"
        try:
            await self._say(f"* OK [{self._capabilities()}] mailgate is ready")
            while (request := await self._wire.request()).verb != "LOGOUT":
                if request.verb == "STARTTLS" and self._needs_tls:
                    await self._wire.start_tls(request.tag + b" OK Begin TLS\r\n")
                    self._needs_tls = False
                    continue
                answer = request.fault or await self._answer(request)
                await self._say(f"{request.tag.decode()} {ascii_only(answer)}")
                if self._failures >= MAX_FAILURES:
                    raise Bye("Too many failed logins")
            self._wire.close(b"* BYE Logged out\r\n%b OK Done\r\n" % request.tag)
            await self._wire.flushed()
        except Bye as bye:
            goodbye = f"* BYE {bye}\r\n"
        finally:
            self._deselect()
            self._wire.close(goodbye.encode())

    async def _answer(self, request: ImapCommand) -> str:
        try:
            code = await self._handler(request)(request)
            if self._selection:
                await self._selection.report(request)
        except BadCommand as error:
            return f"BAD {error}"
        except CommandRefused as error:
            return f"NO {error}"
        except (ConnectionError, TimeoutError, SSLError, EOFError):
            raise
        except DISK_ERRORS as error:
            log.error("IMAP command failed", command=request.verb, error=str(error))
            return f"NO [UNAVAILABLE] {error}"
        except Exception:
            log.exception("IMAP command failed", command=request.verb)
            return "NO [SERVERBUG] The gateway failed; its log has the cause"
        return f"OK [{code}] Done" if code else "OK Done"

    def _handler(self, request: ImapCommand) -> Handler:
        logged_in, selection = self._client.logged_in, self._selection
        match request.verb:
            case "CAPABILITY":
                return partial(self._untagged, self._capabilities())
            case "ID":
                return partial(self._untagged, 'ID ("name" "mailgate")')
            case "NOOP":
                return self._noop
            case "AUTHENTICATE" if not logged_in:
                return self._authenticate
            case "LOGIN" if not logged_in:
                return self._login
        if not logged_in:
            raise BadCommand("Log in first")
        handlers: dict[str, Handler] = {
            "APPEND": self._append,
            "CREATE DELETE RENAME SUBSCRIBE UNSUBSCRIBE": self._manage_folder,
            "EXAMINE SELECT": self._select,
            "IDLE": self._idle,
            "LIST LSUB": self._list,
            "NAMESPACE": partial(self._untagged, 'NAMESPACE (("" ".")) NIL NIL'),
            "STATUS": self._status,
        }
        if selection:
            handlers |= {
                "CHECK": self._noop,
                "CLOSE UNSELECT": self._close,
                "COPY MOVE": selection.copy,
                "EXPUNGE": selection.expunge,
                "FETCH": selection.fetch,
                "SEARCH": selection.search,
                "SORT": selection.sort,
                "STORE": selection.store,
                "THREAD": selection.thread,
            }
        for verbs, handler in handlers.items():
            if request.verb in verbs.split():
                return handler
        raise BadCommand("Unknown command" + ("" if selection else ", or no folder is selected"))

    def _capabilities(self) -> str:
        login = "STARTTLS LOGINDISABLED" if self._needs_tls else "AUTH=PLAIN SASL-IR"
        # Some clients never ask again after the login, so the extensions are named before it too.
        words = "CAPABILITY IMAP4rev1 ID LITERAL+ " + _EXTENSIONS
        return words if self._client.logged_in else f"{words} {login}"

    async def _say(self, *lines: str) -> None:
        await self._wire.send("".join(f"{line}\r\n" for line in lines).encode())

    async def _untagged(self, line: str, _: ImapCommand) -> None:
        await self._say(f"* {line}")

    async def _noop(self, _: ImapCommand) -> None:
        """Do nothing. Changes are reported after every command, so also after this one."""

    async def _login(self, request: ImapCommand) -> str:
        self._require_tls()
        command = await request.parse()
        return await self._check_login(command.userid, command.password)

    async def _authenticate(self, request: ImapCommand) -> str:
        self._require_tls()
        words = request.text.split()[2:]
        if not words or words[0].upper() != b"PLAIN":
            raise CommandRefused('[CANNOT] Only PLAIN is offered: choose "normal password"')
        if len(words) == 1:
            await self._say("+ ")
            words.append((await self._wire.line()).strip())
        try:
            _, user, password = b64decode(words[1], validate=True).split(b"\0")  # RFC 4616 §2
        except ValueError:
            raise BadCommand("The login was cancelled or malformed") from None
        return await self._check_login(user, password)

    def _require_tls(self) -> None:
        if self._needs_tls:
            raise CommandRefused("[PRIVACYREQUIRED] Switch on TLS or STARTTLS in the mail client")

    async def _check_login(self, user: bytes, password: bytes) -> str:
        if not await self._logins.check(self._client.peer, user, password):
            self._failures += 1
            raise CommandRefused("[AUTHENTICATIONFAILED] Wrong user name or password")
        self._client.mark_logged_in()
        return self._capabilities()

    async def _select(self, request: ImapCommand) -> str:
        name = (await request.parse()).mailbox
        self._deselect()
        folder = await self._maildir.run(self._maildir.folder, name)
        writable = request.verb == "SELECT"
        self._selection = Selection(self._wire, self._maildir, folder, writable)
        try:
            await self._selection.open()
        except DISK_ERRORS:
            self._deselect()
            raise
        return "READ-WRITE" if writable else "READ-ONLY"

    async def _close(self, request: ImapCommand) -> None:
        if request.verb == "CLOSE" and self._selection and self._selection.writable:
            await self._selection.expunge(request)
        self._deselect()

    def _deselect(self) -> None:
        if self._selection:
            self._selection.close()
        self._selection = None

    async def _idle(self, _: ImapCommand) -> None:
        await self._say("+ Idling")
        line = asyncio.create_task(self._wire.line())
        try:
            if self._selection:
                await self._selection.push(until=line)
            if (await line).strip().upper() != b"DONE":
                raise BadCommand("IDLE ends with DONE")
        finally:
            line.cancel()

    async def _append(self, request: ImapCommand) -> str:
        command = await request.parse()
        if len(command.messages) != 1 or not request.mail:
            raise CommandRefused("[CANNOT] APPEND takes one mail, which is not empty")
        flags, when = command.messages[0].flag_set, command.messages[0].when
        validity, uid = await self._maildir.append(
            command.mailbox, request.mail, sorted(map(str, flags)), when and when.timestamp()
        )
        return f"APPENDUID {validity} {uid}"

    async def _manage_folder(self, request: ImapCommand) -> None:
        command, maildir = await request.parse(), self._maildir
        match request.verb:
            case "CREATE":
                await maildir.run(maildir.create, command.mailbox.removesuffix("."))
            case "DELETE":
                await maildir.run(maildir.delete, command.mailbox)
            case "RENAME":
                await maildir.run(maildir.rename, command.from_mailbox, command.to_mailbox)
            case _:
                await maildir.run(maildir.subscribe, command.mailbox, request.verb == "SUBSCRIBE")

    async def _list(self, request: ImapCommand) -> None:
        # The two options that come with SPECIAL-USE (RFC 6154 §2), which pymap does not know.
        text = re.sub(rb"(?i) RETURN \([A-Z -]*\)(?=\r?\n\Z)", b"", request.text)
        request.text, special_only = re.subn(rb"(?i)(?<= LIST) \(SPECIAL-USE\)", b"", text)
        command = await request.parse()
        if not command.filter:
            await self._say(f'* {request.verb} (\\Noselect) "." ""')
            return
        pattern, subscribed = command.ref_name + command.filter, request.verb == "LSUB"

        def lines() -> list[str]:
            names = self._maildir.subscribed() if subscribed else self._maildir.names()
            parents, found = _parents(self._maildir.names()), []
            # LSUB names a parent only where % stops at it (RFC 3501 §6.3.9).
            implied = _parents(names) if not subscribed or pattern.endswith("%") else set()
            for name in SPECIAL if special_only else [*names, *sorted(implied - set(names))]:
                if matches(pattern, name):
                    marks = "\\HasChildren" if name in parents else "\\HasNoChildren"
                    if name in SPECIAL:
                        marks += f" \\{name}"
                    if name not in names:
                        marks += " \\Noselect"
                    found.append(f'* {request.verb} ({marks}) "." {string(name.encode()).decode()}')
            return found

        await self._say(*await self._maildir.run(lines))

    async def _status(self, request: ImapCommand) -> None:
        command = await request.parse()

        def count() -> dict[str, int]:
            folder = self._maildir.folder(command.mailbox)
            folder.refresh()
            return {
                "MESSAGES": len(folder.entries),
                "RECENT": 0,
                "UIDNEXT": folder.next_uid,
                "UIDVALIDITY": folder.validity,
                "UNSEEN": sum("S" not in entry.letters for entry in folder.entries.values()),
            }

        counts = await self._maildir.run(count)
        asked = (item.value.decode() for item in command.status_list)
        items = " ".join(f"{item} {counts[item]}" for item in asked if item in counts)
        await self._say(f"* STATUS {string(command.mailbox.encode()).decode()} ({items})")
