"""Say what to write in assignment.toml, in place of a key or a value that is wrong."""

import re
from difflib import get_close_matches
from typing import Any

_TITLE = 'title = "Sums", or title = { ko = "합계", en = "Sums" }'
# By the section that each belongs in. The empty name is the top of the file.
EXAMPLES = {
    "": {
        "title": _TITLE,
        "language": 'language = "ko", or "en"',
        "packages": 'packages = ["pandas"]',
        "max_attempts": "max_attempts = 100",
        "draft": "draft = true",
        "exercise": "[[exercise]] above each exercise",
        "limits": "[limits] above the limits",
        "deadline": "[deadline] above `at` and `timezone`",
        "tables": "[tables.NAME] above each table",
    },
    "exercise": {
        "id": 'id = "mean_2", with only letters, digits, _ and -',
        "points": "points = 5",
        "title": _TITLE,
        "defines": 'defines = ["total", "mean(values)", "class Layer"]',
        "manual": "manual = true",
        "rubric": 'rubric = [{ text = "Gives a reason", points = 2 }]',
    },
    "limits": {
        "statement_seconds": "statement_seconds = 5",
        "test_seconds": "test_seconds = 2",
        "submission_seconds": "submission_seconds = 60",
        "memory_mb": "memory_mb = 1024",
        "disk_mb": "disk_mb = 100",
        "output_kb": "output_kb = 1000",
    },
    "deadline": {
        "at": "at = 2027-03-15T23:59:00, with no quotes",
        "timezone": 'timezone = "Asia/Seoul"',
        "penalty_percent_per_day": "penalty_percent_per_day = 10",
    },
    "tables": {
        "rows": "rows = [[0, 0, 0], [1, 1, 1]]",
        "threshold": "threshold = 1",
        "title": _TITLE,
    },
}


def with_cure(message: str, document: dict[str, Any]) -> str:
    """msgspec's account of a mistake, with the exercise that it is in and what to write."""
    place = "".join(re.findall(r"`\$([^`]*)`$", message))
    steps = re.findall(r"\.(\w+)", place) + re.findall(r"field `(.*?)`", message)
    section, key = steps[:2] if steps[1:] else ("", "".join(steps))
    if at := re.match(r"\.exercise\[(\d+)\]", place):
        exercise = document["exercise"][int(at[1])]
        if isinstance(exercise, dict) and "id" in exercise:
            message = f"exercise {exercise['id']!r}: {message}"
    return f"{message.replace('`$.', '`')}. {_cure(section, key)}"


def _cure(section: str, key: str) -> str:
    examples = EXAMPLES.get(section, EXAMPLES[""])
    homes = [name for name, keys in EXAMPLES.items() if key in keys and key not in examples]
    for home in homes:
        heading = {"exercise": "[[exercise]]", "tables": "[tables.NAME]"}.get(home, f"[{home}]")
        return f"Move it under {heading}" if home else "Move it above the first [section]"
    for meant in get_close_matches(key.lower(), examples, 1):
        return f"Write {examples[meant]}"
    return f"The keys there are: {', '.join(examples)}"
