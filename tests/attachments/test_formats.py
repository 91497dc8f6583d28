"""What each kind of file becomes."""

import bz2
import gzip
import io
import lzma
import re
from email.message import EmailMessage

import pypdfium2
import pytest
from PIL import Image

from mailgate.convert import numbers
from mailgate.mail.parse.read import read_mail
from mailgate.mail.parse.saved import mails_in
from tests.attachments.files import (
    JAPANESE,
    MSG,
    converted,
    parts_of,
    picture,
    sample,
    tarred,
    zipped,
)


def text_in(copies):
    return "".join(data.decode() for name, data in copies.items() if name[-3:] not in "png jpg")


def red_pictures(copies):
    pictures = {n: Image.open(io.BytesIO(d)) for n, d in copies.items() if n[-3:] in "png jpg"}
    colours = {name: each.convert("RGB").getpixel((9, 9)) for name, each in pictures.items()}
    return [name for name, (red, green, _) in colours.items() if red > 240 and green < 15]


COMMENT = "- Reviewer, on “The valve leaks.”: Check the gasket\n"
ROW = "| Grüße 日本語 | 4711 |"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("python.docx", ["# Pump report", ROW, COMMENT, "Ticket 8841"]),
        ("libre-text.docx", ["# Pump report", ROW, COMMENT, "Ticket 8841"]),
        ("libre-text.odt", ["\nThe valve leaks.\n", ROW, COMMENT, "Ticket 8841"]),
        ("libre-text.rtf", [ROW, "Comment: Check the gasket", "Ticket 8841"]),
        ("libre-text.doc", [ROW, COMMENT, "Ticket 8841"]),
        ("python.pptx", ["## Pump report", ROW, "> Check the gasket"]),
        ("libre-slides.pptx", ["## Pump report", ROW, "> Check the gasket"]),
        ("libre-slides.odp", ["## Pump report", ROW, "> Check the gasket"]),
        ("libre-slides.ppt.gz", ["## Pump report", "4711", "> Check the gasket"]),
        ("python.pdf", ["--- Page 2 ---\n[No text. See page-2.png.]"]),
    ],
)
def test_a_document_keeps_its_tables_comments_and_pictures(tmp_path, name, expected):
    copies, problems = converted(tmp_path, {name: sample(name)})
    assert [each for each in ("The valve leaks.", *expected) if each not in text_in(copies)] == []
    assert len(red_pictures(copies)) == 1 and not problems


def test_comments_on_slides_are_listed(tmp_path):
    for each in (f"libre-commented.{kind}" for kind in ("pptx", "odp", "ppt.gz")):
        text = text_in(converted(tmp_path / each, {each: sample(each)})[0])
        assert "\n- Reviewer, on " in text and text.count("Too small to read") == 1


@pytest.mark.parametrize(
    "name", ["python.xlsx", *(f"libre-sheets.{k}" for k in ("xlsx", "ods", "xls"))]
)
def test_every_sheet_becomes_a_table(tmp_path, name):
    copies, problems = converted(tmp_path, {name: sample(name)})
    computed = "=Stock!B2*2" if name == "python.xlsx" else "9422"
    assert copies[f"{name}/Stock.csv"].decode() == "Part,Count\nGrüße 日本語,4711\n"
    assert copies[f"{name}/Faults.csv"].decode() == f"The valve leaks.,2024-02-29,25%,{computed}\n"
    assert copies[f"{name}/Hidden.csv"].decode() == ",\n,\n,Out of sight\n"
    assert not problems
    assert copies[f"{name}/comments.md"].decode().endswith("on Stock!B2: Check the gasket\n")
    assert len(red_pictures(copies)) == 1
    shown, stored = (copies[f"{name}/Formats{each}.csv"].split() for each in ("", " (unrounded)"))
    assert shown == [b",00501", b",16%", b',"$1,234.50"', b",-5", b",36:00:00", b",7"]
    assert stored[1] == b",0.15678" and f"{name}/Faults (unrounded).csv" not in copies


