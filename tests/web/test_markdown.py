import random
import re

from markdown_it import MarkdownIt

from mailgate.web.markdown import Markdown

BLOCKS = (
    *("# Title", "Words [a] and [b]", "[a]: /first", "[a]: /second", "[b]: /b", "Under\n==="),
    *("```", "~~~", "<!--", "-->", "<pre>", "</pre>", "<div>", "    code", "> quote", "> ```"),
    *("- item", "  more", "1. one\n   ```", "| a |\n|---|\n| 1 |", "#tag", ""),
)


def test_pieces_render_as_the_whole_does_after_any_edit():
    chance, ours, whole = random.Random(0), Markdown(), MarkdownIt().enable("table")
    blocks = chance.choices(BLOCKS, k=25)
    for _ in range(300):
        blocks[chance.randrange(len(blocks))] = chance.choice(BLOCKS)
        html = ours.render(text := "\n\n".join(blocks))
        assert re.sub(r' (data-lines|id)="[^"]*"', "", html) == whole.render(text)
        headings = [each.map[0] + 1 for each in whole.parse(text) if each.type == "heading_open"]
        assert list(map(int, re.findall(r'<h1 data-lines="(\d+)', html))) == headings


def test_a_task_list_has_boxes():
    html = Markdown().render("- [ ] One\n- [x] Two\n\n[x] Three")
    assert re.sub("<.*?>", "", html).split() == ["☐", "One", "☑", "Two", "[x]", "Three"]
