"""Pictures that models do not take, such as HEIC and TIFF, as JPEG or PNG."""

import io
from itertools import islice
from pathlib import Path

from PIL import Image, ImageOps, ImageSequence
from pillow_heif import register_heif_opener

from mailgate.convert.folder import Folder
from mailgate.convert.limits import MIB, CannotOpen

MAX_PAGES = 50
MAX_SIDE = 4096  # pixels
MAX_PNG = 2 * MIB  # a larger one is a photograph, and becomes a JPEG

# Pillow knows more, but would hand PostScript to another program.
_FORMATS = ("HEIF", "TIFF", "BMP", "PNG", "JPEG", "GIF", "WEBP", "AVIF")


def convert(source: Path, folder: Folder) -> None:
    register_heif_opener()
    try:
        picture = Image.open(source, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise CannotOpen("has too many pixels") from None
    pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
    if pages == 1:
        add(folder, source.stem, picture, is_photograph=picture.format in ("HEIF", "JPEG"))
        return
    for number, page in enumerate(islice(ImageSequence.Iterator(picture), MAX_PAGES), 1):
        add(folder, f"page-{number}", page)
    if pages > MAX_PAGES:
        folder.report(f"has {pages} pages, of which only the first {MAX_PAGES} were converted")


def add(folder: Folder, stem: str, picture: Image.Image, *, is_photograph: bool = False) -> Path:
    picture = _in_rgb(ImageOps.exif_transpose(picture))
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    if not is_photograph and len(data := _encoded(picture, "PNG")) <= MAX_PNG:
        return folder.add_copy(f"{stem}.png", data)
    return folder.add_copy(f"{stem}.jpg", _encoded(picture, "JPEG"))


def _in_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow would clip more than 8 bits to white
        picture = picture.convert("F")
        brightest = picture.getextrema()[1]
        assert isinstance(brightest, float)
        picture = picture.point(lambda value: value * (255 / (brightest or 1)))
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture.convert("RGB")


def _encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=85, icc_profile=None)
    return file.getvalue()
