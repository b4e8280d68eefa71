"""What a student's page is called."""

import hashlib
import re

_UNSAFE = re.compile(r"[/\\\0-\x1f]")
_LONGEST = 200


def page_name(student: str) -> str:
    """`<id>.html`, unless the id cannot be a file's name."""
    if _UNSAFE.search(student) or len(student.encode()) > _LONGEST:
        return f"{_UNSAFE.sub('_', student)[:40]}-{short_hash(student)}.html"
    return f"{student}.html"


def short_hash(words: str) -> str:
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]
