"""Tell what a file is from its content, and say why one cannot be graded."""

import re
import sys

from grader.intake.submission import CODE_NAME, MAX_CELLS, MAX_CODE, Unreadable, listed
from grader.messages import Text, say
from grader.notebooks import is_notebook, notebook_cells, source_text
from grader.results import Cell

PYTHON = re.compile(
    r"^(def +\w+ *\(|class +\w+ *[:(]|import +[\w.]+ *(,|as |$)|from +[\w.]+ +import )",
    re.MULTILINE,
)
NOT_CODE_NAME = re.compile(
    r"\.(md|rst|tex|csv|tsv|dat|log|json|ya?ml|toml|ini|cfg|env|xml|svg|sh|bat|r|m|js|c|cpp|java)\Z",
    re.IGNORECASE,
)
BINARY = {
    "pdf": rb"\s*%PDF-",
    "hwp": rb"HWP Document File|PK\x03\x04.{,200}application/hwp|\xd0\xcf\x11\xe0.*H\0w\0p\0S\0",
    "word": rb"PK\x03\x04.*(word/|opendocument\.text)|\{\\rtf",
    "office": rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(\[Content_Types]|mimetype)",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftyp(hei|mif|avif)|II\*\0|MM\0\*",
    "archive": rb"Rar!\x1a|7z\xbc\xaf|ALZ\x01|EGGA\0|\x1f\x8b|BZh\d1AY|\xfd7zXZ|.{257}ustar *\0",
    "shortcut": rb"L\0\0\0\x01\x14\x02|book\0\0\0\0mark",
    "compiled": rb".[\x0c-\x0f]\r\n[\0-\3]\0\0\0",
}
TEXTUAL = {
    "web_page": r"\s*(<(!doctype html|!--|html|head|body|meta|div|p\b)|From: <Saved by)",
    "lfs": r"version https://git-lfs",
    "shortcut": r'\s*(\[InternetShortcut]|https?://\S+\s*\Z|\{.*"doc_id"|<\?xml.*<key>URL<)',
    "empty": r"\s*\Z",
}
# A possessive repeat needs no memory. Only a student's checker runs on a Python that lacks it.
JSON_STRING = r'(?s)"(?:[^"\\]+|\\.)*{}"?'.format("+" * (sys.version_info >= (3, 11)))
PASTED_IMAGE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{1000,}")


def kind_of(path: str, data: bytes) -> str:
    """`notebook`, `script`, or the name of something that cannot be graded."""
    head = data[:20_000]
    for kind, signature in BINARY.items():
        if re.match(signature, head, re.DOTALL):
            return "hwp" if kind == "office" and path.lower().endswith(".hwp") else kind
    if is_notebook(data):
        return "notebook"
    # This shows ASCII signatures in any encoding, without decoding a large data file.
    text = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")
    for kind, opening in TEXTUAL.items():
        if re.match(opening, text, re.DOTALL | re.IGNORECASE):
            return kind
    if PYTHON.search(text.replace("\r", "\n")) and (
        CODE_NAME.search(path) or not NOT_CODE_NAME.search(path)
    ):
        return "script"
    if len(re.findall(r"[\x01-\x08\x0e-\x1a]", text)) > len(text) / 20 + 1:
        return "binary"
    return "script" if re.search(r"\.pyw?(\.txt)?\Z", path, re.IGNORECASE) else "text"


def refusal(path: str, kind: str) -> Text:
    """What the file appears to be, in words."""
    things = {
        "pdf": say("intake.pdf"),
        "hwp": say("intake.hwp"),
        "word": say("intake.word"),
        "office": say("intake.office"),
        "image": say("intake.image"),
        "compiled": say("intake.compiled"),
        "binary": say("intake.binary"),
        "text": say("intake.text"),
    }
    name = listed([path])
    return {
        "web_page": say("intake.web_page", name=name),
        "archive": say("intake.archive", name=name),
        "shortcut": say("intake.shortcut", name=name),
        "lfs": say("intake.lfs", name=name),
        "empty": say("intake.empty", name=name),
    }.get(kind) or say("intake.not_code", name=name, thing=things[kind])


def read_notebook(path: str, data: bytes, max_values: int) -> list[Cell]:
    """Its cells, within the limits."""
    text = source_text(data)
    # Parsed, `[[],[],…]` takes twenty times its size. Only a high count needs strings left out.
    is_many = _values(text) > max_values
    if is_many and _values(re.sub(JSON_STRING, "", text, count=max_values)) > max_values:
        raise Unreadable(say("intake.too_much_output", name=listed([path])))
    try:
        cells = notebook_cells(text, MAX_CELLS)
    except OverflowError:
        raise Unreadable(say("intake.too_many_cells", limit=MAX_CELLS)) from None
    except ValueError:
        raise Unreadable(_diagnosis(path, text)) from None
    room = MAX_CODE
    for cell in cells:
        if cell.kind == "markdown":  # It is only shown, so too much of it is cut, not refused.
            prose = PASTED_IMAGE.sub("", cell.source)
            cell.source = prose if len(prose) <= room else prose[:200] + "…"
            room -= len(cell.source)
    return cells


def _values(json: str) -> int:
    return sum(map(json.count, ",[{"))


def _diagnosis(path: str, text: str) -> Text:
    name = listed([path])
    if "\n<<<<<<< " in text:
        return say("intake.merge_conflict", name=name)
    if text.count("{") > text.count("}") or not text.rstrip().endswith("}"):
        return say("intake.truncated", name=name)
    return say("intake.damaged_notebook", name=name)
