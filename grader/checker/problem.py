"""Why the checker cannot do what it was asked."""

from grader.messages import Text


class CheckerError(Exception):
    """The student is told `why`, with no traceback."""

    def __init__(self, why: Text) -> None:
        super().__init__(why["en"])
        self.why = why