@pytest.mark.parametrize("name", ["python.xlsx", "libre-sheets.ods"])
def test_numbers_past_the_limit_are_bare_and_reported(tmp_path, monkeypatch, name):
    monkeypatch.setattr(numbers, "MAX_FORMATTED", 2)
    copies, (problem,) = converted(tmp_path, {name: sample(name)})
    assert copies[f"{name}/Formats.csv"].startswith(b",00501\n,0.15678\n")
    assert "holds Formats, which is past the limit on formatted numbers: from row 2" in problem


def test_what_cannot_be_read_of_an_old_file_is_named_and_the_rest_kept(tmp_path):
    slides = gzip.decompress(sample("libre-commented.ppt.gz"))
    entry = b"\0\0\xf3\x03\x14\0\0\0"  # a SlidePersistAtom, whose first field finds the slide
    start = slides.index(b"\x0f\0\xf0\x0f")
    start = slides.index(entry, start) + len(entry)
    files = {"a.ppt": slides[:start] + b"\xff" + slides[start + 1 :]}
    copies, (problem,) = converted(tmp_path, files)
    assert "a.ppt was read without its comments" in problem
    assert "4711" in text_in(copies) and "footers could not be read" in text_in(copies)


def test_a_zip_with_a_part_of_a_document_is_a_zip(tmp_path):
    members = {"word/document.xml": b"<a/>", "notes.txt": b"This part is wrong."}
    copies, problems = converted(tmp_path, {"a.zip": zipped(members)})
    assert list(copies.values()) == list(members.values()) and not problems


@pytest.mark.parametrize(
    "name", ["python.docx", *(f"libre-text.{k}" for k in ("docx", "odt", "rtf", "doc"))]
)
def test_hidden_text_is_marked(tmp_path, name):
    text = text_in(converted(tmp_path, {name: sample(name)})[0])
    assert "Price: ⟦hidden: ask for more⟧ on request" in text


def test_a_tracked_deletion_in_rtf_is_marked(tmp_path):
    text = text_in(converted(tmp_path, {"a.rtf": rb"{\rtf1 Pay {\deleted 100}200\par}"})[0])
    assert "Pay ⟦deleted: 100⟧200" in text


def test_a_pdf_form_gives_what_was_chosen(tmp_path):
    copies, _ = converted(tmp_path, {"a.pdf": sample("form.pdf")})
    fields = [line for line in text_in(copies).splitlines() if line.startswith("[Field")]
    assert fields == ["[Field size: medium]", "[Field parts: valve, seal]"]
    assert "a.pdf/page-1.png" in copies


def test_an_error_and_a_long_number_in_a_cell_are_kept(tmp_path):
    parts, sheet = parts_of(sample("python.xlsx")), "xl/worksheets/sheet2.xml"
    parts[sheet] = parts[sheet].replace(b's="2" t="n"><v>0.25', b't="e"><v>#DIV/0!')
    parts[sheet] = parts[sheet].replace(b's="1" t="n"><v>45351', b't="n"><v>1709164800123456')
    copies, _ = converted(tmp_path, {"a.xlsx": zipped(parts)})
    assert b",1709164800123456,#DIV/0!," in copies["a.xlsx/Faults.csv"]


def edited(name, part, old, new):
    parts = parts_of(sample(name))
    assert old in parts[part]
    return zipped(parts | {part: parts[part].replace(old, new)})


def test_a_formula_that_was_never_computed_is_not_shown_as_zero(tmp_path):
    """XlsxWriter stores 0 for every formula, and has the workbook computed on loading."""
    files = {
        "never.xlsx": edited("python.xlsx", "xl/worksheets/sheet2.xml", b"<v></v>", b"<v>0</v>"),
        "zero.xlsx": edited("libre-sheets.xlsx", "xl/worksheets/sheet2.xml", b"9422", b"0"),
    }
    copies, _ = converted(tmp_path, files)
    assert copies["never.xlsx/Faults.csv"].endswith(b",=Stock!B2*2\n")
    assert copies["zero.xlsx/Faults.csv"].endswith(b",0\n")


