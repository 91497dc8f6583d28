"""Finds a clicked element of an HTML file again, by its tag, its text and the text around it.

The browser makes such an anchor, and `web/static/frame.js` applies the same rule to the page as
its scripts have left it. Here only the source is known. Beyond a text anchor's keys it has:

- `tag`, and `length`: that of the element's whole text, of which `quote` may be only the start.
- `twins`: how many elements had the same tag, text and surroundings, itself among them.
"""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mailgate.mail.parse.elements import Node


class Elements:
    def __init__(self, html: str) -> None:
        from mailgate.mail.parse.elements import nodes  # loads lxml

        self._text, found = nodes(html)
        self._by_selector = {node.selector: node for node in found}
        self._by_shape: dict[tuple[str, int], list[Node]] = defaultdict(list)
        for node in found:
            self._by_shape[node.tag, node.end - node.start].append(node)

    def find(self, anchor: dict[str, Any]) -> "Node | None":
        """None if it is gone, or if another element could be meant."""
        prefix, quote, suffix = ("".join(anchor[k].split()) for k in ("prefix", "quote", "suffix"))
        text, selector = self._text, anchor["selector"]

        def sides(node: "Node") -> int:
            """How many of its two sides are unchanged. An empty one was the edge of the page."""
            left = text.endswith(prefix, 0, node.start) if prefix else node.start == 0
            right = text.startswith(suffix, node.end) if suffix else node.end == len(text)
            return [left, right].count(True)

        shaped = self._by_shape[anchor["tag"], anchor["length"]]
        alike = [node for node in shaped if text.startswith(quote, node.start)]
        placed = [node for node in alike if sides(node) == 2]
        selected = self._by_selector.get(selector)
        if selector.startswith("#") and " " not in selector:
            if selected and selected.tag == anchor["tag"]:
                is_same = bool(quote) and selected in alike
                if is_same or (sides(selected) and not (quote and alike)):
                    return selected
            if not quote:
                return None
        if anchor["twins"] > 1:
            return selected if len(placed) == anchor["twins"] and selected in placed else None
        found = placed or (alike if anchor["unique"] and quote else [])
        return found[0] if len(found) == 1 else None
