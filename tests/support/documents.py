"""Small PDFs, made on the spot."""

import io

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject, TextStringObject

from seamline import File


def _table(**fields):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})


def pdf_bytes(*pages, password=None, field=None):
    """A page with no text stands for a scan. `field` is the value of a form field on the last page."""
    writer = pypdf.PdfWriter()
    font = _table(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _table(Font=_table(F1=font))
        content = DecodedStreamObject()
        lines = "".join(f"({line}) Tj 0 -14 Td " for line in text.splitlines())
        content.set_data(f"BT /F1 12 Tf 50 750 Td {lines}ET".encode("latin-1"))
        page.replace_contents(content)
    if field:
        widget = _table(Subtype=NameObject("/Widget"), T=TextStringObject("answer"), V=TextStringObject(field))
        writer.add_annotation(len(pages) - 1, widget)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    data = io.BytesIO()
    writer.write(data)
    return data.getvalue()


def pdf(*pages, name="report.pdf", **options):
    return File.from_bytes(pdf_bytes(*pages, **options), "application/pdf", name)