@pytest.mark.parametrize("name", ["dashboard.xlsx", "libre-dashboard.ods", "libre-dashboard.xls"])
def test_what_a_sheet_shows_beside_its_cells_is_kept_or_named(tmp_path, name):
    copies, problems = converted(tmp_path, {name: sample(name)})
    notes = copies[f"{name}/comments.md"].decode()
    assert "## Text boxes\n\n- Counted twice: 日本語\n\n" in notes and "- Draft for R&D\n" in notes
    assert ": https://example.org/991\n" in notes and notes.count("gasket") == 1
    named = ["struck-out", "raised"]
    if name.endswith(".xls"):
        named += ["charts", "HYPERLINK"]
    else:
        assert '=HYPERLINK("https://example.org/992"' in notes
        assert re.search(r"- A line chart, “Returns”, of Stock\W+A\W?1:.*A\W?2\n", notes)
    assert [each.split()[2].strip(",") for each in problems] == named


def test_formulas_without_a_result_in_xls_are_named(tmp_path):
    _, (problem,) = converted(tmp_path, {"a.xls": sample("uncomputed.xls")})
    assert problem.startswith("a.xls has formulas with no stored result")


def test_a_chart_on_a_slide_is_kept_or_named(tmp_path):
    copies, problems = converted(tmp_path / "odp", {"a.odp": sample("libre-chart.odp")})
    assert "| Returns; North | 71.5" in text_in(copies) and not problems
    copies, (problem,) = converted(tmp_path / "ppt", {"a.gz": sample("libre-chart.ppt.gz")})
    assert "has charts" in problem and "- https://example.org/991\n" in text_in(copies)


def test_tick_boxes_and_symbols_are_kept_or_named(tmp_path):
    field = b'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>%b</w:ffData></w:fldChar></w:r>'
    field += b'<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    entries = b'<w:listEntry w:val="small"/><w:listEntry w:val="large"/>'
    runs = [
        field % b'<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>',
        field % b'<w:checkBox><w:default w:val="0"/></w:checkBox>',
        field % b'<w:ddList><w:result w:val="1"/>%b</w:ddList>' % entries,
        b'<w:r><w:t>5</w:t><w:sym w:font="Symbol" w:char="F06D"/><w:t>g</w:t></w:r>',
        b'<w:r><w:sym w:font="Webdings" w:char="F021"/></w:r>',
    ]
    mark = b'<fieldmark xmlns="urn:f" xmlns:f="urn:f" f:type="field.FORMCHECKBOX">'
    mark += b'<param f:name="Checkbox_Checked" f:value="true"/></fieldmark>'
    body, words = b"<w:body>", b"Flow: "
    files = {
        "a.docx": edited(
            "python.docx", "word/document.xml", body, body + b"<w:p>%b</w:p>" % b"".join(runs)
        ),
        "a.odt": edited("libre-text.odt", "content.xml", words, mark + words),
        "a.rtf": rb"{\rtf1 5\u61549?g{\field{\*\fldinst FORMCHECKBOX}{\fldrslt}}"
        rb"{\shp{\*\shpinst{\sp{\sn a}{\sv 1}}{\shptxt In a {\b box}\par}}}}",
    }
    copies, (problem,) = converted(tmp_path, files)
    assert "☒ ☐ large5μg⟦symbol 21 in Webdings⟧" in copies["a.docx/a.md"].decode()
    assert "☒ Flow" in copies["a.odt/a.md"].decode()
    assert "5⟦symbol 6D⟧g" in text_in(copies) and text_in(copies).count("In a **box**") == 1
    assert problem.startswith("a.rtf has tick boxes")


