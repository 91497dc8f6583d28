"""THREAD (RFC 5256 §3). Nothing here recurses, since a thread can be as deep as its folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from mailgate.transports.local import sorting
from mailgate.transports.local.fetch import MailFile
from mailgate.transports.local.mime import tokens, unquoted

MAX_REFERENCES = 1000  # of one mail; the last ones count


class Summary(NamedTuple):
    """What threading needs of a mail."""

    message_id: bytes | None
    references: list[bytes]  # its parent last
    subject: sorting.Subject
    sent: int


Mails = Sequence[tuple[int, Summary]]  # each with its sequence number or UID, lowest first


@dataclass(eq=False)
class Node:
    """A mail in a thread. Without `mail` it is a dummy, which stands for one that is not here."""

    number: int = 0
    mail: Summary | None = None
    parent: "Node | None" = None  # kept only while references are linked
    children: list["Node"] = field(default_factory=list)

    @property
    def first_mail(self) -> Summary:
        """Its own mail, or for a dummy that of its first child."""
        return self.mail or self.children[0].first_mail

    @property
    def is_reply(self) -> bool:
        return self.mail is not None and self.mail.subject.is_reply


def summary(mail: MailFile) -> Summary:
    def ids(name: bytes) -> list[bytes]:
        found = re.findall(rb"<([^<>]*)>", mail.whole.value(name) or b"")
        return [_normalized(text) for text in found[-MAX_REFERENCES:] if b"@" in text]

    return Summary(
        next(iter(ids(b"message-id")), None),
        ids(b"references") or ids(b"in-reply-to")[:1],
        sorting.subject(mail),
        sorting.sent_date(mail),
    )


def _normalized(message_id: bytes) -> bytes:
    """Remove the quotes, spaces and comments, which make no difference to an id."""
    if not re.search(rb'["(\s]', message_id):
        return message_id
    return b"".join(unquoted(word) for word, _ in tokens(message_id) if not word.startswith(b"("))


def _by_date(node: Node) -> tuple[int, int]:
    return (node.mail.sent, node.number) if node.mail else min(map(_by_date, node.children))


def _by_subject(mails: Mails) -> list[Node]:
    """ORDEREDSUBJECT: the first mail with a subject is the parent of all the others."""
    roots: dict[str, Node] = {}
    for node in sorted((Node(*mail) for mail in mails), key=_by_date):
        root = roots.setdefault(node.first_mail.subject.base, node)
        if root is not node:
            root.children.append(node)
    return list(roots.values())


def _by_references(mails: Mails) -> list[Node]:
    """REFERENCES."""
    return _merge_subjects(_prune(_link(mails)))


def _link(mails: Mails) -> list[Node]:
    """Steps 1 and 2: link the mails by their references, and return the roots."""
    by_id: dict[bytes, Node] = defaultdict(Node)
    without_id = []
    for number, mail in mails:
        if mail.message_id and not by_id[mail.message_id].mail:
            node = by_id[mail.message_id]
        else:  # of several mails with one id, the first has it
            without_id.append(node := Node())
        node.number, node.mail = number, mail
        ancestors = [by_id[reference] for reference in mail.references]
        for parent, child in pairwise(ancestors):
            if not child.parent:
                _adopt(parent, child)
        if node.parent:  # a mail's own references count for more than those of others
            node.parent.children.remove(node)
            node.parent = None
        if ancestors:
            _adopt(ancestors[-1], node)
    return [node for node in (*by_id.values(), *without_id) if not node.parent]


def _adopt(parent: Node, child: Node) -> None:
    """Link the two, unless that would make a loop."""
    above: Node | None = parent
    while above and above is not child:
        above = above.parent if child.children else None
    if not above:
        child.parent = parent
        parent.children.append(child)


def _prune(roots: list[Node]) -> list[Node]:
    """Step 3: put each dummy's children in its place. A root stays if it joins several."""
    nodes = list(roots)
    for node in nodes:  # the list grows, with parents before their children
        nodes += node.children
    for node in reversed(nodes):
        node.children = [
            kept for child in node.children for kept in ([child] if child.mail else child.children)
        ]
    return [
        kept
        for root in roots
        for kept in ([root] if root.mail or len(root.children) > 1 else root.children)
    ]


def _merge_subjects(roots: list[Node]) -> list[Node]:
    """Steps 4 and 5: join the threads that have the same base subject."""
    threads: list[Node] = []
    by_subject = defaultdict(list)
    for root in sorted(roots, key=_by_date):
        root.children.sort(key=_by_date)
        if base := root.first_mail.subject.base:
            by_subject[base].append(root)
        else:
            threads.append(root)
    for group in by_subject.values():
        top = head = min(group, key=lambda node: (node.mail is not None, node.is_reply))
        for node in group:
            if node is head:
                continue
            if not node.mail:
                top.children += node.children
            elif not top.mail or (node.is_reply and not top.is_reply):
                top.children.append(node)
            else:
                top = Node(children=[top, node])
        threads.append(top)
    return threads


ALGORITHMS: dict[str, Callable[[Mails], list[Node]]] = {
    "ORDEREDSUBJECT": _by_subject,
    "REFERENCES": _by_references,
}


def response(algorithm: str, mails: Mails) -> str:
    """The THREAD response (RFC 5256 §4), with all siblings in the order of their dates."""

    def bracketed(siblings: list[Node]) -> list[Node | str]:
        latest_first = sorted(siblings, key=_by_date, reverse=True)
        return [item for node in latest_first for item in (")", node, "(")]

    stack = bracketed(ALGORITHMS[algorithm](mails))
    pieces = ["* THREAD " if stack else "* THREAD"]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            pieces.append(item)
            continue
        if item.mail:
            pieces.append(f"{item.number} " if item.children else str(item.number))
        stack += item.children if len(item.children) == 1 else bracketed(item.children)
    return "".join(pieces) + "\r\n"
