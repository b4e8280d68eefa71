"""Start a course, or an assignment in one. Neither ever replaces a file."""

import base64
import csv
import hashlib
import io
import os
import re
import secrets
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path

from grader.assignment import SEED_FILE, SPEC_FILE
from grader.errors import InputError
from grader.files import PACKAGE, contents_under, zipped

_TEMPLATES = PACKAGE / "templates"
_NAME = re.compile(r"\w[\w-]{0,59}")
DRAFT_LINE = "draft = true  # Remove this line when students may see it in the service.\n"
DRAFT_NOTE = "It is a draft, so the service hides it from students until you open it there."
_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def start_course(course: Path) -> None:
    if course.exists() and not course.is_dir():
        raise InputError(f"{course} is a file. Name a new or an empty folder.")
    if any(course.glob("assignments/*")):
        raise InputError(f"{course} is a course already. Add to it with `grader new NAME`.")
    template = contents_under(_TEMPLATES / "course")
    wheel_name, wheel = _rebuild_wheel()
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    files = {
        **{
            name: DRAFT_LINE.encode() + data if name.endswith(f"/{SPEC_FILE}") else data
            for name, data in _example_files().items()
        },
        SEED_FILE: f"{secrets.token_hex(16)}\n".encode(),
        "Makefile": template["Makefile"].replace(b"@PYTHON@", python.encode()),
        ".github/workflows/grade.yml": template["grade.yml"],
        "requirements.txt": template["requirements.txt"].replace(b"@WHEEL@", wheel_name.encode()),
        f"vendor/{wheel_name}": wheel,
    }
    _write_new(course, files)
    # A repository's own rules stay, but the gradebook must be kept out of it all the same.
    with (course / ".gitignore").open("ab") as rules:
        rules.write(b"\n" * bool(rules.tell()) + template["gitignore"])


def start_assignment(course: Path, name: str, kind: str) -> list[str]:
    """`kind` is a folder of templates. Returns the paths of the new files."""
    check_new_name(course, name)
    files = {}
    for template, text in contents_under(_TEMPLATES / kind).items():
        path = template.replace("/", "/@NAME@/", 1).replace("@NAME@", name).removesuffix(".in")
        files[path] = text.replace(b"@NAME@", name.encode())
    _write_new(course, files)
    return list(files)


def check_course(course: Path) -> None:
    if not (course / "assignments").is_dir():
        raise InputError(
            f"{course} is no course. Run this from a course's root, or make one: `grader init DIR`."
        )


def check_new_name(course: Path, name: str) -> None:
    check_course(course)
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name an assignment. Use up to 60 letters, digits, _ and -."
        )
    for folder in (*course.glob("assignments/*"), *course.glob("solutions/*")):
        if folder.name.casefold() == name.casefold():  # They are one folder on macOS and Windows.
            raise InputError(f"{folder.relative_to(course)} exists already. Choose another name.")


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    for name in files:
        path = folder / name
        taken = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
        if taken == path or not taken.is_dir():
            raise InputError(f"{taken} exists already. Move it away, or use another folder.")
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _example_files() -> dict[str, bytes]:
    """The example assignments, which are inside an installed package but beside a checkout's."""
    root = PACKAGE / "examples" if (PACKAGE / "examples").is_dir() else PACKAGE.parent
    return {
        f"{part}/{name}": data
        for part in ("assignments", "solutions")
        for name, data in contents_under(root / part).items()
        if "/" in name  # Not the course's own seed.
    }


def _rebuild_wheel() -> tuple[str, bytes]:
    """This grader as a wheel, with its file name. The course's CI may have no other source."""
    installed = distribution("grader")
    stem = f"grader-{installed.version}"
    files = {f"grader/{name}": data for name, data in contents_under(PACKAGE).items()}
    files |= {f"grader/examples/{name}": data for name, data in _example_files().items()}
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