@pytest.mark.parametrize(
    "name",
    ["python.docx", "python.pptx", "libre-slides.odp"]
    + [f"libre-text.{kind}" for kind in ("odt", "rtf", "doc")],
)
def test_an_exponent_stays_one(tmp_path, name):
    text = text_in(converted(tmp_path, {name: sample(name)})[0])
    assert "Flow: 10^3 litres" in text


def test_a_pdf_from_libreoffice_gives_its_text(tmp_path):
    text = text_in(converted(tmp_path, {"a.pdf": sample("libre-text.pdf")})[0])
    assert "Pump report" in text and "Grüße" in text and "4711" in text


def test_pictures_become_what_models_take(tmp_path):
    second = [Image.new("RGB", (64, 48), "red")]
    files = {
        "phone.heic": sample("python.heic"),
        "misnamed.jpg": sample("python.heic"),
        "fax.tif": picture("TIFF", save_all=True, append_images=second),
        "old.bmp": picture("BMP"),
        "bare": picture("PNG"),
        "fine.png": picture("PNG"),
    }
    copies, problems = converted(tmp_path, files)
    assert red_pictures(copies) == [
        *("phone.heic/phone.jpg", "misnamed.jpg/misnamed.jpg", "fax.tif/page-1.png"),
        *("fax.tif/page-2.png", "old.bmp/old.png", "bare/bare.png"),
    ]
    assert not problems


def test_a_picture_of_sixteen_bits_is_not_all_white(tmp_path):
    deep, file = Image.new("I;16", (64, 48), 1000), io.BytesIO()
    deep.putpixel((0, 0), 4000)
    deep.save(file, "TIFF")
    (copy,) = converted(tmp_path, {"a.tif": file.getvalue()})[0].values()
    assert 60 < Image.open(io.BytesIO(copy)).getpixel((9, 9))[0] < 68


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        *((each, JAPANESE) for each in ("cp932", "euc_jp", "iso2022_jp", "utf-16", "utf-32")),
        ("utf-16-le", "Name,Count\nValve,12\nGasket,300\n"),
        ("cp932", "INFO all is well\n" * 20_000 + JAPANESE),
        ("cp1251", "Товар;Количество\nКлапан для насоса;12\nПрокладка закончилась на складе;300\n"),
        (
            "cp1252",
            "Größe;Preis\nÜberdruckventil für die Straße;12 €\n"
            "Dichtung für größere Öfen, geprüft und zurückgeschickt;3 €\n",
        ),
    ],
    ids=lambda value: value[:10],
)
def test_text_becomes_utf8(tmp_path, charset, text):
    copies, problems = converted(tmp_path, {"a.csv": text.encode(charset)})
    assert copies == {"a.csv/a.csv": text.encode()}
    assert not problems or charset == "cp1252"  # a few accents never make a charset certain


def test_one_broken_character_does_not_garble_the_rest(tmp_path):
    copies, (problem,) = converted(tmp_path, {"a.log": JAPANESE.encode() + b"\xe3\x81\n"})
    assert text_in(copies) == JAPANESE + "\ufffd\n" and "fit no charset" in problem


def test_what_archives_hold_is_converted_too(tmp_path):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "customer@example.org", "Grüße"
    mail.set_content("It drips.", cte="base64")
    mail.add_attachment(sample("python.docx"), "application", "msword", filename="r.docx")
    inner = {"logs/a.log.gz": gzip.compress(b"started\n"), "t.csv": JAPANESE.encode("cp932")}
    files = {
        "a.zip": zipped({"b.tgz": gzip.compress(tarred(inner)), "m.eml": mail.as_bytes()}),
        "c.log.bz2": bz2.compress(b"two\n"),
        "d.tar.xz": lzma.compress(tarred({"d": b"three\n", "._d": b"\0\5"})),
    }
    copies, problems = converted(tmp_path, files)
    assert copies["a.zip/b.tgz/logs/a.log.gz/a.log"] == b"started\n"
    assert copies["a.zip/b.tgz/t.csv/t.csv"] == JAPANESE.encode()
    assert "Subject: Grüße\n\nIt drips." in copies["a.zip/m.eml/m.txt"].decode()
    assert b"The valve leaks." in copies["a.zip/m.eml/r.docx/r.md"]
    assert (copies["c.log.bz2/c.log"], copies["d.tar.xz/d"]) == (b"two\n", b"three\n")
    assert not problems


