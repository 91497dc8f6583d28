from mailgate.web.assets import Assets
from mailgate.web.markdown import Markdown
from mailgate.web.rendering import render


def test_a_file_that_is_only_mentioned_is_neither_served_nor_shared(tmp_path):
    for name in ("config.js", "bg.png"):
        (tmp_path / name).write_text("private")
    plan = "Add `import key from './config.js'` and `url(bg.png)`. See [it](config.js)."
    page = render("plan.md", f"{plan}\n\n<!-- <img src=bg.png> -->", Markdown())
    assets = Assets(tmp_path, page)
    assert assets.names == set() and assets.inlined(page) == page


def test_tags_styles_and_scripts_refer_to_files(tmp_path):
    page = """<img alt="a > b" src=a.png><p style="background: url('b.png')">It's
        <STYLE>p > b { background: url(c.png) }</STYLE><a href="d.png">Larger</a>
        <script type=module src=e.js></script><script>if (1 > 0) import("./f.js")</script>"""
    assert Assets(tmp_path, page).names == {"a.png", "b.png", "c.png", "d.png", "e.js", "f.js"}
