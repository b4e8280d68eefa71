"""The installed grader as a source of files: its examples, and a wheel of itself."""

import base64
import csv
import hashlib
import io
from importlib.metadata import distribution

from grader.files import PACKAGE, contents_under, zipped

_EXAMPLES = "examples"
_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def example_files() -> dict[str, bytes]:
    """A wheel carries them inside the package. In a checkout they lie beside it."""
    root = PACKAGE / _EXAMPLES if (PACKAGE / _EXAMPLES).is_dir() else PACKAGE.parent
    return {
        f"{part}/{name}": data
        for part in ("assignments", "solutions")
        for name, data in contents_under(root / part).items()
        if "/" in name  # Not the course's own seed.
    }


def rebuild_wheel() -> tuple[str, bytes]:
    """Its name and content. Wherever this grader came from, CI may not be able to reach there."""
    installed = distribution("grader")
    stem = f"grader-{installed.version}"
    files = {f"grader/{name}": data for name, data in contents_under(PACKAGE).items()}
    files |= {f"grader/{_EXAMPLES}/{name}": data for name, data in example_files().items()}
    for name in _METADATA:
        if text := installed.read_text(name):
            files[f"{stem}.dist-info/{name}"] = text.encode()
    record, record_name = io.StringIO(), f"{stem}.dist-info/RECORD"
    rows = [(name, _digest(data), len(data)) for name, data in files.items()]
    csv.writer(record).writerows([*rows, (record_name, "", "")])
    files[record_name] = record.getvalue().encode()
    return f"{stem}-py3-none-any.whl", zipped(files.items())


def _digest(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
