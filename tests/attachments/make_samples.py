"""Writes the files in samples/. The tests need none of the programs that this uses.

    pip install python-docx openpyxl python-pptx pillow-heif reportlab msoffcrypto-tool
    pip install xlsxwriter xlwt
    python tests/attachments/make_samples.py

Python's libraries write `python.*`. LibreOffice's `soffice` saves those again as `libre-*.*`.
"""

import datetime
import gzip
import io
import shutil
import subprocess
import tempfile
from pathlib import Path
from zipfile import ZipFile

import docx
import openpyxl
import pillow_heif
import pptx
import xlsxwriter
import xlwt
from msoffcrypto.format.ooxml import OOXMLFile
from openpyxl.comments import Comment
from openpyxl.drawing.image import Image as SheetImage
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

SAMPLES = Path(__file__).with_name("samples")
TABLE = [("Part", "Count"), ("Grüße 日本語", "4711")]
FORMATTED = [
    (501, "00000"),
    (0.15678, "0%"),
    (1234.5, '"$"#,##0.00'),
    (-5, "0;[Red]0"),
    (1.5, "[h]:mm:ss"),
    (7, ";;;"),
]
SAVED_AS = {
    "text": ("docx", "odt", "doc", "rtf", "pdf"),
    "sheets": ("xlsx", "ods", "xls"),
    "slides": ("pptx", "odp", "ppt"),
    "commented": ("pptx", "odp", "ppt"),
    "dashboard": ("ods", "xls"),
    "chart": ("odp", "ppt"),
}


def picture():
    file = io.BytesIO()
    Image.new("RGB", (64, 48), "red").save(file, "PNG")
    file.seek(0)
    return file


