"""The selected folder as one client knows it, and the commands about its mails.

Sequence numbers change only when the client is told (RFC 3501 §7.4.1), so the folder's changes
wait here until they may be reported. That state belongs to the Maildir's worker thread, as do the
methods that are not coroutines. No mail is ever \\Recent, a flag that RFC 9051 has dropped.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pymap.parsing.specials import SequenceSet

from mailgate.transports.local import fetch, search, sorting, threads
from mailgate.transports.local.fetch import MailFile
from mailgate.transports.local.folder import (
    DELETED,
    MAX_KEYWORDS,
    SEEN,
    SYSTEM_FLAGS,
    CommandRefused,
    FlagChange,
    Folder,
)
from mailgate.transports.local.maildir import Maildir
from mailgate.transports.local.wire import BadCommand, ImapCommand, Wire

T = TypeVar("T")

_BATCH_MAILS = 200  # the most that a reader thread takes at a time
_BATCH_BYTES = 1024 * 1024  # it stops early once it has read this much
_BY_NUMBER = ("FETCH", "SEARCH", "SORT", "STORE", "THREAD")  # no EXPUNGE may be sent during these


def _numbers(verb: str, numbers: Iterable[int]) -> bytes:
    return _untagged([" ".join([verb, *map(str, numbers)])])


def _set(uids: Iterable[int]) -> str:
    return bytes(SequenceSet.build(uids)).decode()


class Selection:
    def __init__(self, wire: Wire, maildir: Maildir, folder: Folder, writable: bool) -> None:
        self.writable = writable
        self._wire, self._maildir, self._folder = wire, maildir, folder
        self._uids: list[int] = []  # by sequence number
        self._changed: set[int] = set()  # UIDs that the client has yet to hear of
        self._flag_names: dict[str, str] = {}  # as the client knows them
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._last: MailFile | None = None  # clients fetch a large mail in many small pieces

    async def open(self) -> None:
        await self._wire.send(await self._maildir.run(self._open))

    def close(self) -> None:
        """Stop following the folder. Call it on the event loop."""
        self._maildir.worker.submit(self._maildir.stop_listening, self._folder, self._on_change)

    async def report(self, after: ImapCommand) -> None:
        """Tell the client what has changed, as far as RFC 3501 §7.4.1 allows after a command."""
        if after.verb != "FETCH":
            self._last = None
        await self._report(after.by_uid or after.verb not in _BY_NUMBER)

    async def push(self, until: asyncio.Future[Any]) -> None:
        """Report changes as they happen (RFC 2177)."""
        self._last = None
        until.add_done_callback(lambda _: self._news.set())
        while not until.done():
            self._news.clear()
            await self._report(expunges=True)
            await self._news.wait()

    async def fetch(self, request: ImapCommand) -> str | None:
        command = await request.parse()
        items = fetch.items(command.attributes, request.text)
        await self._report(expunges=False)
        uids = await self._maildir.run(self._chosen, command.sequence_set)
        newly_seen: set[int] = set()
        if self.writable and any(item.set_seen for item in command.attributes):
            newly_seen = await self._maildir.run(self._store, uids, FlagChange.ADD, [SEEN], True)

        def answer(mail: MailFile) -> list[bytes | memoryview]:
            return fetch.response(mail, items, with_flags=mail.uid in newly_seen)

        done = answered = 0
        while done < len(uids):
            count, responses = await self._read(uids[done : done + _BATCH_MAILS], answer)
            await self._wire.send(*(piece for response in responses for piece in response))
            done, answered = done + count, answered + len(responses)
        return "EXPUNGEISSUED" if answered < done else None

    async def search(self, request: ImapCommand) -> None:
        found = await self._matching(request, lambda _: None)
        await self._wire.send(_numbers("SEARCH", (number for number, _ in found)))

    async def sort(self, request: ImapCommand) -> None:
        criteria, query = request.as_search()
        order = sorting.Order(criteria)
        found = await self._matching(query, order.values)
        numbers = await self._loop.run_in_executor(self._maildir.readers, order.sort, found)
        await self._wire.send(_numbers("SORT", numbers))

    async def thread(self, request: ImapCommand) -> None:
        algorithm, query = request.as_search()
        if algorithm not in threads.ALGORITHMS:
            raise BadCommand(f"THREAD takes {' or '.join(threads.ALGORITHMS)}")
        found = await self._matching(query, threads.summary)
        readers = self._maildir.readers
        line = await self._loop.run_in_executor(readers, threads.response, algorithm, found)
        await self._wire.send(line.encode())

    async def store(self, request: ImapCommand) -> None:
        command = await request.parse()
        self._require_writable()
        change = FlagChange[command.mode.name]
        uids = await self._maildir.run(self._chosen, command.sequence_set)
        flags = sorted(map(str, command.flag_set))
        await self._maildir.run(self._store, uids, change, flags, command.silent)

    async def copy(self, request: ImapCommand) -> str | None:
        """COPY, and MOVE (RFC 6851), which removes a mail only once its copy is on disk."""
        command, moving = await request.parse(), request.verb == "MOVE"
        if moving:
            self._require_writable()

        def copy() -> str | None:
            target = self._maildir.folder(command.mailbox, "TRYCREATE")
            self._folder.refresh()
            copies = self._folder.copy(self._chosen(command.sequence_set), target)
            if not copies:
                return None
            if moving:
                self._folder.expunge(copies)
            return f"COPYUID {target.validity} {_set(copies)} {_set(copies.values())}"

        code = await self._maildir.run(copy)
        if moving and code:  # it must come before the expunges
            await self._wire.send(f"* OK [{code}] Moved\r\n".encode())
        return None if moving else code

    async def expunge(self, request: ImapCommand) -> None:
        self._require_writable()
        among = (await request.parse()).uid_set if request.by_uid else None

        def expunge() -> None:
            self._folder.refresh()
            folder = self._folder
            entries = map(folder.entries.get, self._chosen(among) if among else self._uids)
            folder.expunge([e.uid for e in entries if e and DELETED in folder.flags(e)])

        await self._maildir.run(expunge)

    async def _matching(
        self, request: ImapCommand, use: Callable[[MailFile], T]
    ) -> list[tuple[int, T]]:
        """Run a search. Return each hit's sequence number or UID, with what `use` makes of it."""
        command = await request.parse()
        await self._report(expunges=False)
        try:
            fits = await self._maildir.run(search.criteria, command.keys, self._chosen)
        except RecursionError:
            raise BadCommand("[LIMIT] The search is nested too deeply") from None

        def hit(mail: MailFile) -> tuple[int, T] | None:
            return (mail.uid if request.by_uid else mail.number, use(mail)) if fits(mail) else None

        done = 0
        found: list[tuple[int, T]] = []
        while done < len(self._uids):
            count, hits = await self._read(self._uids[done : done + _BATCH_MAILS], hit)
            done += count
            found += filter(None, hits)
        return found

    async def _report(self, expunges: bool) -> None:
        await self._wire.send(await self._maildir.run(self._changes, expunges))

    async def _read(self, uids: list[int], use: Callable[[MailFile], T]) -> tuple[int, list[T]]:
        """Apply `use` to the first few of these mails, skipping those that are gone.

        Returns how many UIDs were dealt with, and the results.
        """

        def batch() -> tuple[int, list[T]]:
            results, bytes_read = [], 0
            for count, uid in enumerate(uids, 1):
                for _ in range(2):
                    if not (entry := self._folder.entries.get(uid)):
                        break
                    mail = MailFile(self._folder, entry, self._number(uid), self._last)
                    try:
                        results.append(use(mail))
                    except FileNotFoundError:  # renamed or removed just now
                        self._maildir.worker.submit(self._folder.refresh, [entry.file]).result()
                        continue
                    self._last, bytes_read = mail, bytes_read + mail.bytes_read
                    break
                if bytes_read > _BATCH_BYTES:
                    return count, results
            return len(uids), results

        return await self._loop.run_in_executor(self._maildir.readers, batch)

    def _require_writable(self) -> None:
        if not self.writable:
            raise CommandRefused("[READ-ONLY] The folder was opened with EXAMINE")

    def _open(self) -> bytes:
        folder = self._folder
        folder.scan()
        self._maildir.listen(folder, self._on_change)
        self._uids = list(folder.entries)
        lines = [
            *self._flag_lines(),
            f"{len(self._uids)} EXISTS",
            "0 RECENT",
            f"OK [UIDVALIDITY {folder.validity}] UIDs are valid",
            f"OK [UIDNEXT {folder.next_uid}] The next UID",
        ]
        unseen = (
            n for n, entry in enumerate(folder.entries.values(), 1) if "S" not in entry.letters
        )
        if first := next(unseen, None):
            lines.append(f"OK [UNSEEN {first}] The first unread mail")
        return _untagged(lines)

    def _on_change(self, uid: int) -> None:
        if not self._changed:
            self._loop.call_soon_threadsafe(self._news.set)
        self._changed.add(uid)

    def _number(self, uid: int) -> int:
        return bisect_left(self._uids, uid) + 1

    def _chosen(self, chosen: SequenceSet) -> list[int]:
        """Return the UIDs in a set. The cost does not depend on how wide its ranges are."""
        uids, spans = self._uids, []
        star = uids[-1] if chosen.uid and uids else len(uids)
        for item in chosen.value:
            ends = item if isinstance(item, tuple) else (item, item)
            low, high = sorted(end if isinstance(end, int) else star for end in ends)
            if chosen.uid:
                spans.append((bisect_left(uids, low), bisect_right(uids, high)))
            else:
                spans.append((low - 1, high))
        result, reached = [], 0
        for start, stop in sorted(spans):
            result += uids[max(start, reached) : stop]
            reached = max(reached, stop)
        return result

    def _store(
        self, uids: list[int], change: FlagChange, flags: Sequence[str], silent: bool
    ) -> set[int]:
        """Set flags. With `silent`, return the UIDs that changed, which are not reported."""
        self._folder.refresh()
        others = self._changed.copy()
        self._folder.set_flags(uids, change, flags)
        if not silent:
            self._changed.update(uids)
            return set()
        ours = {uid for uid in uids if uid in self._changed and uid in self._folder.entries}
        self._changed -= ours - others
        return ours

    def _changes(self, expunges: bool) -> bytes:
        self._folder.refresh()
        folder, lines = self._folder, self._flag_lines()
        highest = self._uids[-1] if self._uids else 0
        changed, self._changed = sorted(self._changed), set()
        known = changed[: bisect_right(changed, highest)]
        # A mail that came and went between two reports was never given a number.
        gone = {
            u for u in known if u not in folder.entries and self._uids[self._number(u) - 1] == u
        }
        if not expunges:
            self._changed = gone
        elif gone:
            lines += [f"{self._number(uid)} EXPUNGE" for uid in sorted(gone, reverse=True)]
            self._uids = [uid for uid in self._uids if uid not in gone]
        if arrived := [uid for uid in changed[len(known) :] if uid in folder.entries]:
            self._uids += arrived
            lines.append(f"{len(self._uids)} EXISTS")
        for entry in filter(None, map(folder.entries.get, known)):
            flags = " ".join(folder.flags(entry))
            lines.append(f"{self._number(entry.uid)} FETCH (UID {entry.uid} FLAGS ({flags}))")
        return _untagged(lines)

    def _flag_lines(self) -> list[str]:
        if self._flag_names == self._folder.flag_names:
            return []
        self._flag_names = self._folder.flag_names
        names = " ".join(self._flag_names.values())
        more = " \\*" if len(self._flag_names) < len(SYSTEM_FLAGS) + MAX_KEYWORDS else ""
        permanent = names + more if self.writable else ""
        return [f"FLAGS ({names})", f"OK [PERMANENTFLAGS ({permanent})] These are kept"]


def _untagged(lines: list[str]) -> bytes:
    return "".join(f"* {line}\r\n" for line in lines).encode()
