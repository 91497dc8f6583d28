"""`/schedules`: listing a sender's own schedules, and pausing, resuming or deleting one."""

from collections.abc import Iterator

from mailgate.gateway.settings import Config
from mailgate.gateway.work import schedules
from mailgate.mail.model import Content, Link, Listed
from mailgate.mail.sanitize import one_line
from mailgate.store.messages import Message
from mailgate.store.schedules import Source, StoredSchedule
from mailgate.store.store import Store

ARGUMENT = r"(pause|resume|delete) [\w.-]+"


def carry_out(store: Store, config: Config, mail: Message) -> Content:
    schedules.follow_config(store, config)
    verb, _, name = mail.intent.argument.lower().partition(" ")
    done = f"{_change(store, config, mail.author, verb, name)} " if verb else ""
    own = [each for each in store.schedules.all() if each.owner == mail.author]
    if not own:
        advice = "To set one up, tell an agent what to do and when."
        return Content("notice", f"{done}You have no schedules. {advice}")
    blocks = tuple(
        Listed(each.name, "\n".join(one_line(line, 300) for line in schedules.described(each)))
        for each in own
    )
    links = tuple(link for each in own for link in _links(each))
    return Content("notice", f"{done}These are your schedules.", blocks, links)


def _change(store: Store, config: Config, sender: str, verb: str, name: str) -> str:
    stored = store.schedules.named(name)
    if stored is None or stored.owner != sender:
        return f"You have no schedule `{name}`."
    if verb == "pause":
        store.schedules.update(stored, paused=True)
        return f"`{name}` is paused."
    if verb == "resume":
        schedules.resume(store, config.settings, stored)
        return f"`{name}` runs again."
    if stored.source is Source.CONFIG:
        store.schedules.update(stored, paused=True)
        return f"`{name}` is paused. To delete it, take it out of the config."
    store.schedules.remove(stored)
    return f"`{name}` is deleted."


def _links(stored: StoredSchedule) -> Iterator[Link]:
    verbs = ["resume" if stored.paused else "pause"]
    for verb in verbs if stored.source is Source.CONFIG else (*verbs, "delete"):
        yield Link(f"{verb.capitalize()} {stored.name}", f"/schedules {verb} {stored.name}")