def test_outlooks_msg_is_opened_in_an_archive_and_else_left_to_the_parser(tmp_path):
    copies, problems = converted(tmp_path, {"a.zip": zipped({"b.msg": MSG}), "direct.bin": MSG})
    attached = read_mail(next(mails_in(io.BytesIO(MSG))))
    assert attached.head.subject and attached.head.subject in copies["a.zip/b.msg/b.txt"].decode()
    assert attached.text.strip() in copies["a.zip/b.msg/b.txt"].decode()
    assert (tmp_path / "mail/a.zip~readable/b.msg~readable/errors.csv").exists()
    assert not any("direct" in each for each in (*copies, *problems))


def test_a_guessed_charset_is_reported(tmp_path):
    _, (problem,) = converted(tmp_path, {"a.csv": "Ж,1\n".encode("cp1251")})
    assert "letters may be wrong" in problem


def test_names_in_a_zip_from_japanese_windows(tmp_path):
    name = "障害報告書の添付資料です.txt".encode("cp932")
    data = zipped({"x" * len(name): b"text"}).replace(b"x" * len(name), name)
    assert list(converted(tmp_path, {"a.zip": data})[0]) == ["a.zip/障害報告書の添付資料です.txt"]


def test_what_cannot_be_opened_says_why(tmp_path):
    locked = bytearray(zipped({"secret.txt": b"x", "open.txt": b"y"}))
    locked[locked.index(b"PK\1\2") + 8] |= 1
    files = {
        "locked.pdf": sample("locked.pdf"),
        "locked.xlsx": sample("locked.xlsx"),
        "locked.zip": bytes(locked),
        "call.mp3": b"ID3\4\0\0" + bytes(range(256)),
        "a.7z": b"7z\xbc\xaf\x27\x1c" + bytes(range(256)) * 9,
        "cut.docx": sample("python.docx")[:9000],
        "cut.tar": tarred({"a": b"first", "b": b"second"})[:1100],
        "none.zip": zipped({}),
        "smime.p7s": bytes(range(256)),
    }
    copies, problems = converted(tmp_path, files)
    assert copies == {"locked.zip/open.txt": b"y", "cut.tar/a": b"first"}
    assert problems == [
        "locked.pdf is encrypted.",
        "locked.xlsx is encrypted.",
        "locked.zip holds secret.txt, which is encrypted.",
        "call.mp3 is audio or video, which mailgate cannot read.",
        "a.7z is of a kind that mailgate cannot read.",
        "cut.docx is damaged, or in a form that mailgate cannot read.",
        "cut.tar is damaged or cut short, so files may be missing or wrong.",
        "none.zip is empty.",
    ]


def pdf_with(annotations="", drawing=""):
    """One page with a line of text. PDFium does without a table of offsets."""
    content = f"{drawing} BT /F 12 Tf 20 20 Td (Name:) Tj ET"
    font = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources<<{font}>>"
        f"/Annots[{annotations}]>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF\n".encode()


def test_a_pdf_keeps_its_comments_and_what_was_filled_in(tmp_path):
    annotations = (
        "<</Subtype/Widget/FT/Tx/T(surname)/V(Smith)/Rect[0 0 9 9]>>"
        "<</Subtype/Widget/FT/Btn/T(agreed)/V/Yes/Rect[0 0 9 9]>>"
        "<</Subtype/Widget/FT/Tx/T(unfilled)/Rect[0 0 9 9]>>"
        "<</Subtype/Text/T(Ann)/Contents(Wrong total)/Rect[0 0 9 9]>>"
    )
    text = text_in(converted(tmp_path, {"a.pdf": pdf_with(annotations)})[0])
    lines = ["[Field surname: Smith]", "[Field agreed: Yes]", "[Comment by Ann: Wrong total]"]
    assert text.splitlines() == ["--- Page 1 ---", "Name:", *lines]


