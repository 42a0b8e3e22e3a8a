"""Reads and scales pictures to a size that a model reads well and every host accepts."""

import io

from PIL import Image, ImageOps

from mailmcp.mime.documents.document import SCANS_AT_ONCE, TOO_LARGE, Document, Picture

MAX_EDGE = 1568
MAX_PICTURE_BYTES = 240_000  # three of them in base64 stay under a megabyte
MAX_PIXELS = 120_000_000

# Pillow opens many more, some of them by running another program.
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")


def read_image(data: bytes, first_scan: int | None) -> Document:
    if first_scan is None:
        return Document(scans=1)
    formats = _FORMATS
    if data[4:8] == b"ftyp":
        from pillow_heif import register_heif_opener

        register_heif_opener(decode_threads=1)  # each thread takes address space, which is limited
        formats += ("HEIF",)
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
    except Image.DecompressionBombError:
        return TOO_LARGE
    text = f"An image of {image.width} by {image.height} pixels."
    image.draft(None, (MAX_EDGE, MAX_EDGE))  # a JPEG can be decoded at a fraction of its size
    if image.width * image.height > MAX_PIXELS:
        return TOO_LARGE
    # Faxes and scanners put several pages in one TIFF. Of an animation, the first frame is enough.
    pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if pages == 1:
        return Document(text, [shrink(image)])
    pictures = []
    for index in range(pages)[first_scan : first_scan + SCANS_AT_ONCE]:
        image.seek(index)
        pictures.append(shrink(image.copy(), index + 1))
    return Document(f"A scan of {pages} pages.", pictures, pages)


def shrink(image: Image.Image, page: int = 0) -> Picture:
    """The image upright, on white and encoded anew, so that no metadata or second payload survives.

    It changes `image`, since a copy can take hundreds of megabytes.
    """
    is_photo = image.format in ("JPEG", "HEIF")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    plain = "L" if image.mode in ("1", "L", "I", "F") else "RGB"
    if image.mode != (mode := "RGBA" if image.has_transparency_data else plain):
        image = image.convert(mode)
    image.thumbnail((MAX_EDGE, MAX_EDGE))
    flat = Image.new(plain, image.size, "white")
    flat.paste(image, mask=image if mode == "RGBA" else None)

    # PNG keeps a screenshot's small print sharp.
    if not is_photo and len(data := _encoded(flat, "PNG")) <= MAX_PICTURE_BYTES:
        return Picture("image/png", data, page)
    while True:
        for quality in (80, 55):
            if len(data := _encoded(flat, "JPEG", quality=quality)) <= MAX_PICTURE_BYTES:
                return Picture("image/jpeg", data, page)
        flat.thumbnail((max(flat.size) * 0.8,) * 2)


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()