def text(path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Ticket 8841"
    document.add_heading("Pump report", 1)
    paragraph = document.add_paragraph("The valve leaks.")
    document.add_comment(paragraph.runs, "Check the gasket", author="Reviewer")
    paragraph = document.add_paragraph("Flow: 10")
    paragraph.add_run("3").font.superscript = True
    paragraph.add_run(" litres")
    paragraph = document.add_paragraph("Price: ")
    paragraph.add_run("ask for more").font.hidden = True
    paragraph.add_run(" on request")
    table = document.add_table(2, 2)
    for row, values in zip(table.rows, TABLE, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    document.add_picture(picture())
    document.save(path)


def sheets(path):
    book = openpyxl.Workbook()
    first = book.active
    first.title = "Stock"
    for name, count in TABLE:
        first.append([name, int(count) if count.isdigit() else count])
    first["B2"].comment = Comment("Check the gasket", "Reviewer")
    first.add_image(SheetImage(picture()), "D4")
    second = book.create_sheet("Faults")
    second.append(["The valve leaks.", datetime.date(2024, 2, 29), 0.25, "=Stock!B2*2"])
    second["C1"].number_format = "0%"
    formats = book.create_sheet("Formats")
    for row, (value, code) in enumerate(FORMATTED, 1):
        formats.cell(row, 2, value).number_format = code
    formats.row_dimensions[1].hidden = True
    hidden = book.create_sheet("Hidden")
    hidden["B3"], hidden.sheet_state = "Out of sight", "hidden"
    book.save(path)


def slides(path):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text = "Pump report"
    slide.placeholders[1].text = "The valve leaks."
    paragraph = slide.placeholders[1].text_frame.add_paragraph()
    for words in ("Flow: 10", "3", " litres"):
        paragraph.add_run().text = words
    paragraph.runs[1].font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "Check the gasket"
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    table = slide.shapes.add_table(2, 2, 0, 0, 4_000_000, 1_000_000).table
    for row, values in zip(table.rows, TABLE, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    slide.shapes.add_picture(picture(), 0, 2_000_000)
    deck.save(path)


def dashboard(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Stock")
        sheet.write_column("A1", [3, 9])
        sheet.write_url("B1", "https://example.org/991", string="ticket")
        sheet.write_formula("C1", '=HYPERLINK("https://example.org/992","more")', None, "more")
        sheet.write("B2", "cancelled", book.add_format({"font_strikeout": True}))
        sheet.write_rich_string("B3", "10", book.add_format({"font_script": 1}), "3")
        sheet.write_comment("A1", "Check the gasket")
        sheet.set_header('&C&"Arial,Bold"&12Draft for R&&D')
        sheet.insert_textbox("D1", "Counted twice: 日本語")
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Stock!$A$1:$A$2"})
        chart.set_title({"name": "Returns"})
        sheet.insert_chart("D9", chart)


def uncomputed(path):
    book = xlwt.Workbook()
    book.add_sheet("Stock").write(0, 0, xlwt.Formula("2+3"))
    book.save(path)


def chart(path):
    deck, data = pptx.Presentation(), CategoryChartData()
    data.categories = ["North"]
    data.add_series("Returns", [71.5])
    shapes = deck.slides.add_slide(deck.slide_layouts[5]).shapes
    shapes.title.text = "ticket"
    shapes.title.text_frame.paragraphs[0].runs[0].hyperlink.address = "https://example.org/991"
    shapes.add_chart(XL_CHART_TYPE.LINE, 0, 2_000_000, 4_000_000, 3_000_000, data)
    deck.save(path)


def pdf(path, **options):
    """A page of text, and a scanned one."""
    canvas = Canvas(str(path), **options)
    canvas.drawString(72, 700, "The valve leaks.")
    canvas.showPage()
    canvas.drawImage(ImageReader(picture()), 0, 0, 595, 842)
    canvas.save()


def form(path):
    canvas = Canvas(str(path))
    canvas.drawString(72, 700, "Order")
    for number, size in enumerate(("small", "medium", "large")):
        canvas.acroForm.radio(name="size", value=size, selected=number == 1, x=30 * number, y=600)
        canvas.acroForm.radio(name="unset", value=size, selected=False, x=30 * number, y=500)
    parts = {"options": ["valve", "pump", "seal"], "value": ["valve", "seal"]}
    canvas.acroForm.listbox(name="parts", fieldFlags="multiSelect", **parts)
    canvas.save()


def saved_by_libreoffice(source, stem):
    with tempfile.TemporaryDirectory() as scratch:
        for kind in SAVED_AS[stem]:
            profile = f"-env:UserInstallation=file://{scratch}/profile"
            options = ["--headless", "--convert-to", kind, "--outdir", scratch]
            subprocess.run(["soffice", profile, *options, source], check=True)
            shutil.move(f"{scratch}/{source.stem}.{kind}", SAMPLES / f"libre-{stem}.{kind}")


def commented_slides():
    """python-pptx cannot write a comment, so it is added to LibreOffice's file as XML."""
    comment = (
        '<officeooo:annotation svg:x="1cm" svg:y="1cm"><dc:creator>Reviewer</dc:creator>'
        "<dc:date>2024-02-29T12:00:00</dc:date><text:p>Too small to read</text:p>"
        "</officeooo:annotation></draw:page>"
    )
    with tempfile.TemporaryDirectory() as scratch, ZipFile(SAMPLES / "libre-slides.odp") as plain:
        with ZipFile(path := Path(scratch, "python.odp"), "w") as copy:
            for name in plain.namelist():
                copy.writestr(name, plain.read(name).replace(b"</draw:page>", comment.encode(), 1))
        saved_by_libreoffice(path, "commented")


def main():
    SAMPLES.mkdir(exist_ok=True)
    for write in (text, sheets, slides):
        path = SAMPLES / f"python.{SAVED_AS[write.__name__][0]}"
        write(path)
        saved_by_libreoffice(path, write.__name__)
    commented_slides()
    dashboard(SAMPLES / "dashboard.xlsx")
    saved_by_libreoffice(SAMPLES / "dashboard.xlsx", "dashboard")
    uncomputed(SAMPLES / "uncomputed.xls")
    with tempfile.TemporaryDirectory() as scratch:
        chart(path := Path(scratch, "chart.pptx"))
        saved_by_libreoffice(path, "chart")
    for large in list(SAMPLES.glob("*.ppt")):
        large.with_suffix(".ppt.gz").write_bytes(gzip.compress(large.read_bytes()))
        large.unlink()
    form(SAMPLES / "form.pdf")
    pdf(SAMPLES / "python.pdf")
    pdf(SAMPLES / "locked.pdf", encrypt="a password")
    with (SAMPLES / "python.xlsx").open("rb") as plain, (SAMPLES / "locked.xlsx").open("wb") as out:
        OOXMLFile(plain).encrypt("a password", out)
    pillow_heif.from_pillow(Image.open(picture())).save(SAMPLES / "python.heic")


if __name__ == "__main__":
    main()