@pytest.mark.parametrize(("side", "pictures"), [(200, 1), (120, 1), (30, 0)])
def test_a_scan_with_a_line_of_text_still_becomes_a_picture(tmp_path, side, pictures):
    place = f"{side} 0 0 {side} 0 {200 - side} cm"  # at the top left
    drawing = f"q {place} BI /W 1 /H 1 /CS /RGB /BPC 8 /F /AHx ID ff0000> EI Q"
    copies, _ = converted(tmp_path, {"a.pdf": pdf_with(drawing=drawing)})
    assert "Name:" in text_in(copies) and len(red_pictures(copies)) == len(copies) - 1 == pictures


def test_a_pdf_keeps_a_drawn_chart_and_a_link_target(tmp_path):
    link = "<</Subtype/Link/Rect[0 0 9 9]/A<</S/URI/URI(https://example.org/991)>>>>"
    copies, _ = converted(tmp_path, {"a.pdf": pdf_with(link, "9 9 10 70 re f 30 9 10 50 re f")})
    assert b"a drawing. See page-1.png.]\n[Link: https://example.org/991]" in copies["a.pdf/a.txt"]


def test_a_file_inside_a_pdf_is_taken_out(tmp_path):
    document, file = pypdfium2.PdfDocument(sample("libre-text.pdf")), io.BytesIO()
    document.new_attachment("../invoice.xml").set_data(b"<total>12</total>")
    document.save(file)
    copies, problems = converted(tmp_path, {"a.pdf": file.getvalue()})
    assert copies["a.pdf/invoice.xml"] == b"<total>12</total>" and not problems


def test_a_pdf_may_have_bytes_before_its_header(tmp_path):
    files = {"a.pdf": b"Notice: x\r\n" + sample("libre-text.pdf"), "b.txt": b"It says %PDF-1.4"}
    copies, problems = converted(tmp_path, files)
    assert "Pump report" in copies["a.pdf/a.txt"].decode() and not problems


def test_a_log_with_the_hole_that_a_crash_leaves_is_text(tmp_path):
    log = b"before\n" * 50 + bytes(4096) + "danach: Größe\n".encode()
    copies, problems = converted(tmp_path, {"a.log": log})
    assert text_in(copies).endswith("before\n[4096 NUL bytes]danach: Größe\n") and not problems


@pytest.mark.parametrize("armour", ["PGP MESSAGE", "AGE ENCRYPTED FILE"])
def test_an_encrypted_file_in_ascii_is_named(tmp_path, armour):
    data = f"-----BEGIN {armour}-----\n\nhQEMA\n-----END {armour}-----\n".encode()
    assert converted(tmp_path, {"a.asc": data}) == ({}, ["a.asc is encrypted."])


def test_an_mbox_is_opened_and_a_log_that_is_cut_short_keeps_its_start(tmp_path):
    mail = b"From: pat@example.com\nContent-Transfer-Encoding: base64\n\nVGhlIGhlcm9u\n\n"
    log = b"".join(b"line %d\n" % number for number in range(50_000))
    files = {
        "export.mbox": (b"From pat@example.com Fri Jan  1 09:00:00 2027\n" + mail) * 2,
        "a.log.gz": gzip.compress(log)[:-5000],
    }
    copies, problems = converted(tmp_path, files)
    assert b"The heron" in copies["export.mbox/2.eml/2.txt"]
    assert log.startswith(copies["a.log.gz/a.log"]) and len(copies["a.log.gz/a.log"]) > len(log) / 2
    assert problems == ["a.log.gz is cut short, so its end is missing."]
