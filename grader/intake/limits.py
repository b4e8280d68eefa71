"""How much one student may hand in."""

from grader.intake.submission import Unreadable
from grader.messages import say

MAX_BYTES = 100_000_000
"""Of all files together: as handed in, and again for all that is unpacked."""
MAX_FILES = 2_000
MAX_LISTED = 50_000
"""Members of zips, counting folders and litter. A virtual environment has thousands."""
MAX_NESTING = 4
MAX_CELLS = 5_000
MAX_CODE = 2_000_000
"""Characters, in all notebooks and scripts together."""
MAX_CODE_FILES = 300
MAX_JSON_VALUES = 3_000_000


def check_size(sizes: list[int]) -> None:
    if len(sizes) > MAX_FILES:
        raise Unreadable(say("intake.too_many_files", limit=MAX_FILES))
    if sum(sizes) > MAX_BYTES:
        raise Unreadable(say("intake.too_large", limit=MAX_BYTES // 10**6))
